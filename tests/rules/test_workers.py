"""Rules under real workers."""

import dataclasses
import json
import os
import signal
import sys
import time

import pytest
from django.db import connection

from benchmarks.faults import Faults
from benchmarks.workloads.rules_faults import HEARTBEAT_TIMEOUT, Load
from django_pgjobs import Concurrency, Ordered, enqueue_many, job
from tests.app.jobs import pass_gate
from tests.app.models import Note
from tests.rules.support import scalar
from tests.support import database_url, until_status

pytestmark = pytest.mark.django_db(transaction=True)


@job(rules=[Concurrency(1)], max_attempts=1)
def single(gate=None):
    if gate:
        pass_gate(gate)


@job(rules=[Ordered()], atomic=True, backoff=0)
def in_order(n):
    Note.objects.create(text=n)
    time.sleep(0.001)


@pytest.mark.parametrize("ending", ["timeout", "cancel", "kill"])
def test_a_job_that_is_stopped_from_outside_frees_its_slot(start_worker, gate, ending):
    first = single.using(timeout=1 if ending == "timeout" else None).enqueue(gate.path)
    second = single.enqueue()
    start_worker("--processes", "1")
    (pid,) = gate.wait_for()
    if ending != "timeout":
        until_status(second, "waiting")
    if ending == "cancel":
        first.cancel()
    if ending == "kill":
        os.kill(pid, signal.SIGKILL)
        gate.open()
    second.wait(30)
    until_status(first, {"timeout": "dead", "cancel": "cancelled", "kill": "succeeded"}[ending])


def test_jobs_from_sql_and_from_python_share_one_order(burst):
    for n in range(0, 60, 3):
        scalar("SELECT pgjobs_enqueue(%s, %s::jsonb)", in_order.name, json.dumps({"n": n}))
        enqueue_many([in_order.prepare(n + 1), in_order.prepare(n + 2)])
    burst("--processes", "2")
    assert [int(note.text) for note in Note.objects.order_by("id")] == list(range(60))


def test_every_rule_holds_through_faults(tmp_path):
    command = [sys.executable, "-m", "django", "runworker", "--processes", "2", "--verbosity", "0"]
    settings = {"PGJOBS": {"HEARTBEAT_TIMEOUT": HEARTBEAT_TIMEOUT}}
    env = {"DJANGO_SETTINGS_MODULE": "tests.settings", "TEST_SETTINGS": json.dumps(settings)}
    load = Load(tmp_path / "runs", seed=1)
    try:
        with Faults(command, database_url(), seed=1, heartbeat_timeout=HEARTBEAT_TIMEOUT, env=env) as faults:
            for kind in ["kill_child", "terminate_backends", "kill_host"]:
                load.add(200)
                faults.inject(kind)
            load.wait(patience=30)
        runs = load.runs()
        assert len(runs) > 600
        assert not {name: count for name, count in load.breaches(runs).items() if count}
        # The judge can tell: had they all started at once, last first, every limit would be breached.
        at_once = [dataclasses.replace(run, start=0) for run in reversed(runs)]
        assert sum(count > 0 for count in load.breaches(at_once * 3).values()) == 5
    finally:
        with connection.cursor() as cursor:
            cursor.execute("DROP TABLE ended_claim; DROP FUNCTION note_claim CASCADE")
