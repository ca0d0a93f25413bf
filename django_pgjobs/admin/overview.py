"""The overview, which is the page of the model `Queue`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.forms import Media
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from django_pgjobs.admin.base import BoardAdmin
from django_pgjobs.admin.topics import MOST_UNREAD

if TYPE_CHECKING:
    from django_pgjobs.operations.stats import Stats

MOST_ERRORS = 6
# The list, and the filter on it, behind each count.
_LISTS = {
    "due": ("job", {"due": "now"}),
    "scheduled": ("job", {"due": "later", "status": "pending"}),
    "waiting": ("job", {"status": "waiting"}),
    "running": ("job", {"status": "running"}),
    "retrying": ("failedjob", {}),
    "dead": ("deadjob", {}),
}


class OverviewAdmin(BoardAdmin):
    def board(self, request: HttpRequest, **context: Any) -> HttpResponse:
        from django_pgjobs.admin.charts import charts
        from django_pgjobs.admin.errors import error_rows
        from django_pgjobs.operations import activity, doctor
        from django_pgjobs.operations.stats import stats
        from django_pgjobs.topics.control import subscriptions

        if request.method == "POST":
            return self._pause_or_resume(request)

        state = stats(database=self.alias, exact=False)
        readers = subscriptions(self.alias, most=MOST_UNREAD)
        period = request.GET.get("period", "")
        period = period if period in activity.PERIODS else next(iter(activity.PERIODS))
        errors = [
            row
            for status, codename in (("dead", "view_deadjob"), ("retrying", "view_failedjob"))
            if self.may(request, codename)
            for row in error_rows(self, status, MOST_ERRORS)
        ]
        is_refresh = request.headers.get("X-Requested-With") == "XMLHttpRequest"
        return self.render(
            request,
            "overview_body.html" if is_refresh else "overview.html",
            title="Overview",
            media=self.media + Media(js=["django_pgjobs/refresh.js"]),
            findings=[finding for finding in doctor.examine(state, readers) if finding.level != "note"],
            totals=self._totals(state),
            queues=self._queues(state),
            can_pause=self.may(request, "pause_queue"),
            period=period,
            periods=list(activity.PERIODS),
            charts=charts(activity.history(period, self.alias)),
            errors=sorted(errors, key=lambda row: -row["jobs"])[:MOST_ERRORS],
            workers=state.workers if self.may(request, "view_worker") else [],
            subscriptions=readers if self.may(request, "view_subscription") else [],
            most_unread=MOST_UNREAD,
            **context,
        )

    def change_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        """Where the admin's log links a queue to."""
        return HttpResponseRedirect(self.url("queue_changelist"))

    def _cell(self, state: str, jobs: int, estimated: bool, **filters: str) -> dict[str, Any]:
        model, query = _LISTS[state]
        url = self.url(f"{model}_changelist", **filters, **query)
        return {
            "state": state,
            "jobs": jobs,
            "text": f"≈ {round(jobs, -2):,}" if estimated else f"{jobs:,}",
            "url": url,
        }

    def _totals(self, state: Stats) -> list[dict[str, Any]]:
        estimated = {name for queue in state.queues.values() for name in queue.estimated}
        return [self._cell(name, jobs, name in estimated) for name, jobs in state.totals.items()]

    def _queues(self, state: Stats) -> list[tuple[Any, list[dict[str, Any]]]]:
        from django_pgjobs.operations.words import queue_label

        return [
            (q, [self._cell(s, getattr(q, s), s in q.estimated, queue=queue_label(q.name)) for s in _LISTS])
            for q in state.queues.values()
        ]

    def _pause_or_resume(self, request: HttpRequest) -> HttpResponse:
        from django_pgjobs.jobs.control import pause, resume

        if not self.may(request, "pause_queue"):
            raise PermissionDenied
        verb, change = ("pause", pause) if "pause" in request.POST else ("resume", resume)
        queue = request.POST.get(verb, "")
        try:
            if change(queue, database=self.alias):
                self.log(request, [(queue, f"{verb.capitalize()}d {queue}")], f"{verb.capitalize()}d.")
            messages.success(request, f"The queue {queue!r} is {verb}d.")
        except ValueError as error:
            messages.error(request, str(error))
        return HttpResponseRedirect(request.get_full_path())
