from decimal import Decimal

import pytest

from django_pgjobs import UnsupportedValue, job
from django_pgjobs.testing import assert_enqueued, assert_not_enqueued, drain
from tests.app.jobs import echo, noop
from tests.app.models import Note

pytestmark = pytest.mark.django_db


@job(takes_context=True)
def charge(context, order, amount, currency="EUR", *lines, **extra):
    pass


def test_arguments_match_however_they_are_spelled():
    charge.enqueue(1, 1)
    handle = charge.enqueue(7, amount=Decimal("1.50"), job=(1, 2))
    assert assert_enqueued(charge, 7, Decimal("1.5")) == handle
    assert assert_enqueued(charge, order=7, currency="EUR", job=(1, 2)) == handle
    assert assert_enqueued(charge.name, 7) == handle
    assert assert_enqueued(charge) != handle
    assert_not_enqueued(charge, 7, "1.50")
    assert_not_enqueued(charge, 7, currency="USD")
    assert_not_enqueued(echo)


def test_using_narrows_the_match():
    echo.using(queue="mail", priority=3, meta={"tenant": 1, "request": 2}).enqueue(1)
    assert_enqueued(echo.using(queue="mail", priority=3, meta={"tenant": 1}), 1)
    for options in ({"queue": "default"}, {"priority": 0}, {"meta": {"tenant": 2}}):
        assert_not_enqueued(echo.using(**options))


def test_a_job_that_has_ended_is_not_enqueued():
    echo.enqueue(1)
    drain()
    with pytest.raises(AssertionError, match=r"echo\(value=1\) is not enqueued. The queue is empty"):
        assert_enqueued(echo, 1)


def test_a_failure_lists_the_queue():
    for n in range(11):
        noop.enqueue(n)
    handle = echo.enqueue(2)
    with pytest.raises(AssertionError, match=rf"(?s)holds:\n  #{handle.id} \S+echo\(value=2\).*and 2 more"):
        assert_enqueued(echo, 1)
    with pytest.raises(AssertionError, match=rf"is enqueued:\n  #{handle.id} "):
        assert_not_enqueued(echo)


def test_a_mistake_cannot_pass_for_not_enqueued():
    with pytest.raises(TypeError, match="valeu"):
        assert_not_enqueued(echo, valeu=1)
    with pytest.raises(UnsupportedValue, match="pass its pk"):
        assert_not_enqueued(echo, Note())
    with pytest.raises(LookupError, match=r"Did you mean 'tests\.app\.jobs\.echo'"):
        assert_not_enqueued("tests.app.jobs.ecoh")
    with pytest.raises(TypeError, match="Expected a job"):
        assert_not_enqueued(print)
