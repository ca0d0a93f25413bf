from django_pgjobs.models.housekeeping import Ring, Service
from django_pgjobs.models.jobs import ArchivedJob, DeadJob, FailedJob, Job, Queue, Status
from django_pgjobs.models.rules import Dependency, RuleKey, RuleState, Ticket
from django_pgjobs.models.schedules import Schedule
from django_pgjobs.models.topics import Declaration, Epoch, Position, StoredEvent, Subscription
from django_pgjobs.models.workers import Claim, Tally, Worker

__all__ = [
    "ArchivedJob",
    "Claim",
    "DeadJob",
    "Declaration",
    "Dependency",
    "Epoch",
    "FailedJob",
    "Job",
    "Position",
    "Queue",
    "Ring",
    "RuleKey",
    "RuleState",
    "Schedule",
    "Service",
    "Status",
    "StoredEvent",
    "Subscription",
    "Tally",
    "Ticket",
    "Worker",
]
