import random
from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from django_pgjobs.operations import times


@pytest.mark.parametrize(
    "text",
    ["90m", "90 min", " 90  MINUTES ", "1.5h", "1h30m", "1 hour and 30 mins", "1:30:00", "PT90M", "5400"],
)
def test_spellings_of_a_duration(text):
    assert times.duration(text) == timedelta(minutes=90)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "h",
        "-2h",
        "2 months",
        "1,5h",
        "2h x",
        "1e9s",
        "P",
        "9" * 30 + "d",
        "P" + "9" * 30 + "D",
        "1s" * 999,
    ],
)
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match=r"duration|100 years"):
        times.duration(text)


@pytest.mark.parametrize(
    ("text", "hour"),
    [
        ("2026-03-04", 0),
        ("2026/3/4", 0),
        ("March 4, 2026", 0),
        ("4 mar 2026", 0),
        (" 2026-03-04  14:00 ", 14),
        ("2026-03-04t13:00:00z", 14),
        ("2026-03-04 13:00 UTC", 14),
        ("2026-03-04T15:00+02:00", 14),
    ],
)
def test_dates_are_in_the_current_time_zone(text, hour):
    with timezone.override("Europe/Paris"):
        assert times.moment(text) == datetime(2026, 3, 3, 23, tzinfo=UTC) + timedelta(hours=hour)


@pytest.mark.parametrize(
    "text", ["7", "2026", "2026-02-30", "soon", "14:30", "9999-12-31", "2026-03-29 02:30"]
)
def test_what_is_no_moment(text):
    with timezone.override("Europe/Paris"), pytest.raises(ValueError, match=r"not a date|clocks change"):
        times.moment(text, end_of_day=True)


def test_durations_count_from_now():
    def hours(text, **kwargs):
        return round(times.seconds_since(times.moment(text, **kwargs)) / 3600)

    assert [hours("2h"), hours("2 hours ago", future=True), hours("now")] == [2, 2, 0]
    assert [hours("in 2h"), hours("2h", future=True)] == [-2, -2]
    assert times.moment("Yesterday", end_of_day=True) == times.moment("today")


def test_what_is_spelled_reads_back_nearly_equal():
    rng = random.Random(1)
    for seconds in (10 ** rng.uniform(-1, 8) for _ in range(2000)):
        assert times.duration(times.spell(seconds)).total_seconds() == pytest.approx(seconds, rel=0.05)
