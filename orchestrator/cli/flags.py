"""Lets several commands take the same flags without listing them again."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Flags = dict[str, Any]


def with_flags(*groups: Callable[..., None]) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """The command gains the parameters of each group, and gets their values as `flags`."""
    shared = [parameter for group in groups for parameter in inspect.signature(group).parameters.values()]

    def decorate(command: Callable[..., int]) -> Callable[..., int]:
        @functools.wraps(command)
        def wrapper(**values: object) -> int:
            flags = {parameter.name: values.pop(parameter.name) for parameter in shared}
            return command(flags=flags, **values)

        parameters = [*(p for p in inspect.signature(command).parameters.values() if p.name != "flags"), *shared]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate
