"""How far ahead a worker claims jobs that have limits."""

from django_pgjobs.worker.prefetch import HORIZON, MOST, MOST_LIMITED, Prefetch


def at_pace(per_second, seconds=0.3, prefetch=None, start=0):
    prefetch = prefetch or Prefetch(threads=1)
    for step in range(round(seconds * 1000)):
        prefetch.finished(per_second // 1000, start + step / 1000)
    return prefetch


def test_only_the_jobs_that_have_limits_are_kept_few():
    prefetch = at_pace(100_000)
    for limited, depth in [(1000, MOST_LIMITED), (500, 2 * MOST_LIMITED), (1, MOST), (0, MOST)]:
        prefetch.claimed(1000, limited)
        assert prefetch.depth == depth


def test_jobs_with_a_rate_shorten_the_line_for_a_while():
    prefetch = at_pace(10_000)
    usual = prefetch.depth
    prefetch.shorten()
    assert 0 < prefetch.depth <= usual / 10
    assert at_pace(10_000, 2 * HORIZON, prefetch, start=0.3).depth >= usual
