import random

import pytest

from django_pgjobs.store import bookmarks
from django_pgjobs.store.bookmarks import END, Bookmarks, Lane


def covers(lane, position):
    return any(low <= position <= high for low, high in lane.spans)


@pytest.mark.parametrize("seed", range(30))
def test_a_lane_covers_every_row_until_it_is_read(seed, monkeypatch):
    monkeypatch.setattr(bookmarks, "MOST_SPANS", 6)
    rng, lane, rows = random.Random(seed), Lane("q", 0), set()
    for _ in range(300):
        position = rng.randrange(50), rng.randrange(5)
        if rng.random() < 0.8:
            rows.add(position)
            lane.add(position, position)
        else:
            lane.cut(position)
            rows = {row for row in rows if row > position}
        assert all(covers(lane, row) for row in rows)
        assert len(lane.spans) <= 6
        edges = [edge for span in lane.spans for edge in span]
        assert edges == sorted(edges)


def test_a_late_row_does_not_drag_the_bookmark_back():
    lane = Lane("q", 0)
    lane.add((10, 1), END)
    lane.cut((1000, 7))
    lane.add((20, 3), (20, 3))
    assert lane.spans == [((20, 3), (20, 3)), ((1000, 8), END)]


def test_priority_decides_first_and_equal_queues_take_turns():
    marks = Bookmarks()
    for queue, priority in [("a", 0), ("b", 0), ("c", 5), ("d", -1), ("paused", 9)]:
        marks.add(queue, priority, (1, 0), None)
    marks.add("later", 7, (500, 0), None)

    visits = marks.plan(10, now=100, paused={"paused"})
    assert [(visit.lane.queue, visit.quota) for visit in visits] == [("c", 10), ("a", 5), ("b", 5)]

    marks.visited(visits[0], (100, END[1]), None)
    marks.visited(visits[1], (2, 0), None)
    assert [visit.lane.queue for visit in marks.plan(1, now=100, paused={"paused"})] == ["b", "a"]
    assert marks.next_due(100) == 500
