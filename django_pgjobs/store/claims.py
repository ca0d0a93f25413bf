"""Taking jobs: the bookmarks, kept true by looking, and the claims planned from them."""

import dataclasses
import secrets
import time
from collections.abc import Iterator, Sequence

import msgspec

from django_pgjobs.store.bookmarks import Bookmarks, Position, Span, Visit
from django_pgjobs.store.records import UNROUTED, Claimed, Cursor, Details, as_array, as_json, one, rows

# How many bytes of large arguments one claim may read. The jobs beyond it are left without theirs.
ARGUMENT_BUDGET = 8 * 1024 * 1024
# When rules refuse all that it takes, a claim stops after this long so that its caller can do other things.
LONGEST_CLAIM = 0.02


class _Look(msgspec.Struct):
    life: str
    snapshot: str
    now: int
    cold: bool
    paused: frozenset[str]
    spans: list[tuple[str, int, Position, Position | None]]


class _Visited(msgspec.Struct):
    reached: Position
    upcoming: int | None
    waited: float
    skipped: list[Span]
    # The jobs, as columns.
    ids: list[int]
    names: list[str]
    attempts: list[int]
    details: list[Details | None]


class _Reply(msgspec.Struct):
    visits: list[_Visited]
    refused: set[int]
    start_by: int


_decode_look = msgspec.json.Decoder(_Look).decode
_decode_reply = msgspec.json.Decoder(_Reply).decode


@dataclasses.dataclass(slots=True)
class Batch:
    """The jobs that one statement took from one lane."""

    token: int
    queue: str
    jobs: list[Claimed]
    # Seconds between falling due and being claimed, summed.
    waited: float
    # By the monotonic clock, no later than the database's time of the claim.
    asked_at: float
    # The moment at which rates have counted the starts of these jobs.
    counted_at: int = 0


def new_id() -> int:
    """For workers and claims. A sequence could give a number out twice after a failover."""
    return secrets.randbits(63)


class Claimer:
    def __init__(
        self, worker: int, process: int, queues: Sequence[str] | None = None, excluded: Sequence[str] = ()
    ) -> None:
        self._owner = worker, process
        self._queues = None if queues is None else [*queues, UNROUTED]
        self._excluded = list(excluded)
        self._bookmarks = Bookmarks()
        self.life: str | None = None
        self._snapshot: str | None = None
        self._paused: frozenset[str] = frozenset()
        self._now = 0
        self._looked_at = 0.0
        # Whether the last claim left no job that was due and not locked.
        self.exhausted = False
        self.met_locks = False

    def forget(self) -> None:
        """Make the next look a cold start."""
        self.life = None

    def look(self, cursor: Cursor) -> bool:
        """Returns whether the server has begun another life since the last look."""
        (reply,) = one(
            cursor,
            "SELECT pgjobs_look(%s, %s::pg_snapshot, %s::text[], %s::text[])",
            self.life,
            self._snapshot,
            self._queues,
            self._excluded,
        )
        look = _decode_look(reply)
        is_reborn = look.cold and self.life is not None
        if look.cold:
            self._bookmarks = Bookmarks()
        for span in look.spans:
            self._bookmarks.add(*span)
        self.life, self._snapshot, self._paused, self._now = look.life, look.snapshot, look.paused, look.now
        self._looked_at = time.monotonic()
        return is_reborn

    def next_due(self) -> float | None:
        """When the next known job falls due, by the monotonic clock."""
        due = self._bookmarks.next_due(self._now, self._paused)
        return None if due is None else self._looked_at + (due - self._now) / 1e6

    def claim(self, cursor: Cursor, wanted: int, start_within: float = 0) -> Iterator[Batch]:
        """Take `wanted` of the jobs that were due at the last look, or have fallen due since.

        It may take more when it comes out of a stretch of jobs that rules refuse.
        """
        skipped: list[tuple[str, int, Position, Position]] = []
        deadline = time.monotonic() + LONGEST_CLAIM
        self.exhausted = refused = False
        size = wanted
        try:
            while wanted > 0 and (visits := self._bookmarks.plan(size, self._now, self._paused)):
                token, asked_at = new_id(), time.monotonic()
                reply, arguments = self._take(cursor, token, size, visits, start_within)
                batches = []
                for visit, seen in zip(visits, reply.visits, strict=False):
                    jobs = list(map(Claimed, seen.ids, seen.names, seen.attempts, arguments, seen.details))
                    lane = visit.lane
                    self._bookmarks.visited(visit, seen.reached, seen.upcoming)
                    skipped += [(lane.queue, lane.priority, *span) for span in seen.skipped]
                    admitted = [job for job in jobs if job.id not in reply.refused] if reply.refused else jobs
                    if admitted:
                        waited = seen.waited * len(admitted) / len(jobs)
                        batches.append(Batch(token, lane.queue, admitted, waited, asked_at, reply.start_by))
                        wanted -= len(admitted)
                _fetch_arguments(cursor, batches)
                yield from batches
                if time.monotonic() > deadline:
                    return
                refused = refused or bool(reply.refused)
                # Behind one saturated key there may be a great many jobs to park: take more each time.
                size = min(size * 4, 1000) if reply.refused and not batches else wanted
            # A refusal may have woken other jobs, or moved this one, and only a look finds those.
            self.exhausted = wanted > 0 and not refused
        finally:
            self.met_locks = bool(skipped)
            for span in skipped:
                self._bookmarks.add(*span)

    def _take(
        self, cursor: Cursor, token: int, wanted: int, visits: list[Visit], start_within: float
    ) -> tuple[_Reply, Iterator[str]]:
        lanes = [
            {"queue": v.lane.queue, "priority": v.lane.priority, "quota": v.quota, "spans": v.spans}
            for v in visits
        ]
        reply, arguments = one(
            cursor,
            "SELECT * FROM pgjobs_claim(%s::bigint, %s::bigint, %s::int, %s::int, %s::jsonb, %s::float8)",
            token,
            *self._owner,
            wanted,
            as_json(lanes),
            start_within,
        )
        return _decode_reply(reply), iter(arguments.split("\x1e"))


def _fetch_arguments(cursor: Cursor, batches: list[Batch]) -> None:
    if missing := [job for batch in batches for job in batch.jobs if not job.arguments]:
        sql = "SELECT arguments FROM pgjobs_arguments(%s::bigint[], %s::bigint)"
        found = rows(cursor, sql, as_array(job.id for job in missing), ARGUMENT_BUDGET)
        for job, (arguments,) in zip(missing, found, strict=False):
            job.arguments = arguments or ""
