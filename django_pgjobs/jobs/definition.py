"""What `@job` makes of a function."""

from __future__ import annotations

import copy
import datetime as dt
import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Never,
    ParamSpec,
    Self,
    TypeVar,
    Unpack,
)
from zoneinfo import ZoneInfo

import msgspec
from asgiref.sync import iscoroutinefunction, sync_to_async
from django.core.signals import setting_changed
from django.dispatch import receiver

from django_pgjobs import codec, conf
from django_pgjobs.durations import Duration
from django_pgjobs.exceptions import InvalidJob
from django_pgjobs.jobs import options, registry, schedules
from django_pgjobs.jobs.context import Context
from django_pgjobs.jobs.enqueue import Prepared, enqueue_one
from django_pgjobs.jobs.handle import Handle, as_pending
from django_pgjobs.jobs.names import clean_job_name
from django_pgjobs.jobs.options import JobOptions, Overrides, Policy
from django_pgjobs.jobs.parameters import Parameters
from django_pgjobs.jobs.rules import RuleSet
from django_pgjobs.store.records import OnFailure, Options, Run

if TYPE_CHECKING:
    from django_pgjobs.jobs.attempt import Attempt
    from django_pgjobs.jobs.hosts import Observer

P = ParamSpec("P")
# What a plain call returns, and the job's result. They differ for `async def`.
R = TypeVar("R")
T = TypeVar("T")


def _importing_module() -> str:
    """The module whose import is declaring a job, and so would declare it in a worker."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return "__main__" if frame is None else str(frame.f_globals.get("__name__", "__main__"))


class JobFunction(Generic[P, R, T]):
    """A function that can be enqueued. Calling it still runs it, here and now."""

    # For subclasses: options that apply unless the settings give others, and a part in each attempt.
    defaults: Mapping[str, Any] = {}
    observe: Callable[[Attempt, dict[str, Any]], Observer] | None = None

    def __init__(self, function: Callable[..., R], given: dict[str, Any]) -> None:
        if not inspect.isfunction(function):
            raise InvalidJob(
                f"@job takes a function, not {function!r}. Options go by keyword: @job(queue='mail')."
            )
        functools.update_wrapper(self, function, updated=())
        self.function: Callable[..., R] = function
        self.path = f"{function.__module__}.{function.__qualname__}"
        self.declared = options.clean(given, [*JobOptions.__annotations__, "takes_context"], self.path)
        if "<" in self.path and "name" not in self.declared:
            raise InvalidJob(f"Workers could not import {self.path}. Define it at the top level of a module.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidJob(f"{self.path} is a generator, so calling it would not run its body.")
        self.name: str = self.declared.pop("name", None) or clean_job_name(self.path)
        self.aliases: tuple[str, ...] = self.declared.pop("aliases", ())
        self.takes_context: bool = self.declared.pop("takes_context", False)
        self.is_async = iscoroutinefunction(function)
        self.module = _importing_module()
        self.parameters = Parameters(function, self.name, self.takes_context)
        self.overrides: dict[str, Any] = {}
        self._what = f"The arguments of {self.name}"
        self._check(Policy(**self.declared))
        registry.register(self)

    def __repr__(self) -> str:
        return f"<job {self.name}>"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if self.takes_context and not (args and isinstance(args[0], Context)):
            return self.function(Context(self.name), *args, **kwargs)
        return self.function(*args, **kwargs)

    def using(self, **overrides: Unpack[Overrides]) -> Self:
        """A copy of the job that enqueues with other options."""
        clone = copy.copy(self)
        clone.overrides = self.overrides | options.clean(overrides, Overrides.__annotations__, self.name)
        vars(clone).pop("run", None)
        return clone

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[T]:
        """Insert the job in the current transaction."""
        return enqueue_one(self.prepare(*args, **kwargs))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[T]:
        return as_pending([await sync_to_async(enqueue_one)(self.prepare(*args, **kwargs))])[0]

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Prepared:
        """Check and encode a call, for `enqueue_many`."""
        return self.prepare_named(self.parameters.bind(args, kwargs))

    def schedule(
        self,
        *,
        cron: str | None = None,
        every: Duration | None = None,
        tz: str | ZoneInfo | None = None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        name: str | None = None,
        overlap: bool = False,
    ) -> None:
        """Have the workers enqueue the job again and again. Call it at import time."""
        schedules.declare(
            self, cron=cron, every=every, tz=tz, args=args, kwargs=kwargs, name=name, overlap=overlap
        )

    def prepare_named(self, arguments: dict[str, Any]) -> Prepared:
        encoded = codec.encode(arguments, self._what)
        run = self.run
        if self.policy.rules:
            rules, merge = self.rules.apply(arguments)
            run = msgspec.structs.replace(
                run, rules=[*rules, *(run.rules or ())] or None, merge=merge or None
            )
            if merge and merge[0]["kind"] == "debounce" and run.run_at is None:
                run.delay = max(run.delay or 0, merge[0]["micros"] / 1e6)
        return Prepared(run, encoded, self.overrides)

    @property
    def delay(self) -> Never:
        raise AttributeError(
            "A job has no delay() or apply_async(): use .enqueue(...) or .using(...).enqueue(...)."
        )

    apply_async = delay

    def invoke(self, arguments: dict[str, Any], context: Context | None) -> Any:
        """Call the function with stored arguments."""
        args, kwargs = self.parameters.unbind(arguments)
        return (
            self.function(context, *args, **kwargs) if self.takes_context else self.function(*args, **kwargs)
        )

    def reconfigure(self) -> None:
        """Forget what was worked out from the settings."""
        for name in ("policy", "rules", "run"):
            vars(self).pop(name, None)

    @functools.cached_property
    def policy(self) -> Policy:
        configured = options.from_settings(self.name)
        if self.is_async:
            # A pattern may ask for it wherever it is possible.
            configured.pop("atomic", None)
        policy = Policy(**{**self.defaults, **configured, **self.declared})
        self._check(policy, strict=False)
        return policy

    @functools.cached_property
    def rules(self) -> RuleSet:
        return RuleSet(self.name, self.policy.rules, self.parameters, self.policy.sensitive)

    @functools.cached_property
    def run(self) -> Run:
        """All of a job's row but its arguments and the keys of its rules."""
        if registry.is_script(self.module):
            raise InvalidJob(
                f"Workers could not import {self.name}, because no importable module declares it. "
                "Move it to the top level of one, such as an app's jobs.py."
            )
        policy, given = self.policy, self.overrides
        stored = Options(
            timeout=given.get("timeout", msgspec.UNSET),
            max_attempts=given.get("max_attempts"),
            sensitive=list(policy.sensitive) or None,
            on_failure=self._on_failure(),
            module=self.module_to_import,
        )
        run_after = given.get("run_after")
        return Run(
            name=self.name,
            queue=given.get("queue", policy.queue),
            priority=given.get("priority", policy.priority),
            run_at=run_after if isinstance(run_after, dt.datetime) else None,
            delay=run_after if isinstance(run_after, float) else None,
            expires=given.get("expires", policy.expires),
            meta=codec.encode(given["meta"]) if given.get("meta") else None,
            options=None if stored == Options() else stored,
            rules=_parent_rules(given.get("depends_on", ())),
        )

    @property
    def module_to_import(self) -> str | None:
        """None if a worker finds the job without being told."""
        found = self.name.rpartition(".")[0] == self.module or registry.is_discovered(self.module)
        return None if found else self.module

    def _on_failure(self) -> OnFailure | None:
        given = self.policy.on_failure
        if given is None:
            return None
        handler = registry.find(given) if isinstance(given, str) else given
        if handler is None:
            raise InvalidJob(f"{self.name}: on_failure names no job: {given!r}.")
        # A pattern in the settings may cover the handler too, which must not then call itself for ever.
        if handler.name == self.name:
            return None
        return OnFailure(handler.name, self._handler_parameter(handler), handler.module_to_import)

    def _handler_parameter(self, handler: JobFunction[..., Any, Any]) -> str:
        try:
            ((parameter, value),) = handler.parameters.bind((0,), {}).items()
        except TypeError:
            value = None
        if value != 0:
            raise InvalidJob(
                f"{self.name}: on_failure must take one argument, the id of the job that failed."
            )
        return parameter

    def _check(self, policy: Policy, strict: bool = True) -> None:
        """A pattern in the settings may call a name sensitive that only some of its jobs have."""
        if policy.atomic and self.is_async:
            raise InvalidJob(
                f"{self.name}: atomic=True needs a def, as Django has no transactions in async code."
            )
        names = self.parameters.names
        for name in policy.sensitive:
            if strict and name not in names and not self.parameters.takes_any_name:
                raise InvalidJob(
                    f"{self.name}: sensitive names no parameter: {name!r}. {conf.suggest(name, names)}"
                )
        if isinstance(policy.on_failure, JobFunction):
            self._handler_parameter(policy.on_failure)
        RuleSet(self.name, policy.rules, self.parameters, policy.sensitive)


@receiver(setting_changed)
def _reconfigure(setting: str, **kwargs: object) -> None:
    if setting == "PGJOBS":
        for known in registry.by_name.values():
            known.reconfigure()


def _parent_rules(parents: tuple[Handle[Any], ...]) -> list[dict[str, Any]] | None:
    groups: dict[bool, list[int]] = {}
    for parent in dict.fromkeys(parents):
        groups.setdefault(parent.is_traceless, []).append(parent.id)
    return [{"kind": "parents", "ids": ids, "traceless": flag} for flag, ids in groups.items()] or None
