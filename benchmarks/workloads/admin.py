"""The admin over 1 million queued, 200,000 dead and 10 million archived jobs.

Targets: every page under 300 ms; a search answered, or refused with advice, in 2 s; and all dead jobs
retried in under 10 s, in bounded memory, while workers run. Each page's figure is the median of three
requests, rendering included. The time of every page goes to standard error.
"""

import resource
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client

from benchmarks.harness import Case, Figures, Trial, check, scalar
from django_pgjobs import job

ROOT = "/admin/django_pgjobs"

# Twenty names in four queues. No two archived jobs finished together, which is the worst case for its index.
NAME = "'benchmarks.workloads.admin.idle_' || n % 20"
QUEUE = "(ARRAY['default', 'mail', 'exports', 'billing'])[1 + n % 4]"
ARGUMENTS = """('{"n": ' || n || ', "email": "user' || n || '@example.com"}')::json"""
ERROR = (
    "'builtins.' || (ARRAY['OSError', 'KeyError', 'TimeoutError'])[1 + n % 3], 'No answer for order ' || n"
)
TRACEBACK = (
    "jsonb_build_array(jsonb_build_object('type', 'E', 'message', '', 'traceback', repeat(md5(n::text), 30)))"
)


def idle(n: int, email: str) -> None:
    pass


for number in range(20):
    job(idle, name=f"benchmarks.workloads.admin.idle_{number}")


def execute(sql: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(sql)
    connection.close()


def fill(queued: int, dead: int, archived: int) -> None:
    share = archived // 8
    statements = [
        f"""INSERT INTO pgjobs_archive_{slot}
                (id, slot, status, name, queue, kwargs, attempts, started_at, finished_at)
            SELECT n, {slot}, 'succeeded', {NAME}, {QUEUE}, {ARGUMENTS}, 1, at, at
            FROM generate_series({slot * share + 1}, {(slot + 1) * share}) n,
                LATERAL (SELECT now() - ({archived} - n) * interval '6 days' / {archived} AS at) moment"""
        for slot in range(8)
    ]
    statements += [
        f"""INSERT INTO pgjobs_dead (id, status, name, queue, kwargs, attempts, error_type, error_message,
                errors, finished_at)
            SELECT {archived} + n, 'dead', {NAME}, {QUEUE}, {ARGUMENTS}, 3, {ERROR}, {TRACEBACK},
                now() - ({dead} - n) * interval '1 second'
            FROM generate_series(1, {dead}) n""",
        f"""SELECT setval(pg_get_serial_sequence('pgjobs_job', 'id'), {archived + dead});
            INSERT INTO pgjobs_job (name, queue, kwargs, attempts, status, error_type, error_message)
            SELECT {NAME}, {QUEUE}, {ARGUMENTS}, 1, 'retrying', {ERROR}
            FROM generate_series(1, {queued // 50}) n;
            INSERT INTO pgjobs_job (name, queue, kwargs)
            SELECT {NAME}, {QUEUE}, {ARGUMENTS} FROM generate_series(1, {queued - queued // 50}) n""",
        f"""INSERT INTO pgjobs_tally (at, queue, name, outcome, count, seconds)
            SELECT now() - step * interval '1 minute', {QUEUE}, {NAME}, outcome, 100, 1
            FROM generate_series(1, 20) n, generate_series(1, 200) step,
                unnest(ARRAY['succeeded', 'retrying', 'dead']) outcome""",
    ]
    # Autovacuum would long since have been through tables of this age.
    tables = ["pgjobs_job", "pgjobs_dead", *(f"pgjobs_archive_{slot}" for slot in range(8))]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(execute, reversed(statements)))
        list(pool.map(execute, (f"VACUUM {table}" for table in tables)))


def milliseconds(client: Client, page: str, repeat: int = 3) -> float:
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        response = client.get(f"{ROOT}/{page}")
        times.append((time.perf_counter() - start) * 1000)
        check(response.status_code == 200, f"{page} answered {response.status_code}.")
    refused = b"Narrow the search" in response.content
    check(not refused or any(part in page for part in ("q=", "=none", "=expired")), f"{page} timed out.")
    print(f"{statistics.median(times):6.0f} ms  {page}{' (says to narrow it)' * refused}", file=sys.stderr)
    return statistics.median(times)


def pages(client: Client) -> Figures:
    def slowest(addresses: list[str], repeat: int = 3) -> float:
        return max(milliseconds(client, address, repeat) for address in addresses)

    tables = {"job": "pgjobs_job", "deadjob": "pgjobs_dead", "archivedjob": "pgjobs_archive"}
    lists = [*tables, "failedjob"]
    filters = ["queue=mail", "name=benchmarks.workloads.admin.idle_7"]
    filtered = [f"{model}/?{query}" for model in lists for query in filters]
    filtered += [f"job/?status={status}" for status in ("pending", "running", "waiting", "retrying")]
    filtered += [f"{model}/?finished_at__range__lte=1d" for model in ("deadjob", "archivedjob")]
    # To find nothing is the most work.
    fruitless = [f"{model}/?{query}" for model in lists for query in ("queue=none", "name=none")]
    middle = {m: scalar(f"SELECT (min(id) + max(id)) / 2 FROM {table}") for m, table in tables.items()}
    return {
        "overview, ms (target 300)": slowest(["queue/", "queue/?period=week"]),
        "slowest list, ms (target 300)": slowest(
            [*(f"{model}/" for model in lists), "deadjob/groups/", "worker/", *filtered]
        ),
        "filter that matches nothing, ms (target 300)": slowest([*fruitless, "archivedjob/?status=expired"]),
        "job's page, ms (target 300)": slowest([f"{model}/{pk}/change/" for model, pk in middle.items()]),
        "slowest search, ms (target 2,000)": slowest(
            [f"{model}/?q={text}" for model in tables for text in ("nowhere", "n%3D77", "77")], repeat=1
        ),
    }


def retry_all(trial: Trial, client: Client) -> Figures:
    with trial.workers():
        newest = scalar("SELECT max(id) FROM pgjobs_archive")
        trial.wait_until(lambda: scalar("SELECT max(id) FROM pgjobs_archive") > newest, "workers to start")
        before = psutil.Process().memory_info().rss / 2**20
        Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
        start = time.perf_counter()
        form = {"action": "retry", "_selected_action": 0, "select_across": 1, "post": "yes"}
        client.post(f"{ROOT}/deadjob/", form)
        seconds = time.perf_counter() - start
        growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 - before
        check(not scalar("SELECT count(*) FROM pgjobs_dead"), "Some jobs are still dead.")
    return {"retry all, s (target 10)": seconds, "its memory, MB": growth}


def measure(trial: Trial) -> Figures:
    fill(trial.size(1_000_000), trial.size(200_000), trial.size(10_000_000))
    trial.settle()
    client = Client()
    client.force_login(User.objects.create_superuser("operator"))
    return pages(client) | retry_all(trial, client)


CASES = {"pgjobs": Case(measure)}
