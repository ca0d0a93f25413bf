from datetime import timedelta

from django.db import connection
from django.utils import timezone

from django_pgjobs import Topic
from django_pgjobs.maintenance import retention
from django_pgjobs.models import ArchivedJob, DeadJob, Ring, StoredEvent
from django_pgjobs.store.maintenance import ARCHIVE
from tests.app.jobs import fail, noop
from tests.support import connect, until

DAY = 86400


def archive(slot, days_ago):
    finished_at = timezone.now() - timedelta(days=days_ago)
    number = ArchivedJob.objects.count() + 1
    ArchivedJob.objects.create(id=number, slot=slot, name="a", kwargs={}, finished_at=finished_at)


def slots():
    return sorted(ArchivedJob.objects.values_list("slot", flat=True))


def keeping(days):
    return retention.service("archive", ARCHIVE, days * DAY).run


def test_a_worker_empties_both_rings_and_keeps_dead_jobs(start_worker):
    Topic("nobody reads this").publish(1)
    start_worker(settings={"PGJOBS": {"ARCHIVE_RETENTION": 1, "EVENT_RETENTION": 2}})
    fail.enqueue()
    noop.enqueue().wait(30)
    until(lambda: not ArchivedJob.objects.exists() and not StoredEvent.objects.exists())
    assert DeadJob.objects.count() == 1
    assert dict(Ring.objects.values_list()) == {"pgjobs_archive": 1 / 8, "pgjobs_event": 2 / 8}


def test_a_partition_goes_only_when_all_of_it_has_expired_whatever_the_setting_was(take_turn):
    for slot, days_ago in [(0, 40), (1, 40), (1, 2), (2, 8), (3, 6), (4, 0)]:
        archive(slot, days_ago)
    for days, left in [(90, [0, 1, 1, 2, 3, 4]), (7, [1, 1, 3, 4]), (30, [1, 1, 3, 4]), (1, [4])]:
        take_turn(keeping(days))
        assert slots() == left
        assert Ring.objects.get().slot_seconds == days * DAY / 8
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_relation_size('pgjobs_archive_0')")
        assert cursor.fetchone() == (0,)


def test_a_partition_in_use_is_left_for_later(take_turn):
    for slot in range(3):
        archive(slot, 8)
    with connect() as other:
        other.execute("SELECT FROM pgjobs_archive_0")
        other.execute("INSERT INTO pgjobs_archive (id, slot, name, kwargs) VALUES (9, 1, 'new', '{}')")
        assert take_turn(keeping(7)).again_in == 2
        assert slots() == [0, 1]
    take_turn(keeping(7))
    assert slots() == [1, 1]


def test_pruning_positions_goes_on_at_once_only_after_a_full_page(cursor, take_turn, monkeypatch):
    monkeypatch.setattr(retention, "POSITIONS_AT_ONCE", 3)
    cursor.execute("""
        SELECT pgjobs_subscribe('t', 'a');
        INSERT INTO pgjobs_position (subscription_id, shard, sequence, created_at, epoch, since)
        SELECT subscription_id, 0, n, now(), epoch, since FROM pgjobs_position, generate_series(2, 5) n;
        UPDATE pgjobs_position SET created_at = now() - interval '1 day'
    """)
    assert [take_turn(retention.prune_positions).again_in for _ in range(2)] == [0, None]
