"""Seeded runs of everything that can happen to jobs, checked against a model after each step."""

import random
from collections import Counter

import pytest

from django_pgjobs import Concurrency, Ordered, Rate, Unique, enqueue_many, job
from django_pgjobs.models import ArchivedJob, DeadJob, Job
from tests.rules.support import bookkeeping, forget_keys, sweep
from tests.support import until

pytestmark = pytest.mark.django_db(transaction=True)

LIMIT = Concurrency(2, key="{key}", group="limit")
LINE = Ordered(key="{key}", group="line")
POOL = Concurrency(3, group="pool")
KINDS = {
    "limited": [LIMIT],
    "ordered": [LINE],
    "everything": [LINE, LIMIT, POOL, Rate(5, per=0.01)],
    "unique": [Unique(), LIMIT, POOL],
    "plain": [],
}


def work(key):
    pass


JOBS = {kind: job(work, name=f"{__name__}.{kind}", rules=rules) for kind, rules in KINDS.items()}


class History:
    def __init__(self, seed, hands):
        self.dice, self.hands = random.Random(seed), hands
        self.handles, self.keys, self.parents, self.running = {}, {}, {}, {}
        self.started, self.succeeded = set(), set()
        self.unstarted_unique = {}

    def enqueue(self):
        dice = self.dice
        calls = []
        for kind in dice.choices(list(KINDS), k=dice.randint(1, 4)):
            parents = dice.sample(
                list(self.handles.values())[-12:], min(len(self.handles), dice.choice([0, 0, 2]))
            )
            calls.append((kind, dice.randrange(2), parents, dice.choice([0, 0, 1])))
        live = self.live()
        handles = enqueue_many(
            JOBS[kind].using(depends_on=parents, priority=priority).prepare(key)
            for kind, key, parents, priority in calls
        )
        for handle, (kind, key, parents, _) in zip(handles, calls, strict=True):
            holder = self.unstarted_unique.get(key) if kind == "unique" else None
            if holder in live and holder not in self.started:
                assert handle.id == holder
                continue
            assert handle.id not in self.handles
            live.add(handle.id)
            self.handles[handle.id], self.parents[handle.id] = handle, {parent.id for parent in parents}
            self.keys[handle.id] = [(rule, rule.key and key) for rule in KINDS[kind]]
            if kind == "unique":
                self.unstarted_unique[key] = handle.id

    def live(self):
        return set(Job.objects.values_list("id", flat=True))

    def claim(self):
        hand = self.dice.choice(self.hands)
        claimed = hand.claim(self.dice.choice([1, 3, 100]))
        live = self.live()
        for job_id in claimed:
            assert job_id not in self.running
            assert self.parents[job_id] <= self.succeeded
            for line in (key for key in self.keys[job_id] if key[0] is LINE):
                assert job_id == min(other for other in live if line in self.keys[other])
            self.running[job_id] = hand
            self.started.add(job_id)
        for (rule, _), count in Counter(key for job_id in self.running for key in self.keys[job_id]).items():
            if rule in (LIMIT, POOL, LINE):
                assert count <= rule.numbers()["limit"]
        return claimed

    def finish(self, way=None):
        if not self.running:
            return
        job_id = self.dice.choice(sorted(self.running))
        way = way or self.dice.choice(["succeed"] * 6 + ["retry", "snooze", "die", "cancel", "crash"])
        hand = self.running.pop(job_id)
        getattr(hand, way)(job_id, *([0] if way in {"retry", "snooze"} else []))
        if way == "succeed":
            self.succeeded.add(job_id)
        if way == "crash":
            token = hand.tokens[job_id]
            self.running = {other: h for other, h in self.running.items() if h.tokens[other] != token}

    def cancel(self):
        if live := sorted(self.live()):
            self.handles[self.dice.choice(live)].cancel()

    def retry_dead(self):
        for job_id in DeadJob.objects.order_by("id").values_list("id", flat=True):
            self.handles[job_id].retry()

    def wind_down(self):
        self.retry_dead()
        self.claim()
        while self.running:
            self.finish("succeed")
        return not self.live()


@pytest.mark.parametrize("seed", range(6))
def test_no_rule_is_broken_and_no_wake_up_is_lost(new_hand, seed):
    history = History(seed, [new_hand(), new_hand()])
    steps = [history.enqueue, history.claim, history.finish, history.cancel, history.retry_dead, forget_keys]
    # Half of the runs have no sweep to make up for a lost wake-up.
    for step in history.dice.choices([*steps, sweep], [12, 25, 40, 4, 2, 2, 2 * (seed % 2)], k=300):
        step()
    until(history.wind_down)
    assert sorted(ArchivedJob.objects.values_list("id", flat=True)) == sorted(history.handles)
    until(lambda: forget_keys() or bookkeeping() == [])
