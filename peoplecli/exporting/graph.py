"""The public graph: one input for each raw column in front of the core, and the answer behind."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from peoplecli import __version__
from peoplecli.exporting.core import IR_VERSION
from peoplecli.model.card import Card
from peoplecli.model.export_file import CoreSpan, export_metadata
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import MISSING, UNSEEN
from peoplecli.tasks import Classification, Target

_ML = "ai.onnx.ml"
_value = helper.make_tensor_value_info


def public_graph(core: onnx.ModelProto, card: Card, rows_per_run: int) -> onnx.ModelProto:
    schema, outputs = card.schema, _outputs(card.schema.target)
    names, prefix = input_names(schema, [each.name for each in outputs]), "people/"
    while any(name.startswith(prefix) for name in names.values()):
        prefix = "_" + prefix
    inner, graph = compose.add_prefix_graph(core.graph, prefix + "core/"), _GraphBuilder(prefix)
    graph.feed_core(schema, names)
    first = len(graph.nodes)
    graph.nodes += inner.node
    graph.answer(inner.output[0].name, schema.target)

    types = {True: TensorProto.DOUBLE, False: TensorProto.STRING}
    inputs = [_value(names[c.name], types[c.array == "numbers"], ["N"]) for c in schema.features]
    constants = [*inner.initializer, *graph.constants]
    opsets = {_ML: 2} | {each.domain: each.version for each in core.opset_import}
    model = helper.make_model(
        helper.make_graph(graph.nodes, "people", inputs, outputs, constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(*pair) for pair in sorted(opsets.items())],
        producer_name="peoplecli",
        producer_version=__version__,
    )
    signature = helper.make_graph([], "core", inner.input, inner.output).SerializeToString()
    span = CoreSpan(first, len(inner.node), len(inner.initializer), signature)
    parts = span, rows_per_run, model.SerializeToString()
    helper.set_model_props(model, export_metadata(card, names, *parts))
    return model


def input_names(schema: Schema, outputs: list[str]) -> dict[str, str]:
    names = {column.name: column.name for column in schema.features}
    for column in filter(names.__contains__, ("", *outputs)):
        name = "input_" + column
        while name in names.values():
            name = "input_" + name
        names[column] = name
    return names


def _outputs(target: Target) -> list[onnx.ValueInfoProto]:
    if not isinstance(target, Classification):
        return [_value("prediction", TensorProto.DOUBLE, ["N"])]
    return [
        _value("label", TensorProto.STRING, ["N"]),
        _value("probabilities", TensorProto.FLOAT, ["N", len(target.classes)]),
    ]


class _GraphBuilder:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def feed_core(self, schema: Schema, names: dict[str, str]) -> None:
        core, blanks = self._prefix + "core/", dict.fromkeys(_cased(schema.missing), MISSING)
        if numbers := [names[column.name] for column in schema.numbers]:
            self._add("Identity", [self._stack(numbers)], core + "numbers")
        if codes := [
            self._look_up(names[c.name], c.graph_codes | blanks) for c in schema.categories
        ]:
            self._add("Cast", [self._stack(codes)], core + "codes", to=TensorProto.INT32)
        for at, column in enumerate(schema.texts):
            text = names[column.name]
            if empty := dict.fromkeys(column.blanks, MISSING) | blanks:
                is_text = self._add("Cast", [self._look_up(text, empty)], to=TensorProto.BOOL)
                text = self._add("Where", [is_text, text, self._constant("", object)])
            self._add("Identity", [text], f"{core}text_{at}")

    def answer(self, outputs: str, target: Target) -> None:
        """From the core's `[outputs, N]` to the public outputs, under the stored decision rule."""
        if not isinstance(target, Classification):
            self._add("Gather", [outputs, self._constant(0, np.int64)], "prediction", axis=0)
            return
        self._add("Transpose", [outputs], "probabilities", perm=[1, 0])
        positive, keys = target.positive_index, list(range(len(target.classes)))
        if positive is None:
            if target.costs:
                costs = self._constant(target.class_costs[:, None], np.float32)
                outputs = self._add("Mul", [outputs, costs])
            index = self._add("ArgMax", [outputs], axis=0, keepdims=0)
        else:
            share = self._add("Gather", [outputs, self._constant(positive, np.int64)], axis=0)
            threshold = self._constant(target.threshold, np.float32)
            is_positive = self._add("GreaterOrEqual", [share, threshold])
            index = self._add("Cast", [is_positive], to=TensorProto.INT64)
            keys = [int(at == positive) for at in keys]
        table = {"keys_int64s": keys, "values_strings": target.classes}
        self._add("LabelEncoder", [index], "label", domain=_ML, **table)

    def _add(self, op: str, inputs: list[str], output: str | None = None, **attributes: Any) -> str:
        output = output or f"{self._prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def _constant(self, value: object, dtype: type) -> str:
        name = f"{self._prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def _stack(self, columns: list[str]) -> str:
        axis = self._constant([0], np.int64)
        return self._add("Concat", [self._add("Unsqueeze", [c, axis]) for c in columns], axis=0)

    def _look_up(self, column: str, codes: dict[str, int]) -> str:
        table: dict[str, Any] = {"keys_strings": list(codes), "values_int64s": [*codes.values()]}
        return self._add("LabelEncoder", [column], domain=_ML, default_int64=UNSEEN, **table)


def _cased(words: list[str]) -> list[str]:
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    return sorted({case(word.strip()) for word in words for case in cases})
