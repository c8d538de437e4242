"""The public graph: one input for each raw column in front of the core, and a label behind it."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from peoplecli import __version__
from peoplecli.exporting.core import IR_VERSION, OPSET
from peoplecli.model.card import Card
from peoplecli.schema.columns import FIRST_LEVEL, MISSING, UNSEEN, CategoryColumn, Schema, Target
from peoplecli.schema.lookup import Lookup, category_key
from peoplecli.scoring.runtime import export_metadata

_OUTPUTS = ("label", "probabilities")
_ML = "ai.onnx.ml"


def public_graph(core: onnx.ModelProto, card: Card, rows_per_run: int) -> onnx.ModelProto:
    schema, names = card.schema, input_names(card.schema)
    prefix = "people/"
    while any(name.startswith(prefix) for name in names.values()):
        prefix = "_" + prefix
    inner = compose.add_prefix_graph(core.graph, prefix + "core/")
    nodes = _Nodes(prefix)
    numbers = [names[column.name] for column in schema.numbers]
    codes = [nodes.look_up(names[c.name], spellings(c, schema.missing)) for c in schema.categories]
    if numbers:
        nodes.add("Identity", [nodes.stack(numbers)], prefix + "core/numbers")
    if codes:
        nodes.add("Cast", [nodes.stack(codes)], prefix + "core/codes", to=TensorProto.INT32)
    nodes.nodes += inner.node
    nodes.add("Transpose", [inner.output[0].name], "probabilities", perm=[1, 0])
    nodes.label(inner.output[0].name, schema.target)

    value = helper.make_tensor_value_info
    types = {True: TensorProto.STRING, False: TensorProto.DOUBLE}
    graph = helper.make_graph(
        nodes.nodes,
        "people",
        [
            value(names[c.name], types[isinstance(c, CategoryColumn)], ["N"])
            for c in schema.features
        ],
        [
            value("label", TensorProto.STRING, ["N"]),
            value("probabilities", TensorProto.FLOAT, ["N", len(schema.target.classes)]),
        ],
        [*inner.initializer, *nodes.constants],
    )
    model = helper.make_model(
        graph,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid(_ML, 2)],
        producer_name="peoplecli",
        producer_version=__version__,
    )
    helper.set_model_props(
        model, export_metadata(card, names, core.SerializeToString(), rows_per_run)
    )
    return model


def input_names(schema: Schema) -> dict[str, str]:
    names, reserved = {column.name: column.name for column in schema.features}, ("", *_OUTPUTS)
    for column in filter(names.__contains__, reserved):
        name = "input_" + column
        while name in names.values():
            name = "input_" + name
        names[column] = name
    return names


def spellings(column: CategoryColumn, missing: list[str]) -> dict[str, int]:
    """What the graph looks up. ONNX folds case only under an English locale, so cases are listed.

    Rare values are left out: the graph treats them like any value that it does not know.
    """
    known = {text: code for text, code in column.codes().items() if code >= FIRST_LEVEL}
    lookup = Lookup(column.codes())
    others = {"true", "false", "1", "0"} | {category_key(text) for text in known}
    others |= {f"{text}.0" for text in others}
    same = {text: code for text in sorted(others) if (code := lookup.code(text)) >= FIRST_LEVEL}
    empty = dict.fromkeys(["", *missing], MISSING)
    cased = {
        variant: code
        for text, code in (same | empty | known).items()
        for variant in (text.lower(), text.upper(), text.title(), text.capitalize())
    }
    return cased | empty | known


class _Nodes:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, op: str, inputs: list[str], output: str | None = None, **attributes: Any) -> str:
        output = output or f"{self._prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def constant(self, value: object, dtype: type) -> str:
        name = f"{self._prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def stack(self, columns: list[str]) -> str:
        first_axis = self.constant([0], np.int64)
        return self.add("Concat", [self.add("Unsqueeze", [c, first_axis]) for c in columns], axis=0)

    def look_up(self, column: str, codes: dict[str, int]) -> str:
        table: dict[str, Any] = {"keys_strings": list(codes), "values_int64s": [*codes.values()]}
        return self.add("LabelEncoder", [column], domain=_ML, default_int64=UNSEEN, **table)

    def label(self, by_class: str, target: Target) -> None:
        positive, keys = target.positive_index, list(range(len(target.classes)))
        if positive is None:
            index = self.add("ArgMax", [by_class], axis=0, keepdims=0)
        else:
            share = self.add("Gather", [by_class, self.constant(positive, np.int64)], axis=0)
            is_positive = self.add("GreaterOrEqual", [share, self.constant(0.5, np.float32)])
            index = self.add("Cast", [is_positive], to=TensorProto.INT64)
            keys = [int(at == positive) for at in keys]
        table = {"keys_int64s": keys, "values_strings": target.classes}
        self.add("LabelEncoder", [index], "label", domain=_ML, **table)
