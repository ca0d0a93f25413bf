"""Jobs for schedules. A worker declares those that its test puts in TEST_SCHEDULES, as its own code would."""

import json
import os

from django_pgjobs import Unique, job
from tests.app.jobs import pass_gate
from tests.app.models import Note


@job(takes_context=True, atomic=True, aliases=["old.tick"])
def tick(context, label="", secret=None):
    Note.objects.create(text=label, data=context.meta["scheduled_for"].timestamp())


@job
def slow(gate):
    pass_gate(gate)


@job(sensitive=["token"])
def private(token, plan="free"):
    return token


@job(rules=[Unique(key=lambda n: str(1 // n))])
def divides(n):
    pass


for options in json.loads(os.environ.get("TEST_SCHEDULES", "[]")):
    globals()[options.pop("job", "tick")].schedule(**options)
