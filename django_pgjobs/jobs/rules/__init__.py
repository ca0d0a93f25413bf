"""Rules as users declare them, and the keys that they give a job. `store/sql/` enforces them."""

from django_pgjobs.jobs.rules.kinds import Concurrency, Debounce, Ordered, Rate, Rule, Throttle, Unique
from django_pgjobs.jobs.rules.stored import RuleSet, describe_wait

__all__ = [
    "Concurrency",
    "Debounce",
    "Ordered",
    "Rate",
    "Rule",
    "RuleSet",
    "Throttle",
    "Unique",
    "describe_wait",
]
