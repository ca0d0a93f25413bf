import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction

from django_pgjobs import JobFailed, JobNotFound, Unique, WouldWaitForever, get_job, job
from django_pgjobs.models import ArchivedJob
from tests.app.jobs import echo, fail, noop

pytestmark = pytest.mark.django_db(transaction=True)


@job(rules=[Unique()])
def unique():
    pass


def test_a_job_keeps_its_id_in_every_table(burst):
    handle = fail.enqueue()
    assert get_job(f" #{handle.id} ") == handle
    burst()
    assert get_job(handle.id).status == "dead"
    with pytest.raises(JobFailed, match="boom") as failure:
        handle.wait()
    assert failure.value.handle is handle
    assert handle.cancel()
    assert (get_job(handle.id).status, handle.errors[0].message) == ("cancelled", "boom")


@pytest.mark.parametrize("job_id", [10**9, 10**25, "seven", None, -1])
def test_an_unknown_id_is_not_found(job_id):
    with pytest.raises(JobNotFound):
        get_job(job_id)


def test_cancelling_twice_changes_nothing_more():
    handle = noop.enqueue()
    assert (handle.cancel(), handle.cancel(), handle.retry()) == (True, False, False)
    assert ArchivedJob.objects.get().status == "cancelled"


def test_waiting_times_out_and_says_what_may_be_wrong():
    with pytest.raises(TimeoutError, match=r"runworker.*'mail'"):
        noop.using(queue="mail").enqueue().wait(0.01)


def test_waiting_inside_the_enqueueing_transaction_fails_at_once():
    with transaction.atomic(), transaction.atomic(), pytest.raises(WouldWaitForever, match="commits"):
        noop.enqueue().wait()


def test_so_does_waiting_for_a_job_that_the_transaction_merged_into():
    unique.enqueue()
    with transaction.atomic(), pytest.raises(WouldWaitForever, match="commits"):
        unique.enqueue().wait()
    with transaction.atomic():
        handle = unique.enqueue()
    with transaction.atomic(), pytest.raises(TimeoutError, match="still pending"):
        handle.wait(0)


def test_waiting_under_a_fixed_snapshot_fails_at_once():
    handle = noop.enqueue()
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        with pytest.raises(WouldWaitForever, match="snapshot"):
            handle.wait()


def test_async_code_can_wait(start_worker):
    async def view():
        return await (await echo.aenqueue(4)).await_result(30)

    start_worker()
    assert async_to_sync(view)() == 4
