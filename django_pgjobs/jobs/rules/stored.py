"""A job's rules in the form that is stored with it, and that form in words.

A stored key reads `<kind>:<job or @group>:<text>`.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from django_pgjobs.exceptions import InvalidJob
from django_pgjobs.jobs.parameters import Parameters
from django_pgjobs.jobs.rules.keys import Key
from django_pgjobs.jobs.rules.kinds import Debounce, Ordered, Rate, Rule, Unique

# Longer texts are stored as a digest.
LONGEST_KEY = 100

Entry = dict[str, Any]


class RuleSet:
    """The rules of one job, checked against its parameters and against each other."""

    def __init__(
        self, job: str, rules: Sequence[Rule], parameters: Parameters, sensitive: Sequence[str]
    ) -> None:
        merging = [type(rule).__name__ for rule in rules if rule.merges]
        if "Debounce" in merging and len(merging) > 1:
            raise InvalidJob(
                f"{job}: {' and '.join(merging)} contradict each other. "
                "Debounce keeps the latest arguments, and no other rule may decide which enqueue counts."
            )
        self._rules = [
            _BoundRule(job, rule, prefix, parameters, sensitive) for rule, prefix in _prefixed(job, rules)
        ]
        limits = self.group_limits()
        for bound in self._rules:
            if (group := bound.rule.group) and bound.numbers["limit"] != limits[bound.prefix]:
                raise InvalidJob(f"{job}: two limits for the group {group!r} contradict each other.")

    def group_limits(self) -> dict[str, int]:
        return {bound.prefix: bound.numbers["limit"] for bound in self._rules if bound.rule.group}

    def apply(self, arguments: dict[str, Any]) -> tuple[list[Entry], list[Entry]]:
        """Return what the claim is to check, and what the enqueue is to check."""
        claim: dict[str, Entry] = {}
        merge = []
        for bound in self._rules:
            rule, entry = bound.rule, bound.entry(arguments)
            if rule.merges:
                merge.append(entry)
            if not rule.merges or isinstance(rule, Debounce):
                claim[entry["key"]] = entry
            elif isinstance(rule, Unique) and rule.while_running:
                # A dead job that is retried must not run beside the job that has its key by then.
                key = f"running/{entry['key']}"
                claim[key] = {"kind": "concurrency", "limit": 1, "key": key}
        return list(claim.values()), merge


def _prefixed(job: str, rules: Sequence[Rule]) -> Iterator[tuple[Rule, str]]:
    """Each rule with what its stored keys begin with."""
    declared: defaultdict[str, list[Key]] = defaultdict(list)
    for rule in rules:
        # Rates with different windows are different limits, such as 10 a second and 1,000 an hour.
        kind = f"rate/{rule.numbers()['per']:.12g}s" if isinstance(rule, Rate) else rule.kind
        owner = f"@{rule.group}" if rule.group else job
        scope = f"{kind}:{owner.replace('%', '%25').replace(':', '%3A')}"
        if rule.key in declared[scope]:
            raise InvalidJob(f"{job}: two {type(rule).__name__} rules on one key contradict each other.")
        declared[scope].append(rule.key)
        # A job's rules count separately. But in a group, and in lines, equal keys are one key.
        if len(declared[scope]) > 1 and not rule.group and not isinstance(rule, Ordered):
            scope += f"#{len(declared[scope])}"
        yield rule, f"{scope}:"


class _BoundRule:
    """A rule of one job."""

    def __init__(
        self, job: str, rule: Rule, prefix: str, parameters: Parameters, sensitive: Sequence[str]
    ) -> None:
        self.rule = rule
        self.prefix = prefix
        self.numbers = {"kind": rule.kind, **rule.numbers()}
        self._parameters = parameters
        self._maker = rule.key_maker()
        self._is_secret = self._maker.is_secret(sensitive)
        self._what = f"{job}: the key of {type(rule).__name__}"
        if problem := self._maker.problem(parameters):
            raise InvalidJob(f"{self._what} {problem}")

    def entry(self, arguments: dict[str, Any]) -> Entry:
        """The rule as it is stored on a job that has these arguments."""
        try:
            text = self._maker.text(arguments, self._parameters)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            if self._is_secret:
                raise InvalidJob(f"{self._what} failed: {type(error).__name__}.") from None
            raise InvalidJob(f"{self._what} failed: {error!r}.") from error
        readable = not self._is_secret and len(text) <= LONGEST_KEY and text.isprintable()
        # Another job of the group may hold the same text secret, and the key must be the same for both.
        if not text or (readable and not self.rule.group and not text.startswith("~")):
            return {**self.numbers, "key": self.prefix + text}
        digest = hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]
        entry = {**self.numbers, "key": f"{self.prefix}~{digest}"}
        return entry | {"label": text} if readable else entry


def describe_wait(waiting_for: str, rules: Sequence[Entry] | None) -> str:
    """What holds a waiting job, in words, from its `waiting_for` and `rules` columns."""
    if waiting_for.startswith("job:"):
        return f"Job #{waiting_for.removeprefix('job:')}"
    entry = next((rule for rule in rules or () if rule.get("key") == waiting_for), None)
    if entry is None:
        return waiting_for
    kind, owner, text = waiting_for.split(":", 2)
    if kind == "running/unique":
        name = "Unique(while_running=True)"
    elif entry["kind"] == "rate":
        name = f"Rate({entry['limit']}, per={entry['per']:g})"
    else:
        name = "Ordered" if entry["kind"] == "ordered" else f"Concurrency({entry['limit']})"
    owner, text = unquote(owner), entry.get("label", text)
    owner = f"the group {owner[1:]!r}" if owner.startswith("@") else re.sub(r"#\d+$", "", owner)
    return f"{name} of {owner}" + (f" for the key {text!r}" if text else "")
