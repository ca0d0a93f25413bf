"""Rules as users declare them, and the keys that they give a job. `store/sql/` enforces them."""

import dataclasses
import datetime as dt
import hashlib
import inspect
import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, ClassVar, TypeAlias

from django_pgjobs import codec, conf
from django_pgjobs.durations import Duration, seconds
from django_pgjobs.exceptions import InvalidJob
from django_pgjobs.jobs.names import clean_name
from django_pgjobs.jobs.parameters import Parameters

Key: TypeAlias = str | Callable[..., Any] | None

# Longer keys, and those made of sensitive or of all arguments, are stored as a digest.
LONGEST_KEY = 100


def _canonical(value: Any) -> Any:
    """Equal values in one form, whatever their key order, time zone or trailing zeros."""
    if isinstance(value, dict):
        return {
            "items": sorted(([codec.encode(k), _canonical(v)] for k, v in value.items()), key=lambda p: p[0])
        }
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, dt.datetime) and value.utcoffset() is not None:
        return value.astimezone(dt.UTC)
    if isinstance(value, Decimal) and value.is_finite():
        sign, digits, exponent = value.as_tuple()
        text = "".join(map(str, digits)).rstrip("0")
        return (
            Decimal(f"{'-' * sign}{text}e{int(exponent) + len(digits) - len(text)}") if text else Decimal(0)
        )
    return value


def _plain(value: Any) -> Any:
    """A choice formats as its value, as it would after a trip through the database."""
    if isinstance(value, str):
        return str.__str__(value)
    return int.__int__(value) if isinstance(value, int) and not isinstance(value, bool) else value


class Rule:
    kind: ClassVar[str]
    # Whether the rule acts when a job is enqueued, and without a key goes by all of its arguments.
    merges: ClassVar[bool] = False
    key: Key
    group: str | None = None

    def numbers(self) -> dict[str, Any]:
        """What the SQL needs besides the key. Raises if the declaration is wrong."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        try:
            self.numbers()
            if not (self.key is None or isinstance(self.key, str) or callable(self.key)):
                raise TypeError(f"key must be a format string or a callable, not {self.key!r}.")
            if self.group is not None:
                object.__setattr__(self, "group", clean_name(self.group, "group", 100))
            self._fields()
        except (TypeError, ValueError) as error:
            raise InvalidJob(f"{type(self).__name__}: {error}") from None

    def _fields(self) -> list[str]:
        if not isinstance(self.key, str):
            return []
        fields = [field for _, field, _, _ in string.Formatter().parse(self.key) if field is not None]
        return [re.split(r"[.\[]", field)[0] for field in fields]

    def check(self, job: str, parameters: Parameters) -> None:
        where = f"{job}: the key of {type(self).__name__}"
        for field in self._fields():
            if field not in parameters.names and not (parameters.takes_any_name and field.isidentifier()):
                raise InvalidJob(
                    f"{where} names no parameter: {field!r}. {conf.suggest(field, parameters.names)}"
                )
        if isinstance(self.key, str) and self.key in parameters.names:
            raise InvalidJob(
                f"{where} is the constant {self.key!r}. Write '{{{self.key}}}' to use the parameter."
            )
        if callable(self.key):
            try:
                self._call_key(inspect.signature(self.key).bind, dict.fromkeys(parameters.names))
            except TypeError as error:
                if not parameters.takes_any_name:
                    raise InvalidJob(f"{where} must take the job's parameters, by name: {error}.") from None

    def _call_key(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """A key function may name only the parameters that it needs."""
        assert callable(self.key)
        wanted = inspect.signature(self.key).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values()):
            return function(**arguments)
        return function(**{name: value for name, value in arguments.items() if name in wanted})

    def value(self, given: dict[str, Any], parameters: Parameters) -> str:
        if self.key is None and not self.merges:
            return ""
        if self.key is None:
            return codec.encode(_canonical(parameters.without_defaults(given)))
        arguments = parameters.with_defaults(given)
        if isinstance(self.key, str):
            return self.key.format_map({name: _plain(value) for name, value in arguments.items()})
        value = self._call_key(self.key, arguments)
        if isinstance(value, str | int):
            return str(_plain(value))
        return codec.encode(_canonical(value), f"The key of {type(self).__name__}")


@dataclasses.dataclass(frozen=True)
class Unique(Rule):
    """One job per key that has not started; or, with `while_running`, that has not ended."""

    kind = "unique"
    merges = True
    key: Key = None
    while_running: bool = False

    def numbers(self) -> dict[str, Any]:
        return {"while_running": bool(self.while_running)}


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
    """One at a time, lowest committed id first."""

    kind = "ordered"
    key: Key = None
    group: str | None = None

    def numbers(self) -> dict[str, Any]:
        return {"limit": 1}


class RuleSet:
    """The rules of one job, checked against its parameters and against each other."""

    def __init__(
        self, job: str, rules: Sequence[Rule], parameters: Parameters, sensitive: Sequence[str]
    ) -> None:
        self._job, self._parameters = job, parameters
        merging = [type(rule).__name__ for rule in rules if rule.merges]
        if "Debounce" in merging and len(merging) > 1:
            raise InvalidJob(
                f"{job}: {' and '.join(merging)} contradict each other. "
                "Debounce keeps the latest arguments, and no other rule may decide which enqueue counts."
            )
        seen: Counter[tuple[str, str]] = Counter()
        declared = set()
        self._rules = []
        for rule in rules:
            rule.check(job, parameters)
            numbers = rule.numbers()
            # Rates with different windows are different limits, such as 10 a second and 1,000 an hour.
            kind = f"rate/{numbers['per']:g}s" if isinstance(rule, Rate) else rule.kind
            if (kind, rule.group, rule.key) in declared:
                raise InvalidJob(f"{job}: two {type(rule).__name__} rules on one key contradict each other.")
            declared.add((kind, rule.group, rule.key))
            scope = f"@{rule.group}" if rule.group else job
            seen[kind, scope] += 1
            # Within a job each rule counts by itself; within a group, equal keys are one key.
            if not rule.group and not isinstance(rule, Ordered) and seen[kind, scope] > 1:
                scope += f"#{seen[kind, scope]}"
            secret = bool(sensitive) and (callable(rule.key) or not set(sensitive).isdisjoint(rule._fields()))
            digest = (secret and not rule.group) or (rule.merges and rule.key is None)
            self._rules.append((rule, f"{kind}:{scope}:", {"kind": rule.kind, **numbers}, digest))

    def group_limits(self) -> dict[str, int]:
        return {prefix: numbers["limit"] for rule, prefix, numbers, _ in self._rules if rule.group}

    def apply(self, arguments: dict[str, Any]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """Return what the claim is to check, and what the enqueue is to check."""
        claim: dict[str, dict[str, Any]] = {}
        merge = []
        for rule, prefix, numbers, digest in self._rules:
            try:
                value = rule.value(arguments, self._parameters)
            except (AttributeError, LookupError) as error:
                raise InvalidJob(
                    f"{self._job}: the key of {type(rule).__name__} failed: {error!r}."
                ) from error
            # A group's keys must read the same from every job, whichever of them has sensitive arguments.
            if value and (digest or rule.group or len(value) > LONGEST_KEY or not value.isprintable()):
                value = "~" + hashlib.sha256(value.encode("utf-8", "surrogatepass")).hexdigest()[:32]
            entry = {**numbers, "key": prefix + value}
            if rule.merges:
                merge.append(entry)
            if not rule.merges or isinstance(rule, Debounce):
                claim[entry["key"]] = entry
        return list(claim.values()), merge
