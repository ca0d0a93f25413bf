import collections
import dataclasses
import datetime as dt
import math
import random
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.db import models
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy

from django_pgjobs import UnsupportedValue, codec, enqueue_many, register_type
from django_pgjobs.models import Job
from tests.app.jobs import echo
from tests.app.models import Note

SCALARS = [
    *(None, True, False, 0, -1, 2**63, 2**64, -(10**400), 1.0, -0.0, 1e22, 5e-324, math.inf, -math.inf),
    *("", "é🙂", "a\0b", "\ud800", "\\u0000", "line\nbreak", "'; DROP TABLE x; -- %s", "$pgjobs"),
    *(b"", b"\0\xff", Decimal("1.10"), Decimal("-1E+30"), UUID(int=7)),
    dt.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    dt.datetime(2026, 1, 2, 3, 4, 5, 6, tzinfo=dt.UTC),
    dt.datetime(1, 1, 1),  # noqa: DTZ001
    *(
        dt.date(2026, 2, 28),
        dt.time(23, 59, 59, 999999),
        dt.timedelta(days=-3, microseconds=1),
        dt.timedelta.max,
    ),
]


def random_value(rng, depth=3):
    kind = rng.randrange(4) if depth else 0
    if kind == 1:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind == 2:
        keys = rng.choice([SCALARS, ["z", "a", "value", "$pgjobs", "m"]])
        return {rng.choice(keys): random_value(rng, depth - 1) for _ in range(rng.randrange(4))}
    return rng.choice(SCALARS)


def test_values_come_back_with_the_same_types_and_order():
    rng = random.Random(1)
    for _ in range(3000):
        value = random_value(rng)
        assert repr(codec.decode(codec.encode(value))) == repr(value)


def test_values_survive_the_database_and_a_worker(burst):
    rng = random.Random(2)
    values = [*SCALARS, *(random_value(rng) for _ in range(200)), "large" * 200_000]
    handles = enqueue_many(echo.prepare(value) for value in values)
    assert [repr(job.kwargs["value"]) for job in Job.objects.order_by("id")] == [repr(v) for v in values]
    # No stored value may break a search of the others.
    assert Job.objects.filter(kwargs__value=UUID(int=7)).exists()
    burst("--verbosity", "0")
    assert [repr(handle.result) for handle in handles] == [repr(value) for value in values]


def test_nan_and_enormous_integers():
    nan, large = codec.decode(codec.encode([math.nan, 10**5000]))
    assert math.isnan(nan)
    assert large == 10**5000


def test_subclasses_arrive_plain():
    size = models.TextChoices("Size", {"SMALL": "s"})
    level = models.IntegerChoices("Level", {"LOW": 1})
    value = [size.SMALL, level.LOW, mark_safe("<b>"), (1, 2), {size.SMALL: 1, level.LOW: 2}]
    assert repr(codec.decode(codec.encode(value))) == repr(["s", 1, "<b>", [1, 2], {"s": 1, 1: 2}])


@dataclasses.dataclass
class Money:
    amount: Decimal
    currency: str


def test_users_can_register_types():
    register_type(Money, encode=dataclasses.astuple, decode=lambda parts: Money(*parts), name="money")
    assert codec.decode(codec.encode({"price": Money(Decimal("9.90"), "EUR")})) == {
        "price": Money(Decimal("9.90"), "EUR")
    }
    with pytest.raises(ValueError, match="already registered"):
        register_type(complex, encode=str, decode=complex, name="money")


def nested(depth, width=1):
    value = []
    for _ in range(depth):
        value = [value] * width
    return value


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Note(pk=1), r"\['value'\] is a model instance \(Note\); pass its pk"),
        (lambda: {"a": [0, {1}]}, r"\['value'\]\['a'\]\[1\] has the unsupported type set"),
        (Note.objects.all, "QuerySet"),
        (lambda: gettext_lazy("text"), "lazy"),
        (collections.OrderedDict, "OrderedDict"),
        (lambda: {(1, 2): 3}, "key of the unsupported type tuple"),
        (lambda: nested(5000), "nested more than 100 deep"),
        (lambda: "x" * 20_000_000, "MAX_VALUE_BYTES"),
    ],
)
def test_other_values_are_refused_by_name(make, message):
    with pytest.raises(UnsupportedValue, match=message):
        echo.prepare(make())


def test_limits_are_configurable_and_stop_a_value_that_multiplies(settings):
    settings.PGJOBS = {"MAX_VALUE_BYTES": 1000, "MAX_VALUE_DEPTH": 200}
    assert codec.decode(codec.encode(nested(199))) == nested(199)
    for value in ({"a": "x" * 1000}, nested(80, width=2)):
        with pytest.raises(UnsupportedValue, match="1,000 bytes"):
            codec.encode(value)
