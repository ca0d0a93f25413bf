"""A list's query string as a `Selection`, and the sidebar that writes such query strings."""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from django import forms
from django.contrib.admin.views.main import ERROR_FLAG, IGNORED_PARAMS, PAGE_VAR, SEARCH_VAR, ChangeList
from django.contrib.admin.widgets import AdminDateWidget
from django.http import HttpRequest, QueryDict
from rangefilter.filters import DateRangeFilter

from django_pgjobs.models.jobs import Job, JobRecord
from django_pgjobs.operations import times
from django_pgjobs.operations.selection import Selection, date_field
from django_pgjobs.operations.words import clean_status, clean_text

# Where the page starts. It is no part of the selection.
AFTER_VAR = "after"


def selection_from(query: QueryDict, model: type[JobRecord]) -> Selection:
    """Raises `ValueError` for any part that it does not understand."""
    given = {key: query.getlist(key) for key in query}

    def texts(key: str) -> tuple[str, ...]:
        return tuple(clean_text(value, f"The filter {key!r}") for value in given.pop(key, ()))

    def box(key: str) -> str:
        """What was typed into a form, where to leave it blank is to ask for nothing."""
        values = [value for value in given.pop(key, ()) if value.strip()]
        if len(values) > 1:
            raise ValueError(f"{key!r} is given more than once.")
        return clean_text(values[0], "A search or a date") if values else ""

    def bound(end: str) -> dt.datetime | None:
        text = box(f"{date_field(model)}__range__{end}")
        return times.moment(text, end_of_day=end == "lte") if text else None

    selection = Selection(
        statuses=tuple(map(clean_status, texts("status"))),
        due=texts("due") if issubclass(model, Job) else (),
        queues=texts("queue"),
        names=texts("name"),
        error_types=texts("error_type"),
        search=box(SEARCH_VAR),
        since=bound("gte"),
        before=bound("lte"),
    )
    if unknown := given.keys() - {*IGNORED_PARAMS, AFTER_VAR, ERROR_FLAG, PAGE_VAR}:
        raise ValueError(f"This list has no filter {min(unknown)!r:.60}.")
    return selection


@dataclass
class Choices:
    """One filter of the sidebar. It takes its values from the caller, and so never scans a table."""

    title: str
    parameter: str
    values: Sequence[str]
    template = "admin/filter.html"

    def choices(self, changelist: ChangeList) -> Iterator[dict[str, Any]]:
        chosen = changelist.filter_params.get(self.parameter, [])
        for value in (None, *dict.fromkeys([*self.values, *chosen])):
            yield {
                "selected": value in chosen if value else not chosen,
                "query_string": changelist.get_query_string({self.parameter: value}),
                "display": "All" if value is None else value,
            }


class DateRange(DateRangeFilter):  # type: ignore[misc]
    """Takes times and durations as well as dates. Its template is a plain form, which any policy allows."""

    template = "django_pgjobs/date_filter.html"

    def get_form(self, request: HttpRequest) -> forms.Form:
        form = forms.Form(initial=request.GET.dict())
        for name, label in zip(self.expected_parameters(), ("From", "To"), strict=True):
            widget = AdminDateWidget({"placeholder": "Date, or 2h"})
            form.fields[name] = forms.CharField(label=label, required=False, widget=widget)
        return form

    def choices(self, changelist: ChangeList) -> Iterator[dict[str, Any]]:
        own = self.expected_parameters()
        others = changelist.filter_params.items()
        yield {
            "kept": [(key, value) for key, values in others if key not in own for value in values],
            "query_string": changelist.get_query_string(remove=own),
        }
