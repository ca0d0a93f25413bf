"""`PGJOBS["MIDDLEWARE"]`: context managers around every enqueue and every run, the first outermost."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING

from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from django_pgjobs import conf

if TYPE_CHECKING:
    from django_pgjobs.jobs.context import Context
    from django_pgjobs.jobs.enqueue import Prepared


class Middleware:
    """Override either method. One instance serves every thread, and `def` and `async def` jobs alike."""

    def enqueue(self, prepared: Prepared) -> AbstractContextManager[object]:
        """What is in `prepared.meta` once this has been entered is carried to the run."""
        return nullcontext()

    def run(self, context: Context) -> AbstractContextManager[object]:
        return nullcontext()


@functools.cache
def installed() -> list[Middleware]:
    instances = []
    for path in conf.settings().MIDDLEWARE:
        try:
            cls = import_string(path)
        except ImportError as error:
            raise ImproperlyConfigured(f"PGJOBS['MIDDLEWARE']: cannot import {path!r}: {error}") from error
        if not (isinstance(cls, type) and issubclass(cls, Middleware)):
            raise ImproperlyConfigured(
                f"PGJOBS['MIDDLEWARE']: {path} must subclass django_pgjobs.Middleware."
            )
        instances.append(cls())
    return instances


@contextmanager
def around(method: str, subject: Prepared | Context) -> Iterator[None]:
    with ExitStack() as stack:
        for middleware in installed():
            stack.enter_context(getattr(middleware, method)(subject))
        yield


@receiver(setting_changed)
def _forget(setting: str, **kwargs: object) -> None:
    if setting == "PGJOBS":
        installed.cache_clear()
