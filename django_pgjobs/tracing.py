"""OpenTelemetry, as middleware. It needs the extra `django-pgjobs[opentelemetry]`."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context as otel_context
from opentelemetry import propagate, trace

from django_pgjobs.exceptions import Cancel, Snooze
from django_pgjobs.jobs import registry
from django_pgjobs.jobs.context import Context
from django_pgjobs.jobs.enqueue import Prepared
from django_pgjobs.jobs.middleware import Middleware

META_KEY = "opentelemetry"


class OpenTelemetryMiddleware(Middleware):
    """Each attempt is a trace of its own, linked to the span that enqueued the job.

    It is not that span's child, since a job can run days after its request has ended.
    """

    def __init__(self) -> None:
        self.tracer = trace.get_tracer("django_pgjobs")

    @contextmanager
    def enqueue(self, prepared: Prepared) -> Iterator[None]:
        headers: dict[str, str] = {}
        propagate.inject(headers)
        if headers:
            prepared.meta[META_KEY] = headers
        yield

    @contextmanager
    def run(self, context: Context) -> Iterator[None]:
        headers = context.meta.get(META_KEY)
        carried = propagate.extract(headers if isinstance(headers, dict) else {})
        origin = trace.get_current_span(carried).get_span_context()
        # The baggage stays, without the span.
        root = trace.set_span_in_context(trace.INVALID_SPAN, carried)
        span = self.tracer.start_span(
            f"process {context.name}",
            context=root,
            kind=trace.SpanKind.CONSUMER,
            links=[trace.Link(origin)] if origin.is_valid else [],
            attributes={
                "messaging.system": "pgjobs",
                "messaging.operation.type": "process",
                "messaging.destination.name": context.queue,
                "messaging.message.id": str(context.id),
                "pgjobs.job.name": context.name,
                "pgjobs.job.attempt": context.attempt,
            },
        )
        token = otel_context.attach(trace.set_span_in_context(span, root))
        try:
            yield
        except (Cancel, Snooze):
            raise
        except BaseException as exception:
            span.set_status(trace.StatusCode.ERROR)
            span.set_attribute("error.type", type(exception).__qualname__)
            # Its text may quote a sensitive argument.
            if not registry.by_name[context.name].policy.sensitive:
                span.record_exception(exception)
            raise
        finally:
            otel_context.detach(token)
            span.end()
