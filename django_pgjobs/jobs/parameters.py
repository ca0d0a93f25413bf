"""Arguments are stored by parameter name. This turns a call into that form, and back."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from django_pgjobs.exceptions import InvalidJob

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class Parameters:
    """A function's parameters, without its context."""

    def __init__(self, function: Callable[..., Any], name: str, takes_context: bool) -> None:
        self._job_name = name
        parameters = list(inspect.signature(function).parameters.values())
        if takes_context:
            if not parameters or parameters[0].kind not in _POSITIONAL:
                raise InvalidJob(
                    f"{name} has takes_context=True, so its first parameter must be the context."
                )
            del parameters[0]
        self.signature = inspect.Signature(parameters)
        kinds = {parameter.kind: parameter.name for parameter in parameters}
        self._star = kinds.get(Parameter.VAR_POSITIONAL)
        self._double_star = kinds.get(Parameter.VAR_KEYWORD)
        self.names = [p.name for p in parameters if p.name != self._double_star]
        self.takes_any_name = self._double_star is not None
        # Whether stored arguments can simply be passed as keywords.
        self.by_keyword = self._star is None and Parameter.POSITIONAL_ONLY not in kinds
        self._positional = [p.name for p in parameters if p.kind in _POSITIONAL]
        self._allowed = set(self.names)
        self._defaults = {p.name: p.default for p in parameters if p.default is not Parameter.empty}
        self._required = self._allowed - self._defaults.keys()

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Defaults are not stored, so that those of the code which runs the job apply."""
        if self.by_keyword:
            named = dict(zip(self._positional, args, strict=False), **kwargs) if args else kwargs
            names = named.keys()
            if len(names) == len(args) + len(kwargs) and (
                names == self._allowed or self._required <= names <= self._allowed
            ):
                return named
        try:
            named = self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self._job_name}{self.signature}: {error}.") from None
        extra = named.pop(self._double_star, {}) if self._double_star else {}
        if clashes := extra.keys() & self._allowed:
            raise TypeError(
                f"{self._job_name}: the keyword {min(clashes)!r} is also the name of a parameter."
            )
        return {**named, **extra}

    def unbind(self, named: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self.by_keyword:
            return (), named
        kwargs = dict(named)
        args = []
        for name in self._positional:
            if name not in kwargs and name not in self._defaults:
                raise TypeError(f"{self._job_name}: missing a required argument: {name!r}.")
            args.append(kwargs.pop(name, self._defaults.get(name)))
        return (*args, *(kwargs.pop(self._star, ()) if self._star else ())), kwargs

    def check(self, named: dict[str, Any]) -> None:
        """Raise `TypeError` if the function cannot be called with these stored arguments."""
        self.bind(*self.unbind(named))

    def with_defaults(self, named: dict[str, Any]) -> dict[str, Any]:
        return {**self._defaults, **({self._star: ()} if self._star else {}), **named}

    def without_defaults(self, named: dict[str, Any]) -> dict[str, Any]:
        """So that passing a default and leaving it out are the same call."""
        defaults = self._defaults
        return {
            name: value
            for name, value in named.items()
            if name not in defaults or type(value) is not type(defaults[name]) or value != defaults[name]
        }
