"""Retention: a ring's partition is emptied once all of it has expired.

That is judged by its rows alone, never by its place in the ring, so the setting may change at any time.
"""

from django_pgjobs.maintenance.service import Service, Turn
from django_pgjobs.store import maintenance as store
from django_pgjobs.store.schema import RING_SLOTS
from django_pgjobs.store.topics import retention as topics

POSITIONS_AT_ONCE = 5000


def service(name: str, ring: store.Ring, retention: float) -> Service:
    # One slot is being filled, and one has a slot's time to be emptied in before the ring comes round.
    slot_seconds = retention / (RING_SLOTS - 2)

    def run(turn: Turn) -> None:
        store.set_slot_seconds(turn.cursor, ring, slot_seconds)
        for partition in store.used_partitions(turn.cursor, ring):
            result = store.empty_partition(turn.cursor, ring, partition, retention)
            if result in {"busy", "emptying"}:
                turn.again_in = 2 if result == "busy" else 0
            if result == "emptying":
                return

    return Service(name, run, every=60 if slot_seconds > 240 else 2, share=0.2)


def prune_positions(turn: Turn) -> None:
    # Under steady traffic there are always a few more, which can wait.
    if topics.prune_positions(turn.cursor, POSITIONS_AT_ONCE) == POSITIONS_AT_ONCE:
        turn.again_in = 0
