"""The app's pages in Django's admin. Importing this adds them to the default site."""

from django.contrib import admin

from django_pgjobs import models
from django_pgjobs.admin.jobs import ArchivedJobAdmin, DeadJobAdmin, FailedJobAdmin, JobAdmin
from django_pgjobs.admin.overview import OverviewAdmin
from django_pgjobs.admin.schedules import ScheduleAdmin
from django_pgjobs.admin.topics import EventAdmin, SubscriptionAdmin
from django_pgjobs.admin.workers import WorkerAdmin

_PAGES = {
    models.Queue: OverviewAdmin,
    models.Job: JobAdmin,
    models.FailedJob: FailedJobAdmin,
    models.DeadJob: DeadJobAdmin,
    models.ArchivedJob: ArchivedJobAdmin,
    models.Worker: WorkerAdmin,
    models.Schedule: ScheduleAdmin,
    models.Subscription: SubscriptionAdmin,
    models.StoredEvent: EventAdmin,
}


def register(site: admin.AdminSite, *, database: str | None = None) -> None:
    """Add the pages to a site, for the queue of one database. Models that it has are left alone."""
    for model, page in _PAGES.items():
        if not site.is_registered(model):
            site.register(model, page, **({"database": database} if database else {}))


register(admin.site)
