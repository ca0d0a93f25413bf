"""A list that costs the same however large its table is: no full count, no offset, and a time limit."""

import datetime as dt
from contextlib import suppress
from typing import Any

from django.contrib.admin.views.main import ChangeList
from django.db import connections
from django.db.models import Q, QuerySet
from django.http import HttpRequest

from django_pgjobs.admin.filters import AFTER_VAR, Choices, DateRange, selection_from
from django_pgjobs.admin.jobs import JobListAdmin
from django_pgjobs.models import ArchivedJob, Job
from django_pgjobs.operations import actions
from django_pgjobs.operations.selection import DUE, Selection, date_field, searched_id
from django_pgjobs.operations.words import clean_id, names_in_use
from django_pgjobs.store import lookup
from django_pgjobs.store.reports import TooSlow, reading

PAGE_SECONDS = 1.5
COUNT_SECONDS = 0.08
MOST_COUNTED = 10_000

_LARGE_COLUMNS = {"kwargs", "meta", "options", "rules", "progress", "errors", "result"}


class JobList(ChangeList):
    model: Any
    model_admin: JobListAdmin
    selection = Selection()
    # Why the list is empty, if the reason is not that nothing matches.
    problem = ""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.title = str(self.opts.verbose_name_plural).capitalize()

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> QuerySet[Any]:
        self.params.pop(AFTER_VAR, None)
        self.filter_params.pop(AFTER_VAR, None)
        try:
            self.selection = selection_from(request.GET, self.model)
        except ValueError as error:
            self.problem = str(error)
            return self.root_queryset.none()
        return self.selection.narrow(self.root_queryset)

    def get_results(self, request: HttpRequest) -> None:
        self.result_list: list[Any] = []
        self.result_count, self.count_is_exact, self.older = 0, True, ""
        self.show_full_result_count = False
        self.can_show_all = self.multi_page = False
        self.is_first_page = AFTER_VAR not in request.GET
        if request.method != "POST":
            self.seen_at = actions.now(self.model_admin.alias).isoformat()
            self._fill_sidebar(request)
            self.named_job = self._named_job()
            try:
                self._read_page(request.GET.get(AFTER_VAR))
            except ValueError:
                self.problem = "There is no such page."
            except TooSlow:
                self.problem = (
                    "There are too many jobs to look through. "
                    "Narrow the search with a range of dates, a queue or a name."
                )
        self.show_admin_actions = bool(self.result_list)
        # If they differed, the search box would print the count as if it were exact.
        self.full_result_count = self.result_count

    def _fill_sidebar(self, request: HttpRequest) -> None:
        queues, names = names_in_use(self.model_admin.alias)
        field = self.opts.get_field(date_field(self.model))
        choices = [
            Choices("exception", "error_type", []),
            Choices("status", "status", self.model_admin.statuses),
            Choices("due time", "due", list(DUE) if issubclass(self.model, Job) else ()),
            Choices("queue", "queue", queues),
            Choices("name", "name", names),
        ]
        self.filter_specs: list[Any] = [
            DateRange(field, request, {}, self.model, self.model_admin, field.name),
            *(spec for spec in choices if spec.values or spec.parameter in self.params),
        ]
        self.has_filters, self.has_active_filters = True, bool(self.params)
        self.clear_all_filters_qs = "?"

    def _named_job(self) -> dict[str, str] | None:
        """The job whose id was searched for, which may be in another list."""
        if (job_id := searched_id(self.selection.search)) is None:
            return None
        with connections[self.queryset.db].cursor() as cursor:
            state = lookup.job_state(cursor, job_id)
        url = self.model_admin.url(f"{self.opts.model_name}_change", job_id)
        return {"id": str(job_id), "status": state.status, "url": url} if state else None

    def _read_page(self, after: str | None) -> None:
        by_id, size = issubclass(self.model, Job), self.list_per_page
        columns = [field.name for field in self.opts.concrete_fields if field.name not in _LARGE_COLUMNS]
        page = self.queryset.only(*columns).order_by(*(["-id"] if by_id else ["-finished_at", "-id"]))
        if after is not None:
            moment, _, last = after.rpartition("_")
            earlier = Q(id__lt=clean_id(last))
            if not by_id:
                finished = dt.datetime.fromisoformat(moment)
                earlier = Q(finished_at__lte=finished) & (Q(finished_at__lt=finished) | earlier)
            page = page.filter(earlier)

        # The archive's index holds every column that the sidebar filters by, and is small.
        connection, by_index = connections[page.db], self.model is ArchivedJob
        with reading(connection, PAGE_SECONDS, by_index=by_index):
            found = list(page[: size + 1])
        self.result_list, self.result_count = found[:size], len(found)
        if len(found) > size:
            last_job = found[size - 1]
            place = f"{last_job.id}" if by_id else f"{last_job.finished_at.isoformat()}_{last_job.id}"
            self.older = self.get_query_string({AFTER_VAR: place})
        if self.older or after is not None:
            self.count_is_exact = False
            with suppress(TooSlow), reading(connection, COUNT_SECONDS):
                self.result_count = self.queryset.order_by()[:MOST_COUNTED].count()
                self.count_is_exact = self.result_count < MOST_COUNTED

    @property
    def count_text(self) -> str:
        noun = self.opts.verbose_name if self.result_count == 1 else self.opts.verbose_name_plural
        return f"{self.result_count:,}{'' if self.count_is_exact else '+'} {noun}"
