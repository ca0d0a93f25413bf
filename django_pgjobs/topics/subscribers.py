"""The subscriptions that this process's code declares."""

from __future__ import annotations

import dataclasses
import datetime as dt
import functools
import hashlib
import inspect
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Literal, TypedDict

from django_pgjobs import conf
from django_pgjobs.durations import Duration
from django_pgjobs.exceptions import Abort, InvalidJob
from django_pgjobs.jobs import options, registry
from django_pgjobs.jobs.context import Context
from django_pgjobs.jobs.definition import JobFunction
from django_pgjobs.jobs.enqueue import enqueue_many
from django_pgjobs.jobs.names import clean_name
from django_pgjobs.store.databases import default_alias
from django_pgjobs.store.records import Cursor
from django_pgjobs.store.topics import consume
from django_pgjobs.store.topics.consume import Page
from django_pgjobs.topics.events import Event, events_of


class SubscriptionOptions(TypedDict, total=False):
    types: Iterable[str] | None
    start: Literal["latest", "earliest"]
    batch_size: int
    shards: int
    queue: str
    timeout: Duration | None
    max_attempts: int
    backoff: Duration | Callable[[int, Any], Duration]


def clean_type(value: object) -> str:
    return "" if isinstance(value, str) and not value.strip() else clean_name(value, "An event's type", 200)


def _clean_types(value: Any) -> list[str] | None:
    if value is None:
        return None
    several = isinstance(value, Iterable) and not isinstance(value, str)
    if not (types := sorted({clean_type(item) for item in (value if several else [value])})):
        raise ValueError("types must name at least one type, or be None for all.")
    return types


def _wants_earliest(value: object) -> bool:
    start = str(value).strip().lower()
    if start not in {"latest", "earliest"}:
        raise ValueError(f"start must be 'latest' or 'earliest', not {value!r}.")
    return start == "earliest"


def quick_backoff(attempt: int, exception: BaseException) -> float:
    """Shorter than a job's, since the events behind a failing batch wait too."""
    return float(min(0.5 * 4 ** min(attempt - 1, 5), 60))


class _Redelivery(JobFunction[..., None, None]):
    defaults = {"backoff": quick_backoff}


class Subscriber:
    """Each has a job, which holds its options and is what a bad event becomes."""

    kind: ClassVar[str]

    def __init__(self, topic: str, name: str, source: str, given: SubscriptionOptions) -> None:
        self.topic = topic
        self.name = clean_name(name, "A subscription's name", 110)
        self.source = source
        rest: dict[str, Any] = dict(given)
        try:
            self.types = _clean_types(rest.pop("types", None))
            self.earliest = _wants_earliest(rest.pop("start", "latest"))
            self.batch_size = conf.whole_number(rest.pop("batch_size", 1000), "batch_size", high=100_000)
            self.shards = conf.whole_number(rest.pop("shards", 1), "shards", high=256)
        except (TypeError, ValueError) as error:
            raise InvalidJob(f"{self}: {error}") from None
        options.clean(rest, SubscriptionOptions.__annotations__, str(self))
        if (rival := _declared.get(str(self))) and (rival.topic, rival.source) != (topic, source):
            raise InvalidJob(f"{source} and {rival.source} both have the subscription {self}.")

        def redeliver(
            context: Context, id: int, type: str, key: str | None, payload: Any, published_at: str
        ) -> None:
            event = Event(id, type, key, payload, dt.datetime.fromisoformat(published_at))
            self.handle([event], context.database or default_alias())

        self.job = _Redelivery(
            redeliver, {**rest, "name": f"topic:{self}", "atomic": True, "takes_context": True}
        )
        if registry.is_script(self.job.module):
            # Declared by a call, such as one in `AppConfig.ready()`, which a worker makes too.
            self.job.module = __name__
        _declared[str(self)] = self
        _forget()

    def __str__(self) -> str:
        return f"{self.topic}/{self.name}"

    def __repr__(self) -> str:
        return f"<{self.kind} {self}>"

    @property
    def queue(self) -> str:
        return self.job.policy.queue

    def register(self, cursor: Cursor) -> int:
        """Make the subscription in the database, or update it, and return its id."""
        return consume.register(
            cursor, self.topic, self.name, self.kind, self.queue, self.types, self.shards, self.earliest
        )

    def deliver(self, page: Page, database: str) -> None:
        self.handle(events_of(page), database)

    def handle(self, events: list[Event], database: str) -> None:
        raise NotImplementedError


class Handler(Subscriber):
    kind = "handler"

    def __init__(
        self, topic: str, name: str, function: Callable[[list[Event]], object], given: SubscriptionOptions
    ) -> None:
        source = f"{function.__module__}.{getattr(function, '__qualname__', type(function).__name__)}"
        if isinstance(function, JobFunction):
            raise InvalidJob(f"{source} is a job. To run it for each event, use fan_out().")
        lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        if any(test(function) for test in lazy):
            raise InvalidJob(f"{source} must be a plain def, as it runs in a transaction. Or use fan_out().")
        try:
            inspect.signature(function).bind([])
        except TypeError:
            raise InvalidJob(f"{source} must take one argument, the list of events.") from None
        self._function = function
        super().__init__(topic, name, source, given)

    def handle(self, events: list[Event], database: str) -> None:
        if inspect.iscoroutine(result := self._function(events)):
            result.close()
            raise Abort("The handler returned a coroutine without running it.")


class FanOut(Subscriber):
    kind = "fan_out"

    def __init__(
        self, topic: str, name: str | None, target: JobFunction[..., Any, Any], given: SubscriptionOptions
    ) -> None:
        if not isinstance(target, JobFunction):
            raise InvalidJob(f"fan_out() takes a function decorated with @job, not {target!r}.")
        if name is None and target.aliases:
            # A new name would make a second subscription, and leave the first one's events unread.
            raise InvalidJob(
                f"{target.name} has had other names, so fan_out() cannot name the subscription after it. "
                "Pass name=, which for an existing subscription is the job's name when that was made."
            )
        self._target = target
        super().__init__(topic, target.name if name is None else name, target.path, given)

    @property
    def queue(self) -> str:
        """The job's, so that a worker which runs the jobs also makes them."""
        chosen = self.job.declared.get("queue") or self._target.overrides.get("queue")
        return str(chosen or self._target.policy.queue)

    def handle(self, events: list[Event], database: str) -> None:
        target = self._target.using(database=database)
        prepared = []
        for event in events:
            try:
                if type(event.payload) is not dict:
                    raise TypeError("its payload is not a dict.")
                target.parameters.check(event.payload)
                prepared.append(target.prepare_named(event.payload))
            except (TypeError, ValueError) as error:
                raise Abort(f"Event {event.id} does not fit {target.name}: {error}") from None
        enqueue_many(prepared)


_declared: dict[str, Subscriber] = {}


@functools.cache
def all_subscribers() -> tuple[Subscriber, ...]:
    """The same object until another is declared."""
    registry.discover()
    return tuple(_declared.values())


@dataclasses.dataclass(frozen=True)
class Audience:
    """A topic's subscriptions: whether each starts from the earliest event, and a digest of their names."""

    wants_earliest: dict[str, bool]
    digest: str | None


@functools.lru_cache(maxsize=1000)
def audience(topic: str) -> Audience:
    starts = {known.name: known.earliest for known in all_subscribers() if known.topic == topic}
    names = "\n".join(sorted(starts)).encode()
    return Audience(starts, hashlib.sha256(names).hexdigest()[:24] if starts else None)


def _forget() -> None:
    all_subscribers.cache_clear()
    audience.cache_clear()
