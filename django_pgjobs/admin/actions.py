"""Confirming, performing and logging an action: on one job, those ticked, or all that match the filter."""

import datetime as dt
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.contrib import messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import PermissionDenied
from django.db import connections
from django.db.models import QuerySet
from django.forms import BooleanField
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from django_pgjobs.admin.filters import selection_from
from django_pgjobs.admin.jobs import JobListAdmin
from django_pgjobs.operations import actions
from django_pgjobs.operations.actions import Action
from django_pgjobs.operations.words import UNROUTED_LABEL, clean_id, jobs_phrase, names_in_use, real_queue
from django_pgjobs.store.reports import TooSlow, reading

COUNT_SECONDS = 20

_ACTIONS = {
    "retry": actions.RETRY,
    "run_now": actions.RUN_NOW,
    "cancel": actions.CANCEL,
    "discard": actions.DISCARD,
    "rerun": actions.RERUN,
    # Only to count with, until a queue is chosen.
    "move": actions.move_to(UNROUTED_LABEL),
}
# The question that confirms each, what it will do, and which jobs it leaves alone.
_WORDS = {
    "retry": ("Retry {}?", "Each gets a fresh set of attempts.", "are no longer dead, or have died again"),
    "run_now": ("Run {} now?", "Their rules still apply.", "are due or have started"),
    "cancel": (
        "Cancel {}?",
        "Running jobs are asked to stop, and jobs that depend on these are cancelled too.",
        "have ended or have been asked to stop",
    ),
    "discard": (
        "Discard {}?",
        "They go to the archive as cancelled, and jobs that depend on them are cancelled too.",
        "are no longer dead, or have died again",
    ),
    "rerun": (
        "Run {} again?",
        "Each is enqueued as a new job with the same arguments, so whatever it did will be done again.",
        "were just run again, had sensitive arguments, or have arguments that the code no longer takes",
    ),
    "move": ("Move {}?", "Running jobs stay where they are.", "are running, have ended or are in that queue"),
}
# These only make a job run sooner, so they ask only when they reach past the page.
_HARMLESS = {"retry", "run_now"}


def refusal(model_admin: JobListAdmin, request: HttpRequest) -> HttpResponse | None:
    """Checks a POST to a list before the admin acts on it."""
    permitted = {name: may for name, (_, may) in model_admin.own_actions(request).items()}
    if not all(permitted.get(name, True) for name in request.POST.getlist("action")):
        raise PermissionDenied
    try:
        selection_from(request.GET, model_admin.model)
        _seen_at(model_admin, request)
        if any(str(clean_id(text)) != text for text in request.POST.getlist(ACTION_CHECKBOX_NAME)):
            raise ValueError("A job's id is a whole number.")
    except ValueError as error:
        messages.error(request, f"Nothing was changed. {error}")
        return HttpResponseRedirect(request.get_full_path())
    return None


def _seen_at(model_admin: JobListAdmin, request: HttpRequest) -> dt.datetime:
    """When the page that holds the form was made."""
    given = request.POST.get("seen_at")
    return actions.now(model_admin.alias) if given is None else dt.datetime.fromisoformat(given)


def respond(model_admin: JobListAdmin, request: HttpRequest, name: str, jobs: QuerySet[Any]) -> HttpResponse:
    across = BooleanField(required=False).clean(request.POST.get("select_across"))
    ticked = request.POST.getlist(ACTION_CHECKBOX_NAME)
    seen_at, action = _seen_at(model_admin, request), _ACTIONS[name]
    back = model_admin.url("job_change", ticked[0]) if "from_job" in request.POST else request.get_full_path()

    destination = ""
    is_confirmed = request.POST.get("post") == "yes" or (name in _HARMLESS and not across)
    if is_confirmed and name == "move":
        try:
            queue = real_queue(request.POST.get("queue", ""), jobs.db)
            action, destination = actions.move_to(queue), f" to {queue!r}"
        except ValueError as error:
            messages.error(request, str(error))
            is_confirmed = False
    if not is_confirmed:
        return _confirmation(
            model_admin, request, name, actions.targets(action, jobs, seen_at), seen_at, back
        )

    batches = actions.perform(action, jobs, seen_at)
    changed = sum(_logged(model_admin, request, action, destination, batches, across))
    if changed:
        messages.success(request, f"{action.done} {jobs_phrase(changed)}.")
    if not changed or (not across and changed < len(ticked)):
        which = "The other jobs" if changed else "Nothing was changed. The jobs"
        messages.warning(request, f"{which} {_WORDS[name][2]}.")
    return HttpResponseRedirect(back)


def _logged(
    model_admin: JobListAdmin,
    request: HttpRequest,
    action: Action,
    destination: str,
    batches: Iterator[list[int]],
    across: bool,
) -> Iterator[int]:
    """Logs each ticked job, or keeps one entry up to date, so that an interrupted action is logged too."""
    done = action.done + destination
    total, summary = 0, None
    for ids in filter(None, batches):
        total += len(ids)
        if across:
            summary = summary or model_admin.log(request, [(None, "")], "")[0]
            summary.object_repr = f"{action.done} {jobs_phrase(total)}"
            summary.change_message = f"{done}: {jobs_phrase(total)} of {request.get_full_path()}"
            summary.save()
        else:
            model_admin.log(request, [(job_id, f"{action.done} job #{job_id}") for job_id in ids], f"{done}.")
        yield len(ids)


def _confirmation(
    model_admin: JobListAdmin,
    request: HttpRequest,
    name: str,
    targets: QuerySet[Any],
    seen_at: dt.datetime,
    back: str,
) -> HttpResponse:
    count = None
    with suppress(TooSlow), reading(connections[targets.db], COUNT_SECONDS):
        count, examples = targets.count(), list(targets.values_list("id", "name")[:10])
    if not count:
        too_many = "There are too many jobs to count. Narrow the list with a range of dates."
        why = too_many if count is None else f"The jobs {_WORDS[name][2]}."
        messages.warning(request, f"Nothing was changed. {why}")
        return HttpResponseRedirect(back)

    question, effect, _ = _WORDS[name]
    kept = (ACTION_CHECKBOX_NAME, "select_across", "from_job")
    fields = [(key, value) for key in kept for value in request.POST.getlist(key)]
    return model_admin.render(
        request,
        "confirm.html",
        title=question.format(jobs_phrase(count)),
        original=model_admin.own_actions(request)[name][0],
        effect=effect,
        is_destructive=name in {"cancel", "discard"},
        examples=examples,
        more=count - len(examples),
        filters=[(key, value) for key, values in request.GET.lists() for value in values if value],
        fields=[*fields, ("action", name), ("seen_at", seen_at.isoformat()), ("post", "yes")],
        asks_queue=name == "move",
        queues=[q for q in names_in_use(targets.db)[0] if q != UNROUTED_LABEL] if name == "move" else [],
        back=back,
    )
