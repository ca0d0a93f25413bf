"""Failed jobs grouped by name and exception."""

from typing import Any

from django.http import HttpRequest, HttpResponse

from django_pgjobs.admin.base import BaseAdmin
from django_pgjobs.operations import actions, activity

MOST_GROUPS = 200


def error_rows(model_admin: BaseAdmin, status: str, most: int) -> list[dict[str, Any]]:
    """Each group with the address of the list that holds just its jobs."""
    page = "deadjob_changelist" if status == "dead" else "failedjob_changelist"
    rows = []
    for group in activity.common_errors(status, most, model_admin.alias):
        url = group.error_type and model_admin.url(page, name=group.name, error_type=group.error_type)
        rows.append(group._asdict() | {"status": status, "url": url})
    return rows


def groups_page(model_admin: BaseAdmin, request: HttpRequest) -> HttpResponse:
    return model_admin.render(
        request,
        "dead_groups.html",
        title="Dead jobs by name and exception",
        original="By name and exception",
        seen_at=actions.now(model_admin.alias).isoformat(),
        errors=error_rows(model_admin, "dead", MOST_GROUPS),
        most=MOST_GROUPS,
        can_retry=model_admin.may(request, "retry_deadjob"),
    )
