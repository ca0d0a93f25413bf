"""Rules as users declare them, and the keys that they give a job. `store/sql/` enforces them."""

import dataclasses
import datetime as dt
import functools
import hashlib
import inspect
import re
import string
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, ClassVar, NamedTuple, TypeAlias
from uuid import UUID

from django_pgjobs import codec, conf
from django_pgjobs.durations import Duration, seconds
from django_pgjobs.exceptions import InvalidJob
from django_pgjobs.jobs.names import clean_name
from django_pgjobs.jobs.parameters import Parameters

Key: TypeAlias = str | Callable[..., Any] | None

# Longer keys are stored as a digest.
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


def _fields(template: str) -> list[str]:
    """The names that a format string uses, those inside format specifications included."""
    return [
        name
        for _, field, spec, _ in string.Formatter().parse(template)
        if field is not None
        for name in (re.split(r"[.\[]", field)[0], *_fields(spec or ""))
    ]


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
            _ = self._reads
        except (TypeError, ValueError) as error:
            raise InvalidJob(f"{type(self).__name__}: {error}") from None

    @functools.cached_property
    def _reads(self) -> list[str] | None:
        """The parameters that the key is made of, or None if it may be all of them."""
        if self.key is None:
            return None if self.merges else []
        if isinstance(self.key, str):
            return _fields(self.key)
        wanted = inspect.signature(self.key).parameters
        return None if any(p.kind is p.VAR_KEYWORD for p in wanted.values()) else list(wanted)

    def check(self, job: str, parameters: Parameters) -> None:
        where = f"{job}: the key of {type(self).__name__}"
        if isinstance(self.key, str):
            for field in _fields(self.key):
                if field not in parameters.names and not (parameters.takes_any_name and field.isidentifier()):
                    raise InvalidJob(
                        f"{where} names no parameter: {field!r}. {conf.suggest(field, parameters.names)}"
                    )
            for name in parameters.names:
                if name.lower() == self.key.strip().lower():
                    raise InvalidJob(
                        f"{where} is the constant {self.key!r}. Write '{{{name}}}' to use the parameter."
                    )
        elif self.key is not None:
            names = [*parameters.names, *((self._reads or ()) if parameters.takes_any_name else ())]
            try:
                inspect.signature(self.key).bind(**self._wanted(dict.fromkeys(names)))
            except TypeError as error:
                raise InvalidJob(f"{where} must take the job's parameters, by name: {error}.") from None

    def _wanted(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """A key function may name only the parameters that it needs."""
        reads = self._reads
        return arguments if reads is None else {name: arguments[name] for name in reads if name in arguments}

    def is_secret(self, sensitive: Sequence[str]) -> bool:
        """Whether the key could show a sensitive argument. One made of all arguments is never shown."""
        if self._reads is None:
            return self.key is None or bool(sensitive)
        return not set(sensitive).isdisjoint(self._reads)

    def value(self, given: dict[str, Any], parameters: Parameters) -> str:
        if self.key is None:
            return codec.encode(_canonical(parameters.without_defaults(given))) if self.merges else ""
        arguments = self._wanted(parameters.with_defaults(given))
        if isinstance(self.key, str):
            return self.key.format_map({name: _plain(value) for name, value in arguments.items()})
        value = self.key(**arguments)
        # Such a value is the same key as it would be in a format string.
        if isinstance(value, str | int | UUID):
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


class _Bound(NamedTuple):
    """A rule of one job. Its keys read `<kind>:<job or @group>:<value>`."""

    rule: Rule
    prefix: str
    numbers: dict[str, Any]
    secret: bool

    def entry(self, value: str) -> dict[str, Any]:
        """The rule as it is stored on a job whose key has this value."""
        readable = not self.secret and len(value) <= LONGEST_KEY and value.isprintable()
        # Another job of the group may hold the same value secret, and the key must be the same for both.
        if not value or (readable and not self.rule.group and not value.startswith("~")):
            return {**self.numbers, "key": self.prefix + value}
        digest = hashlib.sha256(value.encode("utf-8", "surrogatepass")).hexdigest()[:32]
        return {**self.numbers, "key": f"{self.prefix}~{digest}", **({"label": value} if readable else {})}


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
        declared: defaultdict[str, list[Key]] = defaultdict(list)
        self._rules: list[_Bound] = []
        for rule in rules:
            rule.check(job, parameters)
            numbers = {"kind": rule.kind, **rule.numbers()}
            # Rates with different windows are different limits, such as 10 a second and 1,000 an hour.
            kind = f"rate/{numbers['per']:.12g}s" if isinstance(rule, Rate) else rule.kind
            scope = f"{kind}:@{rule.group}" if rule.group else f"{kind}:{job}"
            if rule.key in declared[scope]:
                raise InvalidJob(f"{job}: two {type(rule).__name__} rules on one key contradict each other.")
            declared[scope].append(rule.key)
            # A job's rules count separately. But in a group, and in lines, equal keys are one key.
            if len(declared[scope]) > 1 and not rule.group and not isinstance(rule, Ordered):
                scope += f"#{len(declared[scope])}"
            self._rules.append(_Bound(rule, f"{scope}:", numbers, rule.is_secret(sensitive)))

        limits = self.group_limits()
        for rule, prefix, numbers, _ in self._rules:
            if rule.group and numbers["limit"] != limits[prefix]:
                raise InvalidJob(f"{job}: two limits for the group {rule.group!r} contradict each other.")

    def group_limits(self) -> dict[str, int]:
        return {bound.prefix: bound.numbers["limit"] for bound in self._rules if bound.rule.group}

    def apply(self, arguments: dict[str, Any]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """Return what the claim is to check, and what the enqueue is to check."""
        claim: dict[str, dict[str, Any]] = {}
        merge = []
        for bound in self._rules:
            rule = bound.rule
            try:
                entry = bound.entry(rule.value(arguments, self._parameters))
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                cause = type(error).__name__ if bound.secret else repr(error)
                raise InvalidJob(f"{self._job}: the key of {type(rule).__name__} failed: {cause}.") from (
                    None if bound.secret else error
                )
            if rule.merges:
                merge.append(entry)
            if isinstance(rule, Unique) and rule.while_running:
                # A dead job that is retried, or one enqueued through SQL, must not run beside its twin.
                entry = {"kind": "concurrency", "limit": 1, "key": f"running/{entry['key']}"}
            if "limit" in entry or isinstance(rule, Debounce):
                claim[entry["key"]] = entry
        return list(claim.values()), merge


def describe_wait(waiting_for: str, rules: Sequence[dict[str, Any]] | None) -> str:
    """What holds a waiting job, in words, from its `waiting_for` and `rules` columns."""
    kind, _, rest = waiting_for.partition(":")
    if kind == "job":
        return f"Job #{rest}"
    entry = next((rule for rule in rules or () if rule.get("key") == waiting_for), None)
    if entry is None:
        return waiting_for
    if kind == "running/unique":
        name = "Unique(while_running=True)"
    elif entry["kind"] == "rate":
        name = f"Rate({entry['limit']}, per={entry['per']:g})"
    else:
        name = "Ordered" if entry["kind"] == "ordered" else f"Concurrency({entry['limit']})"
    scope, _, value = rest.partition(":")
    if "label" in entry:
        scope, value = rest.rpartition(":")[0], entry["label"]
    owner = f"the group {scope[1:]!r}" if scope.startswith("@") else re.sub(r"#\d+$", "", scope)
    return f"{name} of {owner}" + (f" for the key {value!r}" if value else "")
