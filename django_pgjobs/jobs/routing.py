"""Giving a job that was enqueued by name alone, or through SQL, its function's options and rules."""

from __future__ import annotations

import datetime as dt
from typing import TYPE_CHECKING, Any

import msgspec

from django_pgjobs.exceptions import Abort, UnknownJob
from django_pgjobs.store.records import Options, Outcome, hand_back

if TYPE_CHECKING:
    from django_pgjobs.jobs.attempt import Attempt
    from django_pgjobs.jobs.definition import JobFunction


def route(attempt: Attempt, job: JobFunction[..., Any, Any], arguments: dict[str, Any]) -> Outcome:
    try:
        job.parameters.check(arguments)
    except TypeError as error:
        raise UnknownJob(str(error)) from None
    overrides = dict(attempt.options.route or {})
    try:
        if "run_after" in overrides:
            overrides["run_after"] = dt.datetime.fromisoformat(overrides["run_after"])
        run = (job.using(**overrides) if overrides else job).prepare_named(arguments).run
    except Exception as error:
        raise Abort(f"The job cannot be given its options and rules: {error}") from error
    options = msgspec.to_builtins(run.options or Options()) | {"route": None, "put_off_for": 0}
    return hand_back(attempt.id, attempt.batch.token, route=run, options=options)
