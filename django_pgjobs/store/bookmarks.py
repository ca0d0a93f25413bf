"""Where claimable jobs may be, so that a claim never walks over dead rows twice.

The invariant: every claimable row that was committed at the last look lies in a span of its lane.
A look adds spans; a claim removes the stretch that it read, less the rows it had to skip.
"""

import bisect
import dataclasses
from collections.abc import Container, Iterator
from typing import TypeAlias

# A due time in microseconds, and an id.
Position: TypeAlias = tuple[int, int]
Span: TypeAlias = tuple[Position, Position]

START: Position = (-1, 0)
END: Position = (253_402_300_800_000_000, 2**63 - 1)  # The year 10000.

# A lane with more spans than this joins neighbours, trading one walk over dead rows for bounded memory.
MOST_SPANS = 100_000
# One statement visits at most this many lanes, and shares its jobs between at most this many.
MOST_LANES = 64
MOST_SHARES = 16


@dataclasses.dataclass(slots=True, eq=False)
class Lane:
    """One queue at one priority."""

    queue: str
    priority: int
    # Sorted and disjoint.
    spans: list[Span] = dataclasses.field(default_factory=list)
    # No claim has read past here, so beyond it one open span is as cheap as many exact ones.
    frontier: Position = START

    def add(self, low: Position, high: Position) -> None:
        if low > self.frontier:
            high = END
        spans = self.spans
        first = bisect.bisect_left(spans, low, key=lambda span: span[1])
        last = bisect.bisect_right(spans, high, key=lambda span: span[0])
        if first < last:
            low, high = min(low, spans[first][0]), max(high, spans[last - 1][1])
        spans[first:last] = [(low, high)]
        if len(spans) > MOST_SPANS:
            spans[:-1] = [
                (spans[i][0], spans[min(i + 1, len(spans) - 2)][1]) for i in range(0, len(spans) - 1, 2)
            ]

    def cut(self, reached: Position, upcoming: Position | None = None) -> None:
        """Forget everything up to `reached`; or, if the next row is known, everything before `upcoming`."""
        self.frontier = max(self.frontier, reached)
        resume = upcoming or (reached[0], reached[1] + 1)
        if resume[1] > END[1]:
            resume = (resume[0] + 1, 0)
        spans = self.spans
        del spans[: bisect.bisect_left(spans, resume, key=lambda span: span[1])]
        if spans and resume == END:
            spans.clear()
        elif spans:
            spans[0] = max(resume, spans[0][0]), spans[0][1]


@dataclasses.dataclass(slots=True)
class Visit:
    """One lane's part in a claim statement."""

    lane: Lane
    quota: int
    spans: list[Span]

    @property
    def is_whole(self) -> bool:
        return len(self.spans) == len(self.lane.spans)


class Bookmarks:
    def __init__(self) -> None:
        self._lanes: dict[tuple[str, int], Lane] = {}
        # The lanes that have spans, by priority. Within one, the lane served longest ago comes first.
        self._tiers: dict[int, dict[str, Lane]] = {}

    def add(self, queue: str, priority: int, low: Position, high: Position | None) -> None:
        lane = self._lanes.get((queue, priority))
        if lane is None:
            lane = self._lanes[queue, priority] = Lane(queue, priority)
        lane.add(low, high or END)
        self._tiers.setdefault(priority, {}).setdefault(queue, lane)

    def plan(self, wanted: int, now: int, paused: Container[str] = ()) -> list[Visit]:
        """The lanes to try next, highest priority first. Queues of equal priority share."""
        visits: list[Visit] = []
        for priority in sorted(self._tiers, reverse=True):
            due = self._due(priority, now, paused)
            lanes = [lane for lane, _ in zip(due, range(MOST_LANES - len(visits)), strict=False)]
            if not lanes:
                continue
            quota = -(-wanted // min(len(lanes), MOST_SHARES))
            visits += [Visit(lane, quota, lane.spans[: quota + 32]) for lane in lanes]
            # A lower priority may follow only if coming back short proves that this one is empty.
            if len(lanes) > 1 or len(visits) == MOST_LANES or not visits[-1].is_whole:
                break
        return visits

    def visited(self, visit: Visit, reached: Position, upcoming: int | None) -> None:
        """Record how far a claim read. If that is its own time, `upcoming` is the lane's next due time."""
        lane = visit.lane
        if not visit.is_whole:
            lane.cut(min(reached, visit.spans[-1][1]))
        elif reached[1] == END[1]:
            lane.cut(reached, END if upcoming is None else (upcoming, 0))
        else:
            lane.cut(reached)
        tier = self._tiers[lane.priority]
        del tier[lane.queue]
        if lane.spans:
            tier[lane.queue] = lane
        elif not tier:
            del self._tiers[lane.priority]

    def next_due(self, after: int, paused: Container[str] = ()) -> int | None:
        """The first time later than `after` at which a job may fall due."""
        return min(
            (
                lane.spans[-1][0][0]
                for tier in self._tiers.values()
                for lane in tier.values()
                if lane.spans[-1][0][0] > after and lane.queue not in paused
            ),
            default=None,
        )

    def _due(self, priority: int, now: int, paused: Container[str]) -> Iterator[Lane]:
        for lane in self._tiers[priority].values():
            if lane.spans[0][0][0] <= now and lane.queue not in paused:
                yield lane
