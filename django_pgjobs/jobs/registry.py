"""The jobs that this process knows, by name."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.utils.module_loading import autodiscover_modules

from django_pgjobs.exceptions import InvalidJob

if TYPE_CHECKING:
    from django_pgjobs.jobs.definition import JobFunction

logger = logging.getLogger("django_pgjobs")

DISCOVERED = ("jobs", "tasks")

by_name: dict[str, JobFunction[..., Any, Any]] = {}
# Each may register the job of a name that is still unknown once its module has been imported.
finders: list[Callable[[str], None]] = []


def register(job: JobFunction[..., Any, Any]) -> None:
    for name in (job.name, *job.aliases):
        if name in by_name and by_name[name].path != job.path:
            raise InvalidJob(f"{job.path} and {by_name[name].path} both have the name {name!r}.")
    by_name.update(dict.fromkeys((job.name, *job.aliases), job))


@functools.cache
def discover() -> None:
    """Import each app's `jobs` and `tasks` modules."""
    for module in DISCOVERED:
        autodiscover_modules(module)


def all_jobs() -> list[JobFunction[..., Any, Any]]:
    discover()
    return [job for name, job in sorted(by_name.items()) if name == job.name]


def is_discovered(module: str) -> bool:
    package, _, last = module.rpartition(".")
    return last in DISCOVERED and apps.is_installed(package)


def is_script(module: str) -> bool:
    return module.rpartition(".")[2] in {"__main__", "__mp_main__"}


def find(name: str, module: str | None = None) -> JobFunction[..., Any, Any] | None:
    """Look for a job among those known, those discovered, and those in the module that it comes from."""
    if name not in by_name:
        discover()
    if name not in by_name:
        _import(module or name.rpartition(".")[0])
    if name not in by_name:
        for finder in finders:
            finder(name)
    return by_name.get(name)


@functools.lru_cache(maxsize=1000)
def _import(module: str) -> None:
    if is_script(module) or not all(part.isidentifier() for part in module.split(".")):
        return
    try:
        import_module(module)
    except (Exception, SystemExit) as error:
        if not (isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")):
            logger.exception("Could not import %s", module)
