import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from django_pgjobs.timing import clean_timing

PARIS = ZoneInfo("Europe/Paris")


def occurrences(timing, start, end):
    found = []
    while (start := timing.next_after(start, start)) < end:
        found.append(start)
    return found


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        (" @Daily ", "0 0 * * *"),
        ("@weekly", "0 0 * * 0"),
        ("0  7 * * MON", "0 7 * * 1"),
        ("0 7 * * Tuesday, thurs", "0 7 * * 2,4"),
        ("0 7 * * Wednesday - Saturday", "0 7 * * 3-6"),
        ("0 7 * * fri-sun", "0 7 * * 5,6,0"),
        ("0 7 * * sun-sun", "0 7 * * 0"),
        ("0\t7 1 January,MAY,july,sept *", "0 7 1 1,5,7,9 *"),
    ],
)
def test_cron_as_people_type_it(typed, plain):
    year = datetime(2030, 1, 1, tzinfo=UTC), datetime(2031, 1, 1, tzinfo=UTC)
    expected = occurrences(clean_timing(plain, None, "UTC"), *year)
    assert expected
    assert occurrences(clean_timing(typed, None, "UTC"), *year) == expected


@pytest.mark.parametrize("typed", [" america/new york", "AMERICA/NEW_YORK", ZoneInfo("America/New_York")])
def test_zones_as_people_type_them(typed):
    assert clean_timing("@daily", None, typed).tz == "America/New_York"


def test_the_zone_defaults_to_the_setting(settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    start = datetime(2030, 1, 1, tzinfo=UTC)
    assert clean_timing("@daily", None, None).next_after(start, start) == start + timedelta(hours=15)


@pytest.mark.parametrize(
    ("day", "expected"),
    [((2030, 3, 31), "03:00+02:00"), ((2030, 10, 27), "02:30+02:00")],
    ids=["gap", "repeat"],
)
def test_a_daily_run_happens_once_when_the_clocks_change(day, expected):
    start = datetime(*day, tzinfo=PARIS)
    found = occurrences(clean_timing("30 2 * * *", None, PARIS), start, start + timedelta(days=1))
    assert [moment.astimezone(PARIS).isoformat(timespec="minutes")[11:] for moment in found] == [expected]


@pytest.mark.parametrize(("day", "hours"), [((2030, 3, 31), 23), ((2030, 10, 27), 25)])
def test_an_hourly_run_follows_real_hours(day, hours):
    start = datetime(*day, tzinfo=PARIS)
    assert (
        len(occurrences(clean_timing("15 * * * *", None, PARIS), start, start + timedelta(days=1))) == hours
    )


def test_the_next_run_is_the_same_from_whenever_it_is_asked():
    chance = random.Random(5)
    for zone, day in [("Europe/Paris", (10, 26)), ("Europe/Paris", (3, 30)), ("Australia/Lord_Howe", (4, 6))]:
        start = datetime(2030, *day, 12, tzinfo=UTC)
        for cron in ["30 2 * * *", "45 1 * * *", "0,30 1-3 * * *", "*/20 * * * *"]:
            timing = clean_timing(cron, None, zone)
            series = occurrences(timing, start, start + timedelta(days=3))
            for _ in range(150):
                moment = start + timedelta(hours=chance.uniform(0, 16))
                assert timing.next_after(moment, moment) == min(m for m in series if m > moment)


def test_an_interval_does_not_drift():
    start, timing = datetime(2030, 1, 1, tzinfo=UTC), clean_timing(None, 30, None)
    assert timing.next_after(start, start) == start + timedelta(seconds=30)
    assert timing.next_after(start + timedelta(days=4, seconds=7), start) == start + timedelta(
        days=4, seconds=30
    )
