"""One job's page. Its address under any list leads to the list that holds the job now."""

from contextlib import suppress

from django.contrib import messages
from django.contrib.admin.models import LogEntry
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from django_pgjobs.admin.jobs import JobListAdmin
from django_pgjobs.exceptions import JobNotFound
from django_pgjobs.operations import actions
from django_pgjobs.operations.describe import Description, describe
from django_pgjobs.operations.times import seconds_since
from django_pgjobs.operations.values import readable
from django_pgjobs.operations.words import ARCHIVED, clean_id

# The lists that show a job of each status.
_HOMES = {
    **dict.fromkeys(("pending", "waiting", "running"), ("job",)),
    "retrying": ("job", "failedjob"),
    "dead": ("deadjob",),
    **dict.fromkeys(ARCHIVED, ("archivedjob",)),
}
_LISTS = {home for homes in _HOMES.values() for home in homes}


def job_page(model_admin: JobListAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    viewable = {name for name in _LISTS if model_admin.may(request, f"view_{name}")}
    if request.method == "POST" or not viewable:
        raise PermissionDenied
    seen_at, here = actions.now(model_admin.alias), model_admin.opts.model_name
    try:
        job = describe(clean_id(object_id), model_admin.alias)
    except (JobNotFound, ValueError) as error:
        messages.warning(request, str(error))
        return HttpResponseRedirect(
            model_admin.url(f"{here if here in viewable else min(viewable)}_changelist")
        )

    homes = [home for home in _HOMES[job.status] if home in viewable]
    if not homes:
        if len(messages.get_messages(request)):
            # The user's own action has sent it out of sight.
            return HttpResponseRedirect(model_admin.url(f"{min(viewable)}_changelist"))
        raise PermissionDenied
    if here not in homes:
        return HttpResponseRedirect(model_admin.url(f"{homes[0]}_change", job.id))

    model_admin.require_view(request)
    history = LogEntry.objects.filter(
        content_type__app_label="django_pgjobs", content_type__model__in=_LISTS, object_id=str(job.id)
    )
    return model_admin.render(
        request,
        "job.html",
        title=f"{job.name} #{job.id}",
        original=f"#{job.id}",
        job=job,
        arguments=[(name, readable(value)) for name, value in job.arguments.items()],
        result=readable(job.result),
        meta=job.meta and readable(job.meta),
        progress=_progress(job),
        buttons=[
            (name, label)
            for name, (label, may) in model_admin.own_actions(request).items()
            if may and _applies(name, job)
        ],
        list_url=model_admin.url(f"{here}_changelist"),
        seen_at=seen_at.isoformat(),
        history=history.select_related("user")[:20],
    )


def _applies(action: str, job: Description) -> bool:
    return {
        "run_now": job.status != "running" and job.run_at is not None and seconds_since(job.run_at) < 0,
        "move": job.status != "running",
        "rerun": not job.has_sensitive_arguments,
    }.get(action, True)


def _progress(job: Description) -> dict[str, str] | None:
    if job.progress is None:
        return None
    done, total = job.progress
    with suppress(TypeError, ZeroDivisionError):
        return {"text": f"{done:,} of {total:,}", "share": f"{done / total:.3f}"}
    return {"text": str(done)}
