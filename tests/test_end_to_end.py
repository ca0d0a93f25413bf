import pytest
from django.db import transaction

from django_pgjobs import enqueue_many
from django_pgjobs.models import ArchivedJob, Claim, DeadJob, Job, Worker
from tests.app.jobs import async_echo, echo, fail, noop, note
from tests.app.models import Note


def test_a_job_runs_and_lands_in_the_archive(burst):
    with transaction.atomic():
        handle = echo.enqueue({"b": 1, "a": [1.5, None]})
    assert handle.status == "pending"

    output = burst()

    assert handle.refresh().status == "succeeded"
    assert (handle.result, handle.attempts, handle.errors) == ({"b": 1, "a": [1.5, None]}, 1, [])
    assert ArchivedJob.objects.get().id == handle.id
    assert f"tests.app.jobs.echo #{handle.id} succeeded" in output
    assert not Job.objects.exists()
    assert not Claim.objects.exists()
    assert not Worker.objects.exists()


def test_a_job_exists_only_if_its_transaction_commits(burst):
    with transaction.atomic():
        note.enqueue("kept")
        with transaction.atomic():
            note.enqueue("rolled back")
            transaction.set_rollback(True)
    burst()
    assert [n.text for n in Note.objects.all()] == ["kept"]


@pytest.mark.parametrize(
    "arguments", [["--threads", "1"], ["--processes", "2"], ["--start-method", "spawn"]], ids=" ".join
)
def test_every_kind_of_job_runs_once(burst, arguments):
    handles = enqueue_many([async_echo.prepare(7), fail.prepare(), *(noop.prepare(n) for n in range(3000))])
    burst("--verbosity", "0", *arguments)
    assert handles[0].result == 7
    assert DeadJob.objects.get().id == handles[1].id
    assert sorted(ArchivedJob.objects.values_list("id", flat=True)) == [
        h.id for h in handles if h != handles[1]
    ]


def test_an_idle_worker_picks_up_new_jobs(start_worker):
    worker = start_worker()
    assert [echo.enqueue(n).wait(30) for n in range(20)] == list(range(20))
    assert worker.stop() == 0
