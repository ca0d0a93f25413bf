"""When a schedule runs: a cron expression in a time zone, or an interval."""

import dataclasses
import difflib
import functools
import re
import zoneinfo
from datetime import UTC, datetime, timedelta

from cronsim import CronSim, CronSimError
from django.conf import settings

from django_pgjobs import conf
from django_pgjobs.durations import seconds

SHORTEST_INTERVAL = 0.1
LONGEST_CRON = 500

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * sun",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_ENDINGS = "day|sday|nesday|rsday|urday|uary|ruary|ch|il|e|y|ust|tember|ober|ember|s|rs|t"
_LONG_NAME = re.compile(
    rf"\b(sun|mon|tue|wed|thu|fri|sat|jan|feb|mar|apr|ju[nl]|aug|sep|oct|nov|dec)({_ENDINGS})\b"
)


@dataclasses.dataclass(frozen=True)
class Timing:
    """Either `cron` or `every`, as the functions below return them. An empty `tz` is `TIME_ZONE`."""

    cron: str = ""
    every: timedelta | None = None
    tz: str = ""

    def next_after(self, moment: datetime, start: datetime) -> datetime:
        """The first occurrence later than `moment`. Intervals are counted from `start`."""
        moment, start = moment.astimezone(UTC), start.astimezone(UTC)
        if self.every is not None:
            return start + self.every * (max(moment - start, timedelta()) // self.every + 1)
        zone = zoneinfo.ZoneInfo(self.tz or settings.TIME_ZONE)
        # During an hour that is repeated, cronsim starts with its first pass, which is over.
        for occurrence in CronSim(_for_cronsim(self.cron), moment.astimezone(zone)):
            if occurrence.astimezone(UTC) > moment:
                return occurrence.astimezone(UTC)
        raise ValueError(f"The cron expression {self.cron!r} never comes round.")


def clean_timing(cron: object, every: object, tz: object) -> Timing:
    if (cron in (None, "")) == (every is None):
        raise ValueError("Give either cron or every, and not both.")
    if every is None:
        return Timing(clean_cron(cron), None, clean_zone(tz))
    return Timing("", clean_every(every), clean_zone(tz))


def _for_cronsim(cron: str) -> str:
    return re.sub(r"(?<!\bsun)(?<!\b0)-sun\b", "-7", _NICKNAMES.get(cron, cron))


def clean_cron(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"cron must be a string, not {value!r}.")
    if len(value) > LONGEST_CRON:
        raise ValueError(f"A cron expression is at most {LONGEST_CRON} characters long.")
    cron = _LONG_NAME.sub(r"\1", re.sub(r" ?([,/-]) ?", r"\1", " ".join(value.lower().split())))
    if cron.startswith("@") and cron not in _NICKNAMES:
        raise ValueError(f"{value!r} is not a cron expression. {conf.suggest(cron, _NICKNAMES)}")
    if len(_for_cronsim(cron).split()) != 5:
        raise ValueError(
            f"The cron expression {value!r} must have five fields: minute, hour, day of month, month and "
            "day of week. For less than a minute, use every."
        )
    try:
        next(CronSim(_for_cronsim(cron), datetime(2000, 1, 1, tzinfo=UTC)))
    except (CronSimError, ValueError) as error:
        raise ValueError(f"The cron expression {value!r} is impossible: {str(error).lower()}.") from None
    except StopIteration:
        raise ValueError(f"The cron expression {value!r} is impossible: no date matches it.") from None
    return cron


def clean_every(value: object) -> timedelta:
    every = seconds(value, "every")
    if every < SHORTEST_INTERVAL:
        raise ValueError(f"every must be at least {SHORTEST_INTERVAL} seconds, not {every:g}.")
    return timedelta(seconds=every)


@functools.cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones()}


def clean_zone(value: object) -> str:
    if isinstance(value, zoneinfo.ZoneInfo) or value is UTC:
        value = str(value)
    if value is not None and not isinstance(value, str):
        raise TypeError(f"tz must be the name of a time zone or a ZoneInfo, not {value!r}.")
    name = "_".join((value or "").split())
    if name and name.lower() not in _zones():
        close = difflib.get_close_matches(name[:100].lower(), _zones(), n=1)
        advice = f"Did you mean {_zones()[close[0]]!r}?" if close else "Use a name such as 'Europe/Paris'."
        raise ValueError(f"There is no time zone {value!r:.100}. {advice}")
    return name and _zones()[name.lower()]
