"""Helpers for a project's own tests. They use the real tables, on the test's own connection."""

from django_pgjobs.testing.assertions import assert_enqueued, assert_not_enqueued
from django_pgjobs.testing.running import drain, eager

__all__ = ["assert_enqueued", "assert_not_enqueued", "drain", "eager"]
