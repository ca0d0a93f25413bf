"""`@job`, with the overloads that let a type checker follow a function's arguments and result."""

from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar, Unpack, overload

from django_pgjobs.jobs.context import Context
from django_pgjobs.jobs.definition import JobFunction
from django_pgjobs.jobs.options import JobOptions

P = ParamSpec("P")
T = TypeVar("T")


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> JobFunction[P, Coroutine[Any, Any, T], T]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> JobFunction[P, T, T]: ...


class _ContextDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[Concatenate[Context, P], Coroutine[Any, Any, T]], /
    ) -> JobFunction[P, Coroutine[Any, Any, T], T]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[Context, P], T], /) -> JobFunction[P, T, T]: ...


@overload
def job(
    function: Callable[P, Coroutine[Any, Any, T]], /, **given: Unpack[JobOptions]
) -> JobFunction[P, Coroutine[Any, Any, T], T]: ...
@overload
def job(function: Callable[P, T], /, **given: Unpack[JobOptions]) -> JobFunction[P, T, T]: ...
@overload
def job(*, takes_context: Literal[True], **given: Unpack[JobOptions]) -> _ContextDecorator: ...
@overload
def job(*, takes_context: Literal[False] = False, **given: Unpack[JobOptions]) -> _Decorator: ...
def job(function: Callable[..., Any] | None = None, /, **given: Any) -> Any:
    """Make a function a job. Use it bare, or with options."""
    if function is None:
        return lambda function: JobFunction(function, given)
    return JobFunction(function, given)
