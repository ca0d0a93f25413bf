"""Recording what became of claimed jobs. Every write is fenced on the claim's token."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from django_pgjobs.store.records import Cursor, Outcome, as_array, as_json, one, rows


@dataclasses.dataclass(slots=True)
class Successes:
    """Jobs of one claim that simply succeeded."""

    token: int
    keep: bool
    ids: list[int] = dataclasses.field(default_factory=list)
    results: dict[int, str] = dataclasses.field(default_factory=dict)

    def as_outcomes(self) -> list[Outcome]:
        return [
            Outcome(i, self.token, "succeeded", result=self.results.get(i), keep=self.keep) for i in self.ids
        ]


class Held(NamedTuple):
    id: int
    token: int
    lost: int
    cancel_requested: bool


def succeed(
    cursor: Cursor, groups: Iterable[Successes], spent_claims: Iterable[int], life: str | None = None
) -> list[str]:
    """Archive the jobs, forget the claims that hold nothing any more, and return the freed keys."""
    given = [
        {"token": g.token, "keep": g.keep, "ids": as_array(g.ids), "results": g.results or None}
        for g in groups
    ]
    (keys,) = one(
        cursor,
        "SELECT pgjobs_succeed(%s::json, %s::bigint[], %s)",
        as_json(given),
        as_array(spent_claims),
        life,
    )
    return list(keys)


def commit(cursor: Cursor, outcome: Outcome) -> list[str] | None:
    """Archive an atomic job in its own transaction. Returns the freed keys, or None if the claim was lost."""
    (keys,) = one(
        cursor,
        "SELECT pgjobs_commit(%s, %s, %s, %s, %s)",
        outcome.id,
        outcome.token,
        outcome.result,
        outcome.keep,
        outcome.progress and as_json(outcome.progress),
    )
    return None if keys is None else list(keys)


def record(cursor: Cursor, outcomes: Sequence[Outcome]) -> tuple[list[Outcome], list[str]]:
    """Returns the outcomes whose rows were locked, to be recorded later, and the freed keys."""
    busy, keys = one(cursor, "SELECT busy, keys FROM pgjobs_record(%s::jsonb)", as_json(outcomes))
    locked = set(busy)
    return [outcome for outcome in outcomes if outcome.id in locked], keys


def wake(cursor: Cursor, keys: Collection[str]) -> None:
    """Wake the jobs that wait for these keys. Call it after the commit that freed them."""
    if keys:
        one(cursor, "SELECT pgjobs_wake(%s::text[])", list(keys))


def held(cursor: Cursor, tokens: Iterable[int]) -> list[Held]:
    return [Held(*row) for row in rows(cursor, "SELECT * FROM pgjobs_held(%s::bigint[])", as_array(tokens))]


def save_progress(cursor: Cursor, token: int, progress: Mapping[int, object]) -> None:
    cursor.execute(
        "UPDATE pgjobs_claim SET progress = coalesce(progress, '{}') || %s::jsonb WHERE id = %s::bigint",
        [as_json(progress), token],
    )
