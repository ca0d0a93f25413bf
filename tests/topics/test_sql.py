"""The functions for programs in other languages."""

import json
import shutil
import subprocess
from pathlib import Path

import psycopg
import pytest
from django.db import DataError, connection

from django_pgjobs import Topic
from django_pgjobs.topics.inline import run_subscribers
from scripts.postgres import binaries
from tests.support import ROOT, connect, database_url
from tests.topics.support import declaring, need, noted, sql, state

NODE = Path(__file__).parent / "node"


def receive(client, most=10, lease="1 hour"):
    query = "SELECT receipt, payload FROM pgjobs_receive('t', 'c', %s, %s)"
    rows = client.execute(query, [most, lease]).fetchall()
    return rows and rows[0][0], [payload for _, payload in rows]


@pytest.fixture
def client(transactional_db):
    with connect(autocommit=True) as opened:
        opened.execute("SELECT pgjobs_subscribe('t', 'c')")
        yield opened


def test_an_ack_moves_past_only_what_was_received(client):
    Topic("t").publish_many(range(5))
    receipt, payloads = receive(client, 3)
    assert (payloads, receive(client)[1]) == ([0, 1, 2], [])
    client.execute("SELECT pgjobs_ack(%s), pgjobs_subscribe('t', 'c')", [receipt])
    assert receive(client)[1] == [3, 4]


def test_a_batch_comes_again_after_its_lease_and_the_old_receipt_fails(client):
    Topic("t").publish(1)
    stale, _ = receive(client, lease="0 s")
    assert receive(client)[1] == [1]
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="out of date"):
        client.execute("SELECT pgjobs_ack(%s)", [stale])


def test_receiving_in_a_transaction_blocks_nobody_and_can_roll_back(client):
    Topic("t").publish(1)
    with connect() as other:
        other.execute("SELECT pgjobs_ack(%s)", [receive(other)[0]])
        assert receive(client)[1] == []
        other.rollback()
    assert receive(client)[1] == [1]


def test_a_receiver_does_not_skip_what_its_own_transaction_publishes(client):
    with client.transaction():
        client.execute("SELECT pgjobs_publish('t', '1')")
        Topic("t").publish(2)
        receipt, payloads = receive(client)
        client.execute("SELECT pgjobs_ack(%s), pgjobs_publish('t', '3')", [receipt])
    assert (payloads, receive(client)[1]) == ([2], [1, 3])


def test_shards_let_receivers_work_side_by_side(client):
    client.execute("SELECT pgjobs_unsubscribe('t', 'c'), pgjobs_subscribe('t', 'c', shards => 2)")
    Topic("t").publish_many(range(6))
    assert sorted([receive(client)[1], receive(client)[1]]) == [[0, 2, 4], [1, 3, 5]]


def test_a_payload_may_be_text_json_or_jsonb(db, record):
    batches = record("a", start="earliest")
    for cast in ["", "::text", "::json", "::jsonb"]:
        sql(f"""SELECT pgjobs_publish(' t ', '{{"a":\n [1]}}'{cast}, key => 'k', type => NULL)""")
    run_subscribers()
    assert [(e.payload, e.type, e.key) for e in batches.events] == [({"a": [1]}, "", "k")] * 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("pgjobs_publish('', '1')", "topic must be"),
        ("pgjobs_publish(NULL, '1')", "topic must be"),
        ("pgjobs_publish('t', NULL)", "payload must be JSON"),
        ("pgjobs_publish('t', '{oops')", "invalid input syntax for type json"),
        ("pgjobs_publish('t', '1, 2')", "invalid input syntax for type json"),
        ("pgjobs_publish('t', repeat('[', 110) || repeat(']', 110))", "nested more than"),
        ("pgjobs_publish('t', repeat('1', 17000000))", "past the limit"),
        ("pgjobs_publish('t', '1', E'a\\nb')", "type must be"),
        ("pgjobs_subscribe('t', 'c', start => 'now')", "start must be"),
        ("pgjobs_subscribe('t', 'c', types => '{}')", "types must"),
        ("pgjobs_subscribe('t', 'c', shards => 0)", "shards must be"),
        ("pgjobs_subscribe('t', 'python')", "declared in Python"),
        ("pgjobs_receive('t', 'python')", "belongs to runworker"),
        ("pgjobs_receive('t', 'c')", "call pgjobs_subscribe first"),
        ("pgjobs_ack('7')", "receipt must be"),
    ],
)
@pytest.mark.django_db
def test_bad_input_gets_a_clear_error(record, call, message):
    record("python")
    run_subscribers()
    with pytest.raises(DataError, match=message):
        sql(f"SELECT {call}")


def test_the_manuals_psql_example_runs(transactional_db):
    manual = (ROOT / "docs/sql.md").read_text(encoding="utf-8")
    example = manual.partition("```sql")[2].partition("```")[0]
    command = [binaries() / "psql", "--no-psqlrc", "--set", "ON_ERROR_STOP=1", database_url()]
    assert '{"order_id": 7}' in subprocess.check_output(command, input=example, text=True)
    assert state("billing").unread == 0


def test_node_enqueues_publishes_and_consumes(burst):
    node = need((NODE / "node_modules/pg").exists() and shutil.which("node"), "Node's pg")
    Topic("replies").publish_many([{"é": 1}, [2], "3"], type="x")
    database = connection.settings_dict
    login = {key.lower(): database[key] for key in ("HOST", "PORT", "USER", "PASSWORD")}
    command = [node, NODE / "client.js", json.dumps({**login, "database": database["NAME"]})]
    assert json.loads(subprocess.check_output(command)) == [[{"é": 1}, [2]], ["3"]]
    burst(**declaring({"receipt": {"start": "earliest", "types": ["created"]}}))
    assert sorted(noted("receipt")) == [1, 2]
