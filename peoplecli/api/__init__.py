"""The public functions. Each imports what it needs when called: scoring must not load torch."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ParamSpec, TypeAlias, TypeVar, get_args, get_origin

from peoplecli.config import SETTINGS
from peoplecli.tables.reader import Source

# A path, a frame, or several of those, which are joined by column name.
Data: TypeAlias = Source | list[Source] | tuple[Source, ...]

_P = ParamSpec("_P")
_Call = TypeVar("_Call")
_Result = TypeVar("_Result")


def sources_of(data: Data | None) -> Sequence[Source]:
    return [] if data is None else list(data) if isinstance(data, list | tuple) else [data]


def taking(
    arguments: Callable[_P, _Call],
) -> Callable[[Callable[[_Call, dict[str, Any]], _Result]], Callable[_P, _Result]]:
    """Give a function the signature of a dataclass of its arguments, which extends the settings.

    The function receives that dataclass, and the settings that were given by name and not as None.
    Each setting's help is added to the `Args` that end its docstring.
    """
    own = inspect.signature(arguments).parameters
    settings = {k: SETTINGS[k] for k in own if get_origin(own[k].annotation) is Annotated}
    parameters = [each for name, each in own.items() if name not in settings]
    parameters += [own[k].replace(annotation=get_args(own[k].annotation)[0]) for k in settings]

    def decorate(function: Callable[[_Call, dict[str, Any]], _Result]) -> Callable[_P, _Result]:
        signature = inspect.signature(function).replace(parameters=parameters)

        @functools.wraps(function)
        def call(*args: _P.args, **kwargs: _P.kwargs) -> _Result:
            given = {
                name: settings[name].checked(value)
                for name, value in signature.bind(*args, **kwargs).arguments.items()
                if name in settings and value is not None
            }
            return function(arguments(*args, **kwargs), given)

        lines = [f"    {name}: {setting.flag.help}" for name, setting in settings.items()]
        call.__doc__ = "\n".join([inspect.getdoc(function) or "", *lines])
        vars(call)["__signature__"] = signature
        return call

    return decorate
