"""Turns a function of tensors into ONNX nodes, by recording the torch functions that it calls.

The function runs on two examples of different sizes. A size that is the same in both is fixed, and
one that differs is read from the graph's inputs when the graph runs. A call that depends on no
input, such as the product of two weights, is not recorded: its result becomes a constant.

So a model's logic is written once, in PyTorch. It may branch on its weights, but not on its rows.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from peoplecli.exporting.builder import GraphBuilder
from peoplecli.exporting.operators import Translator, Value, VariableSize, shape_of


class _Call(NamedTuple):
    function: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: tuple[Tensor, ...]


class _Tape(TorchFunctionMode):
    """Lists the calls that return tensors. It keeps each tensor alive, so their ids stay unique."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        returned = func(*args, **kwargs)
        results = tuple(returned) if isinstance(returned, tuple | list) else (returned,)
        if results and isinstance(results[0], Tensor):
            self.calls.append(_Call(_plain_name(func), args, kwargs, results))
        return returned


def record(
    graph: GraphBuilder,
    function: Callable[..., Tensor],
    examples: Mapping[str, tuple[Tensor, Tensor]],
) -> str:
    """Adds the nodes that compute `function`, and returns the name of its result.

    `examples` has two tensors for each argument, under the name that it has in the graph. They
    must differ in every size that can vary.
    """
    first_calls, result = _run(function, [first for first, _ in examples.values()])
    second_calls, _ = _run(function, [second for _, second in examples.values()])
    translator = Translator(graph)
    values: dict[int, Value] = {}

    def remember(name: str, first: Tensor, second: Tensor) -> None:
        # Runtimes disagree on empty tensors, so those stay out of the graph.
        if first.numel():
            values[id(first)] = Value(name, first, shape_of(first, second))
            translator.note_sizes(values[id(first)])

    for name, pair in examples.items():
        remember(name, *pair)
    for first, second in zip(first_calls, second_calls, strict=True):
        args = _merged(first.args, second.args, values)
        kwargs = _merged(first.kwargs, second.kwargs, values)
        if not _varies((args, kwargs)) or not any(result.numel() for result in first.results):
            continue
        pairs = list(zip(first.results, second.results, strict=True))
        results = [Value("", pair[0], shape_of(*pair)) for pair in pairs]
        names = translator.translate(first.function, args, kwargs, results)
        for name, pair in zip(names, pairs, strict=True):
            remember(name, *pair)
    return values[id(result)].name


def _run(function: Callable[..., Tensor], inputs: list[Tensor]) -> tuple[list[_Call], Tensor]:
    with torch.no_grad(), _Tape() as tape:
        result = function(*inputs)
    return tape.calls, result


def _plain_name(function: Any) -> str:
    """`add` for `torch.add`, `Tensor.add_` and `Tensor.__add__`, and `T` for that property."""
    is_property = function.__name__ == "__get__"
    name: str = function.__self__.__name__ if is_property else function.__name__
    return name.strip("_")


def _merged(first: Any, second: Any, values: dict[int, Value]) -> Any:
    """An argument of both runs as one, in which what varies is a `Value` or a `VariableSize`."""
    match first:
        case Tensor():
            return values.get(id(first), first)
        case int() if first != second:
            return VariableSize(first, second)
        case slice():
            start, stop = _merged((first.start, first.stop), (second.start, second.stop), values)
            return slice(start, stop, first.step)
        case dict():
            return {key: _merged(first[key], second[key], values) for key in first}
        case list():
            return [_merged(*pair, values) for pair in zip(first, second, strict=True)]
        case tuple():
            return tuple(_merged(list(first), list(second), values))
    return first


def _varies(argument: Any) -> bool:
    match argument:
        case slice():
            return _varies((argument.start, argument.stop))
        case dict():
            return _varies(list(argument.values()))
        case list() | tuple():
            return any(map(_varies, argument))
    return isinstance(argument, Value | VariableSize)
