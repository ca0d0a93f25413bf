"""The list of workers, and what each is running."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.db import connections
from django.utils.html import format_html_join

from django_pgjobs.admin.base import ReadOnlyAdmin
from django_pgjobs.templatetags import pgjobs as show

if TYPE_CHECKING:
    from django.db.models import QuerySet
    from django.http import HttpRequest

    from django_pgjobs.models import Worker

MOST_JOBS = 100
_COLUMNS = ("state", "serves", "processes", "threads", "running", "started", "heartbeat")


class WorkerAdmin(ReadOnlyAdmin):
    list_display = ("__str__", *_COLUMNS)
    fields = readonly_fields = (*_COLUMNS, "max_connections", "jobs")
    ordering = ["hostname", "pid"]
    search_fields = ["hostname"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        from django_pgjobs.store.reports.workers import annotations

        return super().get_queryset(request).annotate(**annotations())

    @admin.display(description="status")
    def state(self, worker: Any) -> str:
        return show.badge("alive" if worker.alive else "silent")

    @admin.display(description="queues")
    def serves(self, worker: Worker) -> str:
        return show.served(worker)

    @admin.display(description="running")
    def running(self, worker: Any) -> int:
        return int(worker.held)

    @admin.display(description="started", ordering="started_at")
    def started(self, worker: Worker) -> str:
        return show.when(worker.started_at)

    @admin.display(description="last heartbeat", ordering="heartbeat_at")
    def heartbeat(self, worker: Worker) -> str:
        return show.when(worker.heartbeat_at)

    @admin.display(description="jobs")
    def jobs(self, worker: Worker) -> str:
        from django_pgjobs.store.reports.workers import jobs_of

        with connections[self.alias].cursor() as cursor:
            held = jobs_of(cursor, worker.pk, MOST_JOBS)
        rows = ((self.url("job_change", pk), name, pk, show.when(started)) for pk, name, started in held)
        return format_html_join("", '<div><a href="{}">{} #{}</a>, started {}</div>', rows) or "-"
