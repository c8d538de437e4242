"""The public functions. Each imports what it needs when called: scoring must not load torch."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ParamSpec, TypeAlias, TypeVar, get_args, get_origin

from peoplecli.config import SETTINGS
from peoplecli.tables.reader import Source

# A path, a frame, or several of those, which are joined by column name.
Data: TypeAlias = Source | list[Source] | tuple[Source, ...]

_Parameters = ParamSpec("_Parameters")
_Arguments = TypeVar("_Arguments")
_Result = TypeVar("_Result")


def sources_of(data: Data | None) -> Sequence[Source]:
    if data is None:
        return []
    return list(data) if isinstance(data, list | tuple) else [data]


def taking(
    arguments_class: Callable[_Parameters, _Arguments],
) -> Callable[[Callable[[_Arguments, dict[str, Any]], _Result]], Callable[_Parameters, _Result]]:
    """Give a function the signature of a dataclass of its arguments, which extends the settings.

    The function receives that dataclass, and the settings that were given by name and not as None.
    Each setting's help is added to the `Args` that end its docstring.
    """
    # A setting's annotation is `Annotated[type, flag]`. Settings go last, with just their types.
    settings = {}
    other_parameters = []
    setting_parameters = []
    for name, parameter in inspect.signature(arguments_class).parameters.items():
        if get_origin(parameter.annotation) is Annotated:
            settings[name] = SETTINGS[name]
            plain_type = get_args(parameter.annotation)[0]
            setting_parameters.append(parameter.replace(annotation=plain_type))
        else:
            other_parameters.append(parameter)
    parameters = other_parameters + setting_parameters

    def decorate(
        function: Callable[[_Arguments, dict[str, Any]], _Result],
    ) -> Callable[_Parameters, _Result]:
        signature = inspect.signature(function).replace(parameters=parameters)

        @functools.wraps(function)
        def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
            given_settings = {
                name: settings[name].checked(value)
                for name, value in signature.bind(*args, **kwargs).arguments.items()
                if name in settings and value is not None
            }
            return function(arguments_class(*args, **kwargs), given_settings)

        help_lines = [f"    {name}: {setting.flag.help}" for name, setting in settings.items()]
        call.__doc__ = "\n".join([inspect.getdoc(function) or "", *help_lines])
        vars(call)["__signature__"] = signature
        return call

    return decorate
