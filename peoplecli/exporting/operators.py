"""The ONNX nodes for each torch function that a pipeline calls.

To let a pipeline call another function, add it to one of the tables here, or give `Translator` a
method of its name with `_` before it. Parity holds the two to the same results.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from onnx import helper
from torch import Tensor

from peoplecli.exporting.builder import GraphBuilder

_TO_THE_END = 2**63 - 1


@dataclass(frozen=True)
class VariableSize:
    """A size that follows the inputs, such as the number of rows, as it was in the two examples."""

    first: int
    second: int


Size = int | VariableSize


@dataclass(frozen=True)
class Value:
    """A tensor that the graph computes, with what it was in the first example."""

    name: str
    example: Tensor
    shape: tuple[Size, ...]

    @property
    def dtype(self) -> torch.dtype:
        return self.example.dtype


Operand = Value | Tensor | float


def shape_of(first: Tensor, second: Tensor) -> tuple[Size, ...]:
    sizes = zip(first.shape, second.shape, strict=True)
    return tuple(one if one == other else VariableSize(one, other) for one, other in sizes)


# Functions that are one operator, whose inputs all have the type of its result.
_ELEMENTWISE = {
    "abs": "Abs",
    "add": "Add",
    "and": "And",
    "cos": "Cos",
    "exp": "Exp",
    "floor": "Floor",
    "invert": "Not",
    "log": "Log",
    "matmul": "MatMul",
    "maximum": "Max",
    "minimum": "Min",
    "mod": "Mod",
    "mul": "Mul",
    "neg": "Neg",
    "or": "Or",
    "pow": "Pow",
    "relu": "Relu",
    "remainder": "Mod",
    "sigmoid": "Sigmoid",
    "sign": "Sign",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "sub": "Sub",
    "tanh": "Tanh",
}
_COMPARISONS = {
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "lt": "Less",
}
_REDUCTIONS = {"amax": "ReduceMax", "mean": "ReduceMean", "sum": "ReduceSum"}
# Functions that keep the values in order, and change only their type or only their shape.
_CASTS = {"bool", "contiguous", "double", "float", "int", "long", "to"}
_RESHAPES = {"flatten", "reshape", "squeeze", "unflatten", "unsqueeze", "view"}


class Translator:
    """Adds the nodes of one torch call after another. A method takes its function's arguments."""

    def __init__(self, graph: GraphBuilder) -> None:
        self._graph = graph
        self._add_node = graph.add
        self._results: Sequence[Value] = ()
        self._size_sources: dict[VariableSize, tuple[str, int]] = {}

    def note_sizes(self, value: Value) -> None:
        """Remembers where the graph can read each variable size: from its first tensor."""
        for axis, size in enumerate(value.shape):
            if isinstance(size, VariableSize):
                self._size_sources.setdefault(size, (value.name, axis))

    def translate(
        self, function: str, args: tuple[Any, ...], kwargs: dict[str, Any], results: list[Value]
    ) -> list[str]:
        """The name of each of a call's `results`, which give their types and shapes."""
        self._results = results
        if function in _ELEMENTWISE:
            return [self._add_node(_ELEMENTWISE[function], *map(self._as_result, args))]
        if function in _COMPARISONS:
            return [self._compared(_COMPARISONS[function], *args)]
        if function in _REDUCTIONS:
            return [self._reduced(_REDUCTIONS[function], *args, **kwargs)]
        if function in _CASTS:
            return [self._as_result(args[0])]
        if function in _RESHAPES:
            return [self._reshaped(self._name(args[0]), args[0].shape, self._result.shape)]
        if not hasattr(self, f"_{function}"):
            raise NotImplementedError(f"torch's {function} has no translation to ONNX")
        names: str | list[str] = getattr(self, f"_{function}")(*args, **kwargs)
        return [names] if isinstance(names, str) else names

    # Names, types and sizes

    @property
    def _result(self) -> Value:
        return self._results[0]

    def _name(self, operand: Operand, dtype: torch.dtype | None = None) -> str:
        """The name of an operand in the graph, converted to `dtype` if that is given."""
        if not isinstance(operand, Value):
            return self._graph.constant(torch.as_tensor(operand, dtype=dtype).detach().numpy())
        if dtype is None or dtype == operand.dtype:
            return operand.name
        return self._cast(operand.name, dtype)

    def _as_result(self, operand: Operand) -> str:
        return self._name(operand, self._result.dtype)

    def _cast(self, name: str, dtype: torch.dtype) -> str:
        numpy_dtype = torch.empty(0, dtype=dtype).numpy().dtype
        return self._add_node("Cast", name, to=helper.np_dtype_to_tensor_dtype(numpy_dtype))

    def _sizes(self, sizes: Sequence[Size]) -> str:
        """The sizes as an int64 vector."""
        fixed = [size for size in sizes if isinstance(size, int)]
        if len(fixed) == len(sizes):
            return self._graph.integers(fixed)
        parts = []
        for size in sizes:
            if isinstance(size, int):
                parts.append(self._graph.integers([size]))
            else:
                source, axis = self._size_sources[size]
                parts.append(self._add_node("Shape", source, start=axis, end=axis + 1))
        return self._add_node("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    # Arithmetic

    def _compared(self, operator: str, left: Operand, right: Operand) -> str:
        examples: list[Any] = [getattr(side, "example", side) for side in (left, right)]
        dtype = torch.result_type(*examples)
        return self._add_node(operator, self._name(left, dtype), self._name(right, dtype))

    def _ne(self, left: Operand, right: Operand) -> str:
        return self._add_node("Not", self._compared("Equal", left, right))

    def _isnan(self, values: Value) -> str:
        return self._add_node("IsNaN", values.name)

    def _rsub(self, right: Value, left: Operand) -> str:
        return self._add_node("Sub", self._as_result(left), self._as_result(right))

    def _rdiv(self, divisor: Value, dividend: Operand) -> str:
        return self._div(dividend, divisor)

    def _div(self, dividend: Operand, divisor: Operand, rounding_mode: str | None = None) -> str:
        if rounding_mode == "floor":
            return self._floordiv(dividend, divisor)
        return self._add_node("Div", self._as_result(dividend), self._as_result(divisor))

    def _floordiv(self, dividend: Operand, divisor: Operand) -> str:
        """Of integers. Div rounds towards zero, so the remainder is taken off first."""
        top = self._as_result(dividend)
        bottom = self._as_result(divisor)
        multiple = self._add_node("Sub", top, self._add_node("Mod", top, bottom))
        return self._add_node("Div", multiple, bottom)

    def _square(self, values: Value) -> str:
        return self._add_node("Mul", values.name, values.name)

    def _rsqrt(self, values: Value) -> str:
        return self._add_node("Reciprocal", self._add_node("Sqrt", values.name))

    def _addcmul(self, start: Operand, left: Operand, right: Operand) -> str:
        product = self._add_node("Mul", self._name(left), self._name(right))
        return self._add_node("Add", self._name(start), product)

    def _clamp(self, values: Value, min: float | None = None, max: float | None = None) -> str:
        bounds = ["" if bound is None else self._as_result(bound) for bound in (min, max)]
        return self._add_node("Clip", self._as_result(values), *bounds)

    def _where(self, condition: Operand, if_true: Operand, if_false: Operand) -> str:
        choices = map(self._as_result, (if_true, if_false))
        return self._add_node("Where", self._name(condition), *choices)

    def _rarely_where(self, condition: Value, if_true: Value, if_false: Value) -> str:
        largest = self._add_node("ReduceMax", self._name(condition, torch.float32), keepdims=0)
        is_needed = self._cast(largest, torch.bool)
        chosen = self._where(condition, if_true, if_false)
        dtype = self._result.example.numpy().dtype
        return self._graph.branch(is_needed, chosen, if_false.name, dtype)

    def _masked_fill(self, values: Operand, mask: Operand, fill: Operand) -> str:
        return self._where(mask, fill, values)

    def _reduced(self, operator: str, values: Value, dim: int, keepdim: bool = False) -> str:
        axes = self._graph.integers([dim])
        return self._add_node(operator, self._as_result(values), axes, keepdims=int(keepdim))

    def _cumsum(self, values: Value, dim: int) -> str:
        return self._add_node("CumSum", self._as_result(values), self._graph.integers(dim))

    # Layers

    def _addmm(self, bias: Operand, left: Operand, right: Operand) -> str:
        return self._add_node("Gemm", self._name(left), self._name(right), self._name(bias))

    def _baddbmm(self, bias: Operand, left: Operand, right: Operand) -> str:
        product = self._add_node("MatMul", self._name(left), self._name(right))
        return self._add_node("Add", product, self._name(bias))

    def _conv2d(self, values: Value, weight: Tensor, bias: Tensor, groups: int = 1) -> str:
        weights = map(self._name, (weight, bias))
        return self._add_node("Conv", values.name, *weights, group=groups)

    def _silu(self, values: Value, inplace: bool = False) -> str:
        return self._add_node("Mul", values.name, self._add_node("Sigmoid", values.name))

    def _softplus(self, values: Value) -> str:
        """max(x, 0) + log(1 + exp(-|x|)) in float64, where rounding cannot undo its rise."""
        exact = self._name(values, torch.float64)
        zero = self._name(0.0, torch.float64)
        one = self._name(1.0, torch.float64)
        decay = self._add_node("Exp", self._add_node("Neg", self._add_node("Abs", exact)))
        excess = self._add_node("Log", self._add_node("Add", decay, one))
        total = self._add_node("Add", self._add_node("Max", exact, zero), excess)
        return self._cast(total, values.dtype)

    def _softmax(self, logits: Value, dim: int) -> str:
        """Spelt out, as onnxruntime's Softmax would transpose twice and then work row by row."""
        largest = self._reduced("ReduceMax", logits, dim, keepdim=True)
        weights = self._add_node("Exp", self._add_node("Sub", logits.name, largest))
        total = self._add_node("ReduceSum", weights, self._graph.integers([dim]), keepdims=1)
        return self._add_node("Div", weights, total)

    # Look-ups

    def _index_select(self, table: Operand, dim: int, index: Operand) -> str:
        return self._add_node("Gather", self._name(table), self._name(index), axis=dim)

    def _gather(self, table: Operand, dim: int, index: Operand) -> str:
        return self._add_node("GatherElements", self._name(table), self._name(index), axis=dim)

    def _embedding(self, index: Value, table: Tensor, **_training_options: Any) -> str:
        return self._index_select(table, 0, index)

    def _embedding_bag(self, index: Value, table: Tensor, *, mode: str, **_defaults: Any) -> str:
        rows = self._embedding(index, table)
        return self._add_node(_REDUCTIONS[mode], rows, self._graph.integers([1]), keepdims=0)

    def _scatter_add(self, start: Value, dim: int, index: Value, added: Value) -> str:
        inputs = start.name, index.name, added.name
        return self._add_node("ScatterElements", *inputs, axis=dim, reduction="add")

    def _find_keys(self, keys: Value, known_keys: Tensor) -> str:
        return self._add_node(
            "LabelEncoder",
            keys.name,
            keys_int64s=known_keys.tolist(),
            values_int64s=range(1, len(known_keys) + 1),
            default_int64=0,
        )

    # Shapes

    def _reshaped(self, name: str, before: Sequence[Size], after: Sequence[Size]) -> str:
        if tuple(before) == tuple(after):
            return name
        if sum(isinstance(size, VariableSize) for size in after) > 1:
            return self._add_node("Reshape", name, self._sizes(after), allowzero=1)
        sizes = [size if isinstance(size, int) else -1 for size in after]
        return self._add_node("Reshape", name, self._graph.integers(sizes))

    def _permute(self, values: Value, *axes: int) -> str:
        return self._add_node("Transpose", values.name, perm=axes)

    def _transpose(self, values: Value, first: int, second: int) -> str:
        axes = list(range(len(values.shape)))
        axes[first], axes[second] = axes[second], axes[first]
        return self._permute(values, *axes)

    def _T(self, values: Value) -> str:
        return self._transpose(values, -2, -1)

    _mT = _T

    def _expand(self, values: Value | Tensor, *_sizes: Size) -> str:
        """Only the axes that grow are named, as Expand keeps any size that it is given as 1."""
        after = self._result.shape
        before = (1,) * (len(after) - len(values.shape)) + tuple(values.shape)
        if before == after:
            return self._reshaped(self._name(values), values.shape, after)
        sizes = [1 if old == new else new for old, new in zip(before, after, strict=True)]
        return self._add_node("Expand", self._name(values), self._sizes(sizes))

    # These three read the shape itself, as two texts' examples may be cut to the same sizes.

    def _view_as(self, values: Value, other: Value) -> str:
        shape = self._add_node("Shape", other.name)
        return self._add_node("Reshape", values.name, shape, allowzero=1)

    def _ones_like(self, values: Value, dtype: torch.dtype | None = None) -> str:
        return self._add_node("Expand", self._as_result(1), self._add_node("Shape", values.name))

    def _zeros_like(self, values: Value, dtype: torch.dtype | None = None) -> str:
        return self._add_node("Expand", self._as_result(0), self._add_node("Shape", values.name))

    def _cat(self, parts: Sequence[Value | Tensor], dim: int = 0) -> str:
        names = [self._as_result(part) for part in parts if 0 not in part.shape]
        return self._add_node("Concat", *names, axis=dim) if len(names) > 1 else names[0]

    def _stack(self, parts: Sequence[Value | Tensor], dim: int = 0) -> str:
        axes = self._graph.integers([dim])
        names = [self._add_node("Unsqueeze", self._as_result(part), axes) for part in parts]
        return self._add_node("Concat", *names, axis=dim)

    def _pad(self, values: Value, pad: Sequence[int], **_defaults: Any) -> str:
        """With zeros. torch lists both ends of the last axis first; ONNX, every axis's start."""
        ends = np.zeros((len(values.shape), 2), dtype=np.int64)
        ends[: len(pad) // 2] = np.reshape(pad, (-1, 2))
        return self._add_node("Pad", values.name, self._graph.constant(ends[::-1].T.ravel()))

    def _sliced(self, name: str, axis: int, part: slice) -> str:
        stop = _TO_THE_END if part.stop is None else part.stop
        arguments = [self._sizes([size]) for size in (part.start or 0, stop, axis, part.step or 1)]
        return self._add_node("Slice", name, *arguments)

    def _narrow(self, values: Value, dim: int, start: int, length: int) -> str:
        return self._sliced(values.name, dim, slice(start, start + length))

    def _split(self, values: Value, _sizes: Any, dim: int = 0) -> list[str]:
        names = []
        start = 0
        for part in self._results:
            length = part.example.shape[dim]
            names.append(self._narrow(values, dim, start, length))
            start += length
        return names

    _chunk = _split

    def _unbind(self, values: Value, dim: int = 0) -> list[str]:
        return [self._index_select(values, dim, place) for place in range(len(self._results))]

    def _getitem(self, values: Value | Tensor, index: Any) -> str:
        """Indexing by integers, slices, None, an ellipsis, and at most one list or tensor."""
        keys = list(index) if isinstance(index, tuple) else [index]
        n_indexed = sum(key is not None and key is not Ellipsis for key in keys)
        name = self._name(values)
        axis = 0
        for key in keys:
            if key is Ellipsis:
                axis += len(values.shape) - n_indexed
            elif key is None:
                name = self._add_node("Unsqueeze", name, self._graph.integers([axis]))
                axis += 1
            elif isinstance(key, slice):
                if key != slice(None):
                    name = self._sliced(name, axis, key)
                axis += 1
            else:
                places = key if isinstance(key, Value) else torch.as_tensor(key)
                name = self._add_node("Gather", name, self._name(places), axis=axis)
                axis += len(places.shape)
        return name
