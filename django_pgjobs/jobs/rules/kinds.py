"""The six rules."""

import dataclasses
from typing import Any, ClassVar

from django_pgjobs import conf
from django_pgjobs.durations import Duration, seconds
from django_pgjobs.exceptions import InvalidJob
from django_pgjobs.jobs.names import clean_name
from django_pgjobs.jobs.rules.keys import AllArguments, Key, KeyMaker, Template, key_maker


class Rule:
    kind: ClassVar[str]
    # Whether the rule acts when a job is enqueued, and without a key goes by all of its arguments.
    merges: ClassVar[bool] = False
    key: Key
    group: str | None = None

    def __post_init__(self) -> None:
        try:
            self.numbers()
            self.key_maker()
            if self.group is not None:
                object.__setattr__(self, "group", clean_name(self.group, "group", 100))
        except (TypeError, ValueError) as error:
            raise InvalidJob(f"{type(self).__name__}: {error}") from None

    def numbers(self) -> dict[str, Any]:
        """What the SQL needs besides the key. Raises if the declaration is wrong."""
        raise NotImplementedError

    def key_maker(self) -> KeyMaker:
        return key_maker(self.key, default=AllArguments() if self.merges else Template(""))


@dataclasses.dataclass(frozen=True)
class Unique(Rule):
    """One job per key that has not started; or, with `while_running`, that has not ended."""

    kind = "unique"
    merges = True
    key: Key = None
    while_running: bool = False

    def numbers(self) -> dict[str, Any]:
        if not isinstance(self.while_running, bool):
            raise TypeError(f"while_running must be True or False, not {self.while_running!r}.")
        return {"while_running": self.while_running}


@dataclasses.dataclass(frozen=True)
class Debounce(Rule):
    """Runs once, with the latest arguments, `wait` after the last enqueue or `max_wait` after the first."""

    kind = "debounce"
    merges = True
    wait: Duration
    key: Key = None
    max_wait: Duration | None = None

    def numbers(self) -> dict[str, Any]:
        wait = seconds(self.wait, "wait")
        if self.max_wait is None:
            return {"micros": round(wait * 1e6)}
        if (longest := seconds(self.max_wait, "max_wait")) < wait:
            raise ValueError("max_wait cannot be shorter than wait.")
        return {"micros": round(wait * 1e6), "max_micros": round(longest * 1e6)}


@dataclasses.dataclass(frozen=True)
class Throttle(Rule):
    """Accepts one enqueue per `period`; the others return that job."""

    kind = "throttle"
    merges = True
    period: Duration
    key: Key = None

    def numbers(self) -> dict[str, Any]:
        return {"micros": round(seconds(self.period, "period") * 1e6)}


@dataclasses.dataclass(frozen=True)
class Concurrency(Rule):
    """At most `n` run at once."""

    kind = "concurrency"
    n: int
    key: Key = None
    group: str | None = None

    def numbers(self) -> dict[str, Any]:
        return {"limit": conf.whole_number(self.n, "the limit")}


@dataclasses.dataclass(frozen=True)
class Rate(Rule):
    """At most `n` start in any window of length `per`."""

    kind = "rate"
    n: int
    per: Duration = 1
    key: Key = None
    group: str | None = None

    def numbers(self) -> dict[str, Any]:
        return {"limit": conf.whole_number(self.n, "the limit"), "per": seconds(self.per, "per")}


@dataclasses.dataclass(frozen=True)
class Ordered(Rule):
    """One at a time, lowest committed id first. With `strict`, a dead job holds up those behind it."""

    kind = "ordered"
    key: Key = None
    group: str | None = None
    strict: bool = False

    def numbers(self) -> dict[str, Any]:
        return {"limit": 1, "strict": True} if self.strict else {"limit": 1}
