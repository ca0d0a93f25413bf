"""Transaction ids mean nothing in another cluster."""

import psycopg
import pytest

from scripts.postgres import Cluster
from tests.support import connect, database_url
from tests.topics.support import declaring

CODE = declaring({"a": {"batch_size": 2, "shards": 2, "start": "earliest"}})


def publish(connection, count):
    return [
        connection.execute("SELECT pgjobs_publish('t', '0', key => 'k')").fetchone()[0] for _ in range(count)
    ]


def receive(connection, most):
    rows = connection.execute("SELECT receipt, id FROM pgjobs_receive('t', 'c', %s)", [most]).fetchall()
    if rows:
        connection.execute("SELECT pgjobs_ack(%s)", rows[0][:1])
    return [id for _, id in rows]


def restore(source_url, cluster, xid_epoch):
    cluster.stop()
    cluster.tool("pg_resetwal", "--epoch", str(xid_epoch), cluster.data_dir)
    cluster.start()
    dump = cluster.tool("pg_dump", "--no-owner", "--no-privileges", source_url)
    cluster.tool("psql", "--set", "ON_ERROR_STOP=1", input=dump)
    return psycopg.connect(cluster.url, autocommit=True)


@pytest.mark.django_db(transaction=True)
def test_events_survive_moves_to_a_higher_and_a_lower_counter(burst):
    with connect(autocommit=True) as first:
        first.execute("SELECT pgjobs_subscribe('t', 'c')")
        ids = publish(first, 5)
        burst(**CODE)
        received = receive(first, 2)
        ids += publish(first, 3)
    with Cluster({"fsync": "off"}) as higher, Cluster({"fsync": "off"}) as lower:
        # Nothing consumes in the second cluster.
        with restore(database_url(), higher, 3) as second:
            ids += publish(second, 3)
        with restore(higher.url, lower, 0) as third:
            ids += publish(third, 3)
            burst(url=lower.url, **CODE)
            while batch := receive(third, 2):
                received += batch
            noted = third.execute("SELECT data -> 0 FROM app_note ORDER BY id").fetchall()
            assert [id for (id,) in noted] == received == ids

            third.execute("SELECT pgjobs_rewind(id, '-infinity') FROM pgjobs_subscription WHERE name = 'c'")
            assert [id for _ in range(4) for id in receive(third, 100)] == ids
