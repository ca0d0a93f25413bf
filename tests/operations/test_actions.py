import random
import threading
from uuid import UUID

import pytest
from django.db import connection

from django_pgjobs import enqueue_by_name, get_job
from django_pgjobs.models import ArchivedJob, DeadJob, Job
from django_pgjobs.operations import actions
from django_pgjobs.operations.selection import Selection
from tests.app.jobs import echo, fail
from tests.operations.jobs import charge
from tests.operations.rows import ago, archived, dead, ids, queued, retrying, sql
from tests.support import connect, until


def found(model, **conditions):
    return {job.id for job in Selection(**conditions).narrow(model.objects.all())}


def perform(action, model, seen_at=None, **conditions):
    jobs = Selection(**conditions).narrow(model.objects.all())
    return [i for batch in actions.perform(action, jobs, seen_at or actions.now(None)) for i in batch]


def test_search(db):
    token = UUID(int=99)
    seven = dead(kwargs={"order_id": 7_000_007})
    other = dead(
        kwargs={"order_id": 17_000_007, "note": 'Zoë said "50%_off"', "token": token}, name="shop.Mail"
    )
    timed_out = dead(error_type="builtins.TimeoutError", error_message="no answer")
    for text, expected in {
        "7000007": {seven},
        "order_id=7000007": {seven},
        f"token = {token}": {other},
        f"#{seven}": {seven},
        str(timed_out): {timed_out},
        "SHOP.mail": {other},
        'zoë said "50%': {other},
        "%": {other},
        "timeouterror: NO": {timed_out},
        "'; --": set(),
    }.items():
        assert found(DeadJob, search=text) == expected, text


def test_search_cannot_probe_sensitive_arguments(db):
    known = charge.enqueue(order_id=987654, card="4242-secret").id
    sql("SELECT pgjobs_enqueue(%s, %s::text)", charge.name, '{"order_id": 1, "card": "4242-secret"}')
    enqueue_by_name("only.workers.know", card="4242-secret")
    for text in ("4242", "secret", "card=4242-secret"):
        assert found(Job, search=text) == set()
    assert found(Job, search="order_id=987654") == {known}


def test_actions_change_exactly_what_matches(db, monkeypatch):
    monkeypatch.setattr(actions, "IDS_PER_SCAN", 7)
    retry = actions.Action("Retried", actions.RETRY.change, batch=3)
    rng = random.Random(2)
    rows = {}
    for _ in range(150):
        queue, name, hours = rng.choice("ab"), rng.choice(["x.a_1", "x.ab1", "y.a"]), rng.randrange(10)
        rows[dead(queue=queue, name=name, finished_at=ago(hours=hours, minutes=30))] = queue, name, hours
    for queue, prefix, hours in [("a", "x.a_", 5), ("b", "x.", 2), ("a", "", 0)]:
        expected = {i for i, (q, n, h) in rows.items() if q == queue and n.startswith(prefix) and h >= hours}
        changed = perform(retry, DeadJob, queues=(queue,), names=(f"{prefix}*",), before=ago(hours=hours))
        assert sorted(changed) == sorted(expected)
        rows = {i: row for i, row in rows.items() if i not in expected}
        assert ids(DeadJob) == rows.keys()


def test_a_job_that_dies_again_is_not_retried_by_the_same_click(burst):
    handle = fail.enqueue()
    burst()
    seen_at = actions.now(None)
    assert perform(actions.RETRY, DeadJob, seen_at) == [handle.id]
    burst()
    assert perform(actions.RETRY, DeadJob, seen_at) == []
    assert (handle.refresh().status, handle.attempts) == ("dead", 2)


def test_a_job_that_fails_again_is_not_brought_forward_by_the_same_click(db):
    first, again = retrying(started_at=ago(minutes=1)), retrying()
    seen_at = actions.now(None)
    Job.objects.filter(pk=again).update(started_at=actions.now(None))
    assert perform(actions.RUN_NOW, Job, seen_at) == [first]


def test_a_job_that_a_worker_takes_meanwhile_no_longer_matches(transactional_db):
    taken, free = queued(), queued()
    changed = []

    def cancel():
        changed.extend(perform(actions.CANCEL, Job, statuses=("pending",)))
        connection.close()

    with connect() as worker:
        worker.execute("UPDATE pgjobs_job SET claim = 1, status = 'running' WHERE id = %s", [taken])
        thread = threading.Thread(target=cancel)
        thread.start()
        until(
            lambda: sql(
                "SELECT FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))", worker.info.backend_pid
            )
        )
    thread.join()
    assert changed == [free]
    assert Job.objects.get().cancel_requested is None


def test_moved_jobs_run_in_their_new_queue(burst):
    plain, buried = echo.enqueue(1).id, dead(name=echo.name, kwargs={"value": 2})
    [(unrouted,)] = sql("SELECT pgjobs_enqueue(%s, %s::text)", echo.name, '{"value": 3}')
    move = actions.move_to("spare")
    assert perform(move, Job) + perform(move, DeadJob) == [plain, unrouted, buried]
    assert perform(move, Job) == []
    perform(actions.RETRY, DeadJob)
    burst("--queues", "spare")
    assert [get_job(i).result for i in (plain, buried, unrouted)] == [1, 2, 3]


def test_an_archived_job_runs_again_once_as_a_new_job(burst):
    old = echo.using(queue="slow", priority=4, meta={"by": "me"}).enqueue(UUID(int=1))
    charge.enqueue(1, "4242")
    burst()
    archived(name=echo.name, kwargs={"renamed": 1})
    foreign = archived(name="only.workers.know", kwargs={"n": 1}, meta={"by": "you"})

    seen_at = actions.now(None)
    assert sorted(perform(actions.RERUN, ArchivedJob, seen_at)) == [old.id, foreign]
    assert perform(actions.RERUN, ArchivedJob, seen_at) == []

    assert list(Job.objects.order_by("name").values_list("queue", "priority", "kwargs", "meta")) == [
        ("", 100, {"n": 1}, {"by": "you"}),
        ("slow", 4, {"value": UUID(int=1)}, {"by": "me"}),
    ]
    assert old.refresh().result == UUID(int=1)
    assert perform(actions.RERUN, ArchivedJob, ids=(old.id,)) == [old.id]


@pytest.mark.parametrize(
    "stored", ['{"value": {"$pgjobs": "decimal", "value": "x"}}', '{"$pgjobs": 1}', "[1]"]
)
def test_unreadable_arguments_do_not_stop_the_other_jobs_from_running_again(db, stored):
    odd, plain = archived(name=echo.name), archived(name=echo.name, kwargs={"value": 1})
    sql("UPDATE pgjobs_archive SET kwargs = %s WHERE id = %s", stored, odd)
    assert perform(actions.RERUN, ArchivedJob) == [plain]


def test_a_backwards_range_is_refused():
    with pytest.raises(ValueError, match="ends before it starts"):
        Selection(since=ago(hours=1), before=ago(hours=2))
