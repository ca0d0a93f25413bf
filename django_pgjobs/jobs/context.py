"""What a running job can see of itself."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from asgiref.sync import sync_to_async

from django_pgjobs import codec
from django_pgjobs.store import lookup
from django_pgjobs.store.databases import connection_for


class Context:
    """The first argument of a job that has `takes_context=True`. In a plain call, `id` is 0."""

    def __init__(
        self,
        name: str,
        id: int = 0,
        attempt: int = 1,
        queue: str = "",
        meta: dict[str, Any] | None = None,
        database: str | None = None,
        report: Callable[[list[float | None]], None] | None = None,
    ) -> None:
        self.name = name
        self.id = id
        self.attempt = attempt
        self.queue = queue
        self.meta = meta or {}
        self.database = database
        self._report = report
        self._cancel_requested = False
        self._saw_cancel = False

    def __repr__(self) -> str:
        return f"<Context {self.name} #{self.id}, attempt {self.attempt}>"

    @property
    def cancelled(self) -> bool:
        """Whether someone has asked the job to stop. A job that has seen this true ends as cancelled."""
        self._saw_cancel = self._cancel_requested
        return self._saw_cancel

    def progress(self, done: float, total: float | None = None) -> None:
        """Show how far the job has come, at once, even from inside a transaction."""
        for value in (done, 0 if total is None else total):
            if not isinstance(value, int | float) or not math.isfinite(value):
                raise TypeError(f"progress() takes finite numbers, not {value!r}.")
        if self._report is not None:
            self._report([done + 0, None if total is None else total + 0])

    @functools.cached_property
    def parent_results(self) -> dict[int, Any]:
        """The results of the jobs in `depends_on`, by id."""
        with connection_for(self.database).cursor() as cursor:
            found = lookup.parent_results(cursor, self.id)
        return {parent: None if result is None else codec.decode(result) for parent, result in found}

    async def aparent_results(self) -> dict[int, Any]:
        return await sync_to_async(lambda: self.parent_results)()
