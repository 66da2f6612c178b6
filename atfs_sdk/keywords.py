"""`Protector`'s keywords, from which its signature, the options and the variables are derived.

To add one, add a field to the dataclass that uses it.
"""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from types import UnionType
from typing import Any, Concatenate, Literal, Protocol, Union, cast, get_args, get_origin

from atfs_sdk.photos.limits import Limits
from atfs_sdk.photos.output import OutputSettings
from atfs_sdk.settings import Settings


@dataclass(frozen=True, kw_only=True)
class ReplaceableKeywords(Limits, OutputSettings, Settings):
    """The keywords of `Protector.replace`."""

    def __post_init__(self) -> None:
        """Do nothing: each base class validates its fields when `extract` creates it."""

    def extract[T: (Settings, OutputSettings, Limits)](self, cls: type[T]) -> T:
        """Return an instance of the base class `cls`, with the values of its fields."""
        return cls(**{field.name: getattr(self, field.name) for field in fields(cls)})


@dataclass(frozen=True, kw_only=True)
class Keywords(ReplaceableKeywords):
    """The keywords of `Protector`."""

    hooks: Iterable[object] = ()


class _MethodDecorator[**P](Protocol):
    def __call__[S, R](self, method: Callable[[S], R], /) -> Callable[Concatenate[S, P], R]: ...


def copy_parameters[**P](cls: Callable[P, object]) -> _MethodDecorator[P]:
    """Give a method the parameters of the dataclass `cls`, for type checkers and for `help`."""
    constructor = vars(cls)["__init__"]
    parameters = list(inspect.signature(constructor).parameters.values())

    def decorate(method: Any) -> Any:
        method.__signature__ = inspect.signature(method).replace(parameters=parameters)
        method.__annotations__ = constructor.__annotations__ | {
            "return": method.__annotations__["return"]
        }
        return method

    return decorate


def get_scalar_type(annotation: Any) -> type | None:
    """Return the type that text is parsed as for a keyword with `annotation`, if there is one."""
    if get_origin(annotation) is Literal:
        return type(get_args(annotation)[0])
    if annotation in (bool, int, float, str):
        return cast(type, annotation)
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else ()
    return next(filter(None, map(get_scalar_type, members)), None)
