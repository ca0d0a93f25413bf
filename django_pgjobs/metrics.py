"""Prometheus metrics. All are read from the database, so any one process reports for every worker."""

from collections.abc import Iterable, Iterator, Sequence

from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from django_pgjobs.operations.stats import STATES, stats
from django_pgjobs.operations.words import queue_label
from django_pgjobs.store.databases import connection_for
from django_pgjobs.store.reports import reading, tallies
from django_pgjobs.topics.control import subscriptions

try:
    from prometheus_client import CollectorRegistry, Metric
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
    from prometheus_client.exposition import choose_encoder
    from prometheus_client.registry import Collector
except ModuleNotFoundError as error:
    raise ImproperlyConfigured(
        "Metrics need prometheus-client: pip install 'django-pgjobs[prometheus]'."
    ) from error


def _gauge(name: str, meaning: str, labels: str, samples: Iterable[tuple[Sequence[str], float]]) -> Metric:
    family = GaugeMetricFamily(f"pgjobs_{name}", meaning, labels=labels.split())
    for values, number in samples:
        family.add_metric(values, number)
    return family


class JobsCollector(Collector):
    """For a registry that the project already exposes."""

    def __init__(self, database: str | None = None) -> None:
        self.database = database

    def describe(self) -> list[Metric]:
        """Without this, registering would query the database."""
        return []

    def collect(self) -> list[Metric]:
        return [*self._queues(), *self._attempts(), *self._subscriptions()]

    def _queues(self) -> Iterator[Metric]:
        state = stats(database=self.database, exact=False)
        queues = [([queue_label(name)], queue) for name, queue in state.queues.items()]
        counts = (([*name, s], getattr(queue, s)) for name, queue in queues for s in STATES)
        yield _gauge("jobs", "Jobs in each state.", "queue state", counts)
        ages = ((name, queue.oldest_due_seconds or 0) for name, queue in queues)
        yield _gauge("oldest_due_seconds", "How long the oldest due job has waited.", "queue", ages)
        yield _gauge("queue_paused", "1 while paused.", "queue", ((n, int(q.paused)) for n, q in queues))
        yield _gauge(
            "queue_workers", "Live workers that serve it.", "queue", ((n, q.workers) for n, q in queues)
        )
        alive = sum(worker.alive for worker in state.workers)
        crew = [(["alive"], alive), (["silent"], len(state.workers) - alive)]
        yield _gauge("workers", "Workers, by whether their heartbeat is current.", "state", crew)

    def _attempts(self) -> Iterator[Metric]:
        labels = ["queue", "name", "outcome"]
        attempts = CounterMetricFamily("pgjobs_attempts", "Attempts, by what they led to.", labels=labels)
        runs = SummaryMetricFamily("pgjobs_run_seconds", "How long attempts ran.", labels=labels)
        waits = SummaryMetricFamily("pgjobs_wait_seconds", "From due to claimed.", labels=["queue"])
        with reading(connection_for(self.database)) as cursor:
            totals = tallies.totals(cursor)
        for queue, name, outcome, count, seconds in totals:
            if outcome == "claimed":
                waits.add_metric([queue_label(queue)], count, seconds)
            else:
                attempts.add_metric([queue_label(queue), name, outcome], count)
                runs.add_metric([queue_label(queue), name, outcome], count, seconds)
        yield from (attempts, runs, waits)

    def _subscriptions(self) -> Iterator[Metric]:
        labels = "topic subscription"
        readers = [([reader.topic, reader.name], reader) for reader in subscriptions(self.database)]
        yield _gauge(
            "subscription_unread", "Events not yet read.", labels, ((n, r.unread) for n, r in readers)
        )
        lags = ((name, reader.lag_seconds) for name, reader in readers)
        yield _gauge("subscription_lag_seconds", "The age of the oldest unread event.", labels, lags)
        failing = ((name, int(bool(reader.error))) for name, reader in readers)
        yield _gauge("subscription_failing", "1 while its current batch fails.", labels, failing)


def exposition(database: str | None = None, accept: str = "") -> tuple[bytes, str]:
    """The metrics, and their content type."""
    registry = CollectorRegistry()
    registry.register(JobsCollector(database))
    encode, content_type = choose_encoder(accept)
    return encode(registry), content_type


@require_safe
@never_cache
def metrics_view(request: HttpRequest, database: str | None = None) -> HttpResponse:
    """It checks no credentials: wrap it, or keep its address private."""
    body, content_type = exposition(database, request.headers.get("Accept", ""))
    return HttpResponse(body, content_type=content_type)
