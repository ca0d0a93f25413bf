import asyncio
from contextlib import contextmanager
from contextvars import ContextVar

import pytest
from asgiref.sync import async_to_sync
from django.core.checks import run_checks

from django_pgjobs import Middleware, UnsupportedValue, enqueue_many, job
from django_pgjobs.models import Job
from django_pgjobs.testing import drain
from tests.app.jobs import async_echo, echo, fail

tenant = ContextVar("tenant", default=None)
events = []


class Tenant(Middleware):
    @contextmanager
    def enqueue(self, prepared):
        prepared.meta.setdefault("tenant", tenant.get())
        yield

    @contextmanager
    def run(self, context):
        tenant.set(context.meta["tenant"])
        yield


class Outer(Middleware):
    @contextmanager
    def _record(self, what):
        name = type(self).__name__
        events.append(f"{name} {what}")
        try:
            yield
        except Exception as error:
            events.append(f"{name} saw {error}")
            raise
        events.append(f"{name} done")

    def enqueue(self, prepared):
        return self._record(f"enqueue {prepared.queue}")

    def run(self, context):
        return self._record(f"run {context.attempt}")


class Inner(Outer):
    pass


class Refusing(Middleware):
    def enqueue(self, prepared):
        if prepared.queue == "closed":
            raise PermissionError("closed")
        return super().enqueue(prepared)

    def run(self, context):
        raise PermissionError("not now")


@job
def whose():
    return tenant.get()


@job
async def async_whose():
    await asyncio.sleep(0.01)
    return tenant.get()


@job(max_attempts=1)
async def async_fail():
    raise ValueError("boom")


@pytest.fixture
def install(settings):
    def install(*classes):
        settings.PGJOBS = {"MIDDLEWARE": [f"{__name__}.{cls.__name__}" for cls in classes]}
        return {"PGJOBS": settings.PGJOBS}

    events.clear()
    yield install
    tenant.set(None)


def test_meta_carries_a_tenant_to_each_job_of_a_worker(install, burst):
    given = install(Tenant)
    expected = {}
    for name in range(10):
        tenant.set(name)
        handles = [whose.enqueue(), async_to_sync(async_whose.aenqueue)()]
        handles += enqueue_many([whose.prepare(), async_whose.prepare()])
        expected |= dict.fromkeys(handles, name)
    expected[whose.using(meta={"tenant": "given"}).enqueue()] = "given"
    burst(settings=given)
    assert {handle: handle.refresh().result for handle in expected} == expected


def test_a_prepared_job_can_be_enqueued_for_two_tenants(db, install):
    install(Tenant)
    prepared = whose.prepare()
    for name in "ab":
        tenant.set(name)
        enqueue_many([prepared])
    assert [handle.result for handle in drain()] == ["a", "b"]


@pytest.mark.parametrize("function", [echo, async_echo])
def test_the_first_is_outermost(db, install, function):
    install(Outer, Inner)
    function.enqueue(1)
    drain()
    assert events == [
        *("Outer enqueue default", "Inner enqueue default", "Inner done", "Outer done"),
        *("Outer run 1", "Inner run 1", "Inner done", "Outer done"),
    ]


@pytest.mark.parametrize("function", [fail, async_fail])
def test_middleware_sees_a_jobs_error(db, install, function):
    handle = function.enqueue()
    install(Outer, Inner)
    drain(raise_errors=False)
    assert events == ["Outer run 1", "Inner run 1", "Inner saw boom", "Outer saw boom"]
    assert handle.status == "dead"


@pytest.mark.parametrize("function", [echo, async_echo])
def test_an_error_in_middleware_fails_the_enqueue_or_the_attempt(db, install, function):
    install(Refusing)
    with pytest.raises(PermissionError):
        enqueue_many([function.prepare(1), function.using(queue="closed").prepare(2)])
    assert not Job.objects.exists()
    handle = function.enqueue(1)
    drain(raise_errors=False)
    assert (handle.status, handle.errors[0].message) == ("retrying", "not now")


def test_meta_that_cannot_be_stored_is_refused(db, install):
    install(Tenant)
    tenant.set(object())
    with pytest.raises(UnsupportedValue, match=r"The meta of .*\['tenant'\]"):
        whose.enqueue()
    assert not Job.objects.exists()


@pytest.mark.parametrize(
    ("path", "message"),
    [("no.such.Class", "cannot import"), ("django.middleware.common.CommonMiddleware", "must subclass")],
)
def test_a_wrong_path_fails_the_checks(settings, path, message):
    settings.PGJOBS = {"MIDDLEWARE": [path]}
    assert any(message in error.msg for error in run_checks())
