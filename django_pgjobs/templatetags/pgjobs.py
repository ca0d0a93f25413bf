"""How the admin writes values, in its templates and in the columns of its lists.

Every project's template engine imports this, so it imports the rest only when it is used.
"""

import datetime as dt
from typing import Any

from django import template
from django.utils.html import format_html
from django.utils.text import Truncator

register = template.Library()


@register.filter
def number(value: float) -> str:
    return f"{value:,.0f}"


@register.filter
def spell(seconds: float | None) -> str:
    from django_pgjobs.operations import times

    return "-" if seconds is None else times.spell(seconds)


@register.filter
def exactly(moment: dt.datetime) -> str:
    from django_pgjobs.operations import times

    return times.exactly(moment)


@register.filter
def when(moment: dt.datetime | None) -> str:
    from django_pgjobs.operations import times

    if moment is None:
        return "-"
    markup = '<time datetime="{}" title="{}">{}</time>'
    return format_html(markup, moment.isoformat(), exactly(moment), times.relative(moment))


@register.filter
def queue_label(queue: str) -> str:
    from django_pgjobs.operations import words

    return words.queue_label(queue)


@register.filter
def badge(status: str) -> str:
    return format_html('<span class="pgjobs-badge pgjobs-{0}">{0}</span>', status)


@register.filter
def error_line(error_type: str | None, message: str | None) -> str:
    if error_type is None:
        return "-"
    markup = '<span class="pgjobs-error-line"><b title="{}">{}</b> {}</span>'
    return format_html(markup, error_type, error_type.rpartition(".")[2], Truncator(message or "").chars(160))


@register.filter
def served(worker: Any) -> str:
    from django_pgjobs.operations import stats

    return stats.served(worker)
