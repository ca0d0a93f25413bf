"""Subscribers for real workers, which get this package as an app, and their options in TEST_SUBSCRIPTIONS."""

import json
import os
import signal
import time

from django.db import connection

from django_pgjobs import Abort, Ordered, Snooze, Topic, job
from tests.app.jobs import pass_gate
from tests.app.models import Note

topic = Topic("t")
snoozes = iter(range(1, 6))


def misbehave(order):
    if order == "raise" and "TEST_FIXED" not in os.environ:
        raise ValueError("a bad event")
    if order == "snooze" and next(snoozes, None):
        raise Snooze(0.01)
    if order == "abort":
        raise Abort("a hopeless event")
    if order == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if order == "spin":
        while True:
            pass
    if order == "hang":
        time.sleep(3600)
    if order == "break the commit":
        connection.cursor().execute(
            "CREATE TEMP TABLE twice (n int UNIQUE INITIALLY DEFERRED); INSERT INTO twice VALUES (1), (1)"
        )
    if isinstance(order, dict) and "gate" in order:
        pass_gate(order["gate"])


def declare(name, innocent=False, **options):
    @topic.subscribe(name, **options)
    def write_notes(events):
        Note.objects.bulk_create(Note(text=name, data=[event.id, event.key]) for event in events)
        for event in events:
            if innocent:
                time.sleep(0.02)
            else:
                misbehave(event.payload)


@job(atomic=True, rules=[Ordered()])
def receipt(n):
    Note.objects.create(text="receipt", data=[n])


for name, options in json.loads(os.environ.get("TEST_SUBSCRIPTIONS", "{}")).items():
    if name == "receipt":
        topic.fan_out(receipt, **options)
    elif "url" in options:
        topic.relay(name, **options)
    else:
        declare(name, **options)
