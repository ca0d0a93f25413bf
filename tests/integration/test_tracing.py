import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from django_pgjobs import Snooze, enqueue_many, job
from django_pgjobs.models import Job
from django_pgjobs.testing import drain
from tests.app.jobs import fail, noop

pytestmark = pytest.mark.django_db
provider = TracerProvider()
tracer = provider.get_tracer("tests")
exporter = InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(exporter))


@pytest.fixture(autouse=True)
def _traced(settings, monkeypatch):
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    settings.PGJOBS = {"MIDDLEWARE": ["django_pgjobs.tracing.OpenTelemetryMiddleware"]}
    exporter.clear()


@job(queue="mail")
def traced():
    with tracer.start_as_current_span("inner"):
        return baggage.get_baggage("plan")


@job(queue="mail")
async def async_traced():
    return traced()


@job(sensitive=["token"])
def leak(token):
    raise ValueError(token)


@job
def snooze():
    raise Snooze(60)


@pytest.mark.parametrize("function", [traced, async_traced])
def test_a_jobs_span_links_to_the_request(function):
    token = context.attach(baggage.set_baggage("plan", "pro"))
    with tracer.start_as_current_span("request"):
        handle = function.enqueue()
    context.detach(token)
    drain()

    request, inner, span = exporter.get_finished_spans()
    (link,) = span.links
    assert (link.context.trace_id, link.context.span_id) == (
        request.context.trace_id,
        request.context.span_id,
    )
    assert (span.name, span.kind, span.parent) == (f"process {function.name}", trace.SpanKind.CONSUMER, None)
    assert span.attributes["messaging.message.id"] == str(handle.id)
    assert span.attributes["messaging.destination.name"] == "mail"
    assert inner.parent == span.context
    assert handle.result == "pro"


def test_outside_a_trace_nothing_is_stored_or_linked():
    enqueue_many([noop.prepare(), noop.using(meta={"opentelemetry": 3}).prepare()])
    assert Job.objects.earliest("id").meta is None
    drain()
    assert [span.links for span in exporter.get_finished_spans()] == [(), ()]


def test_failures_mark_the_span_without_leaking():
    enqueue_many([fail.prepare(), leak.prepare("hunter" + "2"), snooze.prepare()])
    drain(raise_errors=False)
    failed, secret, snoozed = exporter.get_finished_spans()
    assert [span.status.is_ok for span in (failed, secret, snoozed)] == [False, False, True]
    assert failed.events[0].attributes["exception.message"] == "boom"
    assert "hunter2" not in secret.to_json()
