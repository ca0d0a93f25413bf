"""Events through faults and two restores, checked by id. Target: none lost, doubled or out of order.

Publishers overlap, commit late, and roll back savepoints and transactions, while workers are killed and
frozen and the server crashes. The database is then dumped into a cluster with a higher transaction counter,
and from there into one with a lower; each gets events before any worker starts.
"""

import random
import time
from collections import Counter
from contextlib import ExitStack

import psycopg

from benchmarks.faults import KINDS, Faults
from benchmarks.harness import Case, Figures, Trial, check
from benchmarks.project.models import Row
from benchmarks.workloads._topics import topic
from django_pgjobs import Event
from scripts.postgres import Cluster

HEARTBEAT_TIMEOUT = 2
DJANGO_SETTINGS = {"PGJOBS": {"HEARTBEAT_TIMEOUT": HEARTBEAT_TIMEOUT}}
SUBSCRIPTIONS = {"single": 1, "sharded": 4}
CAUGHT_UP = "SELECT sum(unread) = 0 FROM pgjobs_lag(NULL, 1)"

for name, shards in SUBSCRIPTIONS.items():

    @topic.subscribe(name, start="earliest", shards=shards, batch_size=8 // shards)
    def write_rows(events: list[Event], name: str = name) -> None:
        Row.objects.bulk_create(Row(n=event.id, email=name) for event in events)
        time.sleep(0.01)  # So that faults find batches under way.


class Publishers:
    """Each key belongs to one connection, so the order of its ids is the order in which they must arrive."""

    def __init__(self) -> None:
        self.keys: dict[int, str] = {}
        self._dice = random.Random(1)

    def publish(self, url: str, count: int) -> None:
        dice = self._dice
        with ExitStack() as stack:
            writers = [stack.enter_context(psycopg.connect(url)) for _ in range(4)]
            pending: list[dict[int, str]] = [{} for _ in writers]
            for _ in range(count):
                [n] = dice.choices(range(4), weights=[1, 5, 10, 20])
                writer, key = writers[n], f"{n}-{dice.randrange(3)}"
                writer.execute("SAVEPOINT s")
                [(id,)] = writer.execute("SELECT pgjobs_publish('bench', '0', key => %s)", [key])
                if dice.random() < 0.1:
                    writer.execute("ROLLBACK TO s")
                else:
                    pending[n][id] = key
                if (roll := dice.random()) < 0.2:
                    (writer.rollback if roll < 0.02 else writer.commit)()
                    self.keys |= {} if roll < 0.02 else pending[n]
                    pending[n] = {}
        for committed in pending:
            self.keys |= committed


def restore(source: Cluster, target: Cluster, xid_epoch: int) -> None:
    target.stop()
    target.tool("pg_resetwal", "--epoch", str(xid_epoch), target.data_dir)
    target.start()
    target.tool("psql", "--set", "ON_ERROR_STOP=1", input=source.tool("pg_dump"))


def query(cluster: Cluster, sql: str) -> list[tuple]:
    with psycopg.connect(cluster.url) as connection:
        return connection.execute(sql).fetchall()


def chaos(trial: Trial) -> Figures:
    publishers, injected = Publishers(), 0
    [command] = trial.system.worker_commands("noop")
    with Cluster() as higher, Cluster() as lower:
        stays = [(trial.cluster, max(len(KINDS), trial.size(21))), (higher, 1), (lower, 1)]
        for seed, (cluster, rounds) in enumerate(stays):
            if seed:
                restore(stays[seed - 1][0], cluster, 5 if cluster is higher else 0)
            publishers.publish(cluster.url, 300)
            with Faults(
                command, cluster.url, seed=seed, heartbeat_timeout=HEARTBEAT_TIMEOUT, cluster=cluster
            ) as faults:
                for _ in range(rounds):
                    publishers.publish(cluster.url, 600)
                    faults.inject()
                injected += rounds
                if cluster is lower:
                    trial.wait_until(lambda: query(lower, CAUGHT_UP)[0][0], "the last events", interval=0.2)
                faults.check()
        rows = query(lower, f"SELECT email, n FROM {Row._meta.db_table} ORDER BY id")

    expected = Counter((name, id) for name in SUBSCRIPTIONS for id in publishers.keys)
    newest: dict[tuple[str, str | None], int] = {}
    overtaken = 0
    for name, id in rows:
        overtaken += id < newest.get(lane := (name, publishers.keys.get(id)), 0)
        newest[lane] = id
    wrong = {
        "lost": (expected - Counter(rows)).total(),
        "doubled or never committed": (Counter(rows) - expected).total(),
        "out of order": overtaken,
    }
    check(not any(wrong.values()), f"{wrong}")
    return {"events": len(publishers.keys), "faults": injected, **wrong}


CASES = {"pgjobs": Case(chaos)}
