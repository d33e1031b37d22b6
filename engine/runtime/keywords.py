"""Refusing a mistyped keyword with the name that was probably meant."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar, get_args

from tallytree.errors import no_such

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def keywords_of(function: Callable[..., Any]) -> list[str]:
    """Its parameters' names, with the keys of a TypedDict that `**` unpacks."""
    names: list[str] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            names += [
                key for typed in get_args(parameter.annotation) for key in typed.__annotations__
            ]
        elif name != "self":
            names.append(name)
    return names


def checks_keywords(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    known = keywords_of(function)

    @wraps(function)
    def checked(*args: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        for name in keywords.keys() - {*known}:
            raise no_such("option", name, f"`{function.__name__}`", known)
        return function(*args, **keywords)

    return checked
