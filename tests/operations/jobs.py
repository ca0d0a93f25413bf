from pathlib import Path

from django_pgjobs import Concurrency, Topic, job
from tests.app.jobs import pass_gate

parcels = Topic("admin-parcels")


@job(sensitive=["card"], max_attempts=1)
def charge(order_id, card):
    if order_id < 0:
        raise ValueError(f"declined {card}")


@job(max_attempts=1)
def needs_file(path):
    return Path(path).read_text()


@job(rules=[Concurrency(1, key="{tenant}")], takes_context=True)
def export(context, tenant, gate):
    context.progress(3, 4)
    pass_gate(gate)
