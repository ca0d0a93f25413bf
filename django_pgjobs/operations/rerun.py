"""Running an archived job again, as a new job with the rules of today's code. The old one stays."""

import functools
from contextlib import suppress
from typing import Any

from django.db import connections

from django_pgjobs import codec
from django_pgjobs.jobs import registry
from django_pgjobs.jobs.definition import JobFunction
from django_pgjobs.jobs.enqueue import Prepared, enqueue_many
from django_pgjobs.store import bulk
from django_pgjobs.store.records import UNROUTED


def rerun(ids: list[int], database: str) -> list[int]:
    """Skips jobs whose arguments the code no longer takes."""

    @functools.cache
    def configured(job: JobFunction[..., Any, Any], meta: str | None, **overrides: Any) -> Any:
        return job.using(**overrides, **({"meta": codec.decode(meta)} if meta else {}), database=database)

    prepared: dict[int, Prepared] = {}
    successors: dict[int, int] = {}
    with connections[database].cursor() as cursor:
        for job_id, name, queue, priority, module, arguments, meta in bulk.archived_calls(cursor, ids):
            overrides: dict[str, Any] = {} if queue == UNROUTED else {"queue": queue, "priority": priority}
            if (job := registry.find(name, module)) is None:
                successors[job_id] = bulk.enqueue_unrouted_copy(cursor, job_id, overrides)
                continue
            with suppress(TypeError, ValueError):
                if isinstance(named := codec.decode(arguments), dict):
                    job.parameters.check(named)
                    prepared[job_id] = configured(job, meta, **overrides).prepare_named(named)
        handles = enqueue_many(prepared.values())
        successors |= {job_id: handle.id for job_id, handle in zip(prepared, handles, strict=True)}
        bulk.note_reruns(cursor, successors)
    return list(successors)
