"""What an attempt needs from the place where it runs: a worker's thread or event loop, or a test."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from django_pgjobs.jobs.attempt import Attempt


class Host(Protocol):
    """Where an attempt runs."""

    database: str

    def report_progress(self, attempt: Attempt) -> None: ...

    def blames_database(self, exception: BaseException) -> bool:
        """Whether the job failed only because the queue's database went away."""


class SyncHost(Host, Protocol):
    def call(self, attempt: Attempt, arguments: dict[str, Any]) -> Any:
        """Return `attempt.invoke(arguments)`, under the attempt's timeout."""


class AsyncHost(Host, Protocol):
    def acall(self, attempt: Attempt, arguments: dict[str, Any]) -> Awaitable[Any]: ...


class Observer(Protocol):
    """Calls the function in a job's stead, and hears how the attempt ended. Finishing never raises."""

    def invoke(self) -> Any: ...
    def finish(self) -> None: ...
    async def afinish(self) -> None: ...
