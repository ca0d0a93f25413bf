import pytest

from django_pgjobs import Topic
from django_pgjobs.jobs import registry
from django_pgjobs.topics import subscribers


@pytest.fixture(autouse=True)
def own_declarations(monkeypatch):
    """Subscriptions that a test declares end with it."""
    registry.discover()
    monkeypatch.setattr(subscribers, "_declared", {})
    subscribers._forget()
    yield
    for subscriber in subscribers._declared.values():
        registry.by_name.pop(subscriber.job.name)
    monkeypatch.undo()
    subscribers._forget()


class Batches(list):
    @property
    def events(self):
        return [event for batch in self for event in batch]

    @property
    def payloads(self):
        return [event.payload for event in self.events]


@pytest.fixture
def record():
    """Subscribes to the topic "t" in this process, and returns the batches that it will get."""

    def subscribe(name, **options):
        batches = Batches()
        Topic("t").subscribe(name, **options)(lambda events: batches.append(events))
        return batches

    return subscribe
