ROOT = "/admin/django_pgjobs"
MODELS = (
    "queue",
    "job",
    "failedjob",
    "deadjob",
    "archivedjob",
    "worker",
    "schedule",
    "subscription",
    "storedevent",
)
VIEW_ALL = [f"view_{model}" for model in MODELS]


def listed(response):
    return [job.id for job in response.context["cl"].result_list]


def act(client, page, action, *ids, **fields):
    return client.post(f"{ROOT}/{page}", {"action": action, "_selected_action": ids, **fields}, follow=True)


def confirm(client, response, **more):
    """Submits the form of a confirmation page."""
    fields = {}
    for name, value in response.context["fields"]:
        fields.setdefault(name, []).append(value)
    return client.post(response.wsgi_request.get_full_path(), fields | more, follow=True)
