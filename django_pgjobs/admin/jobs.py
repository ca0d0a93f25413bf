"""The four lists of jobs. Their views are imported when first used, to keep start-up quick."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.contrib import admin
from django.core import checks
from django.urls import URLPattern, path

from django_pgjobs.admin.base import ReadOnlyAdmin
from django_pgjobs.templatetags import pgjobs as show

if TYPE_CHECKING:
    from django.db.models import QuerySet
    from django.http import HttpRequest, HttpResponse

    from django_pgjobs.models import DeadJob, Job
    from django_pgjobs.models.jobs import JobRecord


def _action(name: str, description: str) -> Any:
    @admin.action(description=description, permissions=[name])
    def action(model_admin: JobListAdmin, request: HttpRequest, queryset: QuerySet[Any]) -> HttpResponse:
        from django_pgjobs.admin.actions import respond

        return respond(model_admin, request, name, queryset)

    action.__name__ = name
    return action


retry = _action("retry", "Retry")
discard = _action("discard", "Discard")
run_now = _action("run_now", "Run now")
cancel = _action("cancel", "Cancel")
move = _action("move", "Move to another queue")
rerun = _action("rerun", "Run again")


class JobListAdmin(ReadOnlyAdmin):
    change_list_template = "django_pgjobs/job_list.html"
    list_display_links = ["number", "name"]
    list_per_page = 50
    # Any order but that of an index would sort millions of rows.
    sortable_by = ()
    search_fields = ["name"]
    search_help_text = "An id, part of a name, an argument or an error, or order_id=7."
    # Those that the list can be filtered by.
    statuses: tuple[str, ...] = ()

    class Media:
        css = {"all": ["admin/css/widgets.css"]}
        js = ["admin/js/calendar.js", "admin/js/admin/DateTimeShortcuts.js"]

    def has_retry_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "retry_deadjob")

    def has_discard_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "discard_deadjob")

    def has_run_now_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "run_job")

    def has_cancel_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "cancel_job")

    def has_move_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "move_job")

    def has_rerun_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "rerun_archivedjob")

    def own_actions(self, request: HttpRequest) -> dict[str, tuple[str, bool]]:
        """By name, the label of each of the app's actions on this list, and whether the user may use it."""
        return {
            action.__name__: (
                action.short_description,
                getattr(self, f"has_{action.__name__}_permission")(request),
            )
            for action in (retry, run_now, rerun, move, cancel, discard)
            if action in (self.actions or ())
        }

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> Any:
        from django_pgjobs.admin.changelist import JobList

        return JobList

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        from django_pgjobs.admin.actions import refusal

        self.require_view(request)
        refused = refusal(self, request) if request.method == "POST" else None
        return refused or super().changelist_view(request, extra_context)

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        from django_pgjobs.admin.job_page import job_page

        return job_page(self, request, object_id)

    # The job's page has its history.
    history_view = change_view

    @admin.display(description="id")
    def number(self, job: JobRecord) -> str:
        return str(job.pk)

    @admin.display(description="queue")
    def queue_name(self, job: JobRecord) -> str:
        return show.queue_label(job.queue)

    @admin.display(description="status")
    def state(self, job: JobRecord) -> str:
        return show.badge(job.status)

    @admin.display(description="last error")
    def error(self, job: JobRecord) -> str:
        return show.error_line(job.error_type, job.error_message)

    @admin.display(description="enqueued")
    def enqueued(self, job: JobRecord) -> str:
        return show.when(job.created_at)

    @admin.display(description="due")
    def due(self, job: Job) -> str:
        return show.when(job.run_at)

    @admin.display(description="finished")
    def finished(self, job: DeadJob) -> str:
        return show.when(job.finished_at)


class JobAdmin(JobListAdmin):
    list_display = ["number", "name", "queue_name", "state", "priority", "attempts", "enqueued", "due"]
    statuses = ("pending", "waiting", "running", "retrying")
    actions = [run_now, move, cancel]

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        problems = super().check(**kwargs)
        if not apps.is_installed("rangefilter"):
            message = (
                "The admin of django-pgjobs filters by date with the app 'rangefilter', which is missing."
            )
            hint = "Add 'rangefilter' to INSTALLED_APPS."
            problems.append(checks.Warning(message, hint=hint, id="django_pgjobs.W001"))
        return problems


class FailedJobAdmin(JobListAdmin):
    list_display = ["number", "name", "queue_name", "error", "attempts", "due"]
    actions = [run_now, move, cancel]


class DeadJobAdmin(JobListAdmin):
    list_display = ["number", "name", "queue_name", "error", "attempts", "finished"]
    actions = [retry, move, discard]

    def get_own_urls(self) -> list[URLPattern]:
        return [
            path("groups/", self.admin_site.admin_view(self.groups_view), name="django_pgjobs_deadjob_groups")
        ]

    def groups_view(self, request: HttpRequest) -> HttpResponse:
        from django_pgjobs.admin.errors import groups_page

        self.require_view(request)
        return groups_page(self, request)


class ArchivedJobAdmin(JobListAdmin):
    list_display = ["number", "name", "queue_name", "state", "attempts", "took", "finished"]
    statuses = ("succeeded", "cancelled", "expired")
    actions = [rerun]

    @admin.display(description="took")
    def took(self, job: DeadJob) -> str:
        if job.status != "succeeded" or job.started_at is None:
            return "-"
        return show.spell((job.finished_at - job.started_at).total_seconds())
