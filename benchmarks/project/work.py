"""The jobs' arguments and bodies, the same for every Python system."""

from typing import Any

from benchmarks.harness.starts import stamp
from benchmarks.project.models import Row


def payload(n: int) -> dict[str, Any]:
    return {"n": n, "email": f"user{n}@example.com"}


def noop(n: int, email: str) -> None:
    stamp(n)


def orm(n: int, email: str) -> None:
    stamp(n)
    Row.objects.create(n=n, email=email)
