"""Schedules: operators can add, disable and run them. Those declared in code keep the rest as declared."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from django.contrib import admin, messages
from django.contrib.admin.models import LogEntry
from django.contrib.admin.widgets import AdminTextInputWidget
from django.db import transaction
from django.db.models import TextField
from django.utils.crypto import get_random_string
from django.utils.html import format_html

from django_pgjobs.admin.base import BaseAdmin
from django_pgjobs.exceptions import InvalidJob, UnknownJob
from django_pgjobs.templatetags import pgjobs as show

if TYPE_CHECKING:
    from django.db.models import QuerySet
    from django.http import HttpRequest, HttpResponse

    from django_pgjobs.models import Schedule

_DEFINITION = ["name", "job", "kwargs", "cron", "every", "tz", "overlap"]
_RECORD = ["state", "next_run", "last_run", "last_error"]


class ScheduleAdmin(BaseAdmin):
    change_list_template = "django_pgjobs/schedule_list.html"
    list_display = ["name", "job", "timing", "state", "next_run", "last_run", "source"]
    list_filter = ["enabled"]
    search_fields = ["name", "job"]
    ordering = ["name"]
    actions = ["run_now", "enable", "disable"]
    formfield_overrides = {TextField: {"widget": AdminTextInputWidget}}

    def has_run_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "run_job")

    def has_delete_permission(self, request: HttpRequest, obj: Schedule | None = None) -> bool:
        """Workers would only add a declared schedule again."""
        is_wanted = obj is not None and obj.is_declared and not obj.is_abandoned
        return not is_wanted and super().has_delete_permission(request, obj)

    def get_fields(self, request: HttpRequest, obj: Schedule | None = None) -> list[Any]:
        is_fixed = obj is not None and (obj.is_declared or not self.has_change_permission(request))
        fields = ["arguments" if field == "kwargs" and is_fixed else field for field in _DEFINITION]
        return [*fields, "enabled", *(_RECORD if obj else ())]

    def get_readonly_fields(self, request: HttpRequest, obj: Schedule | None = None) -> list[str]:
        return [*_RECORD, "arguments", *(_DEFINITION if obj and obj.is_declared else ())]

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        from django_pgjobs.admin.schedule_form import ScheduleForm

        return super().get_form(request, obj, change, **{"form": ScheduleForm, **kwargs})

    def save_model(self, request: HttpRequest, obj: Schedule, form: Any, change: bool) -> None:
        if change and obj.is_declared:
            obj.save(using=self.alias, update_fields=["enabled"])
        else:
            obj.save(using=self.alias)

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        return super().changelist_view(request, {"click": get_random_string(12), **(extra_context or {})})

    @admin.display(description="arguments")
    def arguments(self, schedule: Schedule) -> str:
        return repr(schedule.kwargs)

    @admin.display(description="when")
    def timing(self, schedule: Schedule) -> str:
        if schedule.every is not None:
            return f"every {show.spell(schedule.every.total_seconds())}"
        return f"{schedule.cron} ({schedule.tz})" if schedule.tz else schedule.cron

    @admin.display(description="status")
    def state(self, schedule: Schedule) -> str:
        if not schedule.enabled:
            return show.badge("disabled")
        return show.badge(
            "abandoned" if schedule.is_abandoned else "failing" if schedule.last_error else "enabled"
        )

    @admin.display(description="next run", ordering="next_run_at")
    def next_run(self, schedule: Schedule) -> str:
        return show.when(schedule.upcoming)

    @admin.display(description="last run", ordering="last_run_at")
    def last_run(self, schedule: Schedule) -> str:
        if schedule.last_job_id is None:
            return show.when(schedule.last_run_at)
        url = self.url("job_change", schedule.last_job_id)
        return format_html('<a href="{}">{}</a>', url, show.when(schedule.last_run_at))

    @admin.display(description="from")
    def source(self, schedule: Schedule) -> str:
        return "code" if schedule.is_declared else "admin"

    @admin.action(description="Run now", permissions=["run"])
    def run_now(self, request: HttpRequest, queryset: QuerySet[Schedule]) -> None:
        from django_pgjobs.jobs.schedules import run_now

        # The log remembers which showing of the list was clicked, so a second click enqueues nothing.
        click = "".join(filter(str.isalnum, request.POST.get("click", "")[:32]))
        mark = f" [{click}]" if click else ""
        with transaction.atomic(self.alias):
            for schedule in queryset.select_for_update(no_key=True).order_by("pk"):
                entries = LogEntry.objects.filter(user_id=request.user.pk, object_id=str(schedule.pk))
                if mark and entries.filter(change_message__endswith=mark).exists():
                    continue
                try:
                    handle = run_now(schedule)
                except (InvalidJob, UnknownJob) as error:
                    messages.error(request, f"{schedule}: {error}")
                    continue
                self.log_change(request, schedule, f"Enqueued job #{handle.id}.{mark}")
                link = self.url("job_change", handle.id)
                messages.success(request, format_html('Enqueued <a href="{}">{}</a>.', link, schedule))

    @admin.action(description="Enable", permissions=["change"])
    def enable(self, request: HttpRequest, queryset: QuerySet[Schedule]) -> None:
        self._switch(request, queryset, True, "Enabled")

    @admin.action(description="Disable", permissions=["change"])
    def disable(self, request: HttpRequest, queryset: QuerySet[Schedule]) -> None:
        self._switch(request, queryset, False, "Disabled")

    def _switch(self, request: HttpRequest, queryset: QuerySet[Schedule], enabled: bool, done: str) -> None:
        changed = [
            s for s in queryset if queryset.filter(pk=s.pk, enabled=not enabled).update(enabled=enabled)
        ]
        self.log(request, [(schedule.pk, schedule.name) for schedule in changed], f"{done}.")
        messages.success(request, f"{done} {len(changed)} schedule{'' if len(changed) == 1 else 's'}.")
