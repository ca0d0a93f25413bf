"""Schedules, and turning one into a job. `maintenance/scheduler.py` does so on time."""

from django_pgjobs.jobs.schedules.declared import Declaration, check, declarations, declare
from django_pgjobs.jobs.schedules.operated import clean_schedule, run_now, stored_call

__all__ = ["Declaration", "check", "clean_schedule", "declarations", "declare", "run_now", "stored_call"]
