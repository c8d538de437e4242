"""The public graph: one input for each raw column in front of the core, and the answer behind."""

import numpy as np
import onnx
from onnx import TensorProto, compose, helper

from peoplecli.exporting.builder import GraphBuilder, as_model
from peoplecli.model import export_file
from peoplecli.model.card import Card
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import MISSING, UNSEEN
from peoplecli.tasks import Classification, Target


def public_graph(core: onnx.GraphProto, card: Card, rows_per_run: int) -> onnx.ModelProto:
    """A whole export, with its metadata."""
    schema = card.schema
    outputs = _outputs(schema.target)
    input_names = export_file.input_names(schema)
    prefix = "people/"
    while any(name.startswith(prefix) for name in input_names.values()):
        prefix = "_" + prefix
    core_prefix = prefix + "core/"
    # Unless it is given them, onnx leaves the names of constants as they were inside a branch.
    constant_names = {constant.name: core_prefix + constant.name for constant in core.initializer}
    core = compose.add_prefix_graph(core, core_prefix, name_map=constant_names)

    graph = GraphBuilder(prefix)
    graph.constants += core.initializer
    _add_core_inputs(graph, schema, input_names, core_prefix)
    first_core_node = len(graph.nodes)
    graph.nodes += core.node
    _add_answer(graph, core.output[0].name, schema.target)

    inputs = []
    for column in schema.features:
        dtype = TensorProto.DOUBLE if column.array == "numbers" else TensorProto.STRING
        inputs.append(helper.make_tensor_value_info(input_names[column.name], dtype, ["N"]))
    model = as_model(helper.make_graph(graph.nodes, "people", inputs, outputs, graph.constants))
    signature = helper.make_graph([], "core", core.input, core.output).SerializeToString()
    span = export_file.CoreSpan(first_core_node, len(core.node), len(core.initializer), signature)
    content = model.SerializeToString()
    metadata = export_file.export_metadata(card, input_names, span, rows_per_run, content)
    helper.set_model_props(model, metadata)
    return model


def _outputs(target: Target) -> list[onnx.ValueInfoProto]:
    describe = helper.make_tensor_value_info
    if not target.classes:
        return [describe("prediction", TensorProto.DOUBLE, ["N"])]
    return [
        describe("label", TensorProto.STRING, ["N"]),
        describe("probabilities", TensorProto.FLOAT, ["N", len(target.classes)]),
    ]


def _add_core_inputs(
    graph: GraphBuilder, schema: Schema, input_names: dict[str, str], core_prefix: str
) -> None:
    """From one input for each column to the core's `numbers`, `codes` and `text_0`..."""

    def stacked(columns: list[str]) -> str:
        rows = [graph.add("Unsqueeze", column, graph.integers([0])) for column in columns]
        return graph.add("Concat", *rows, axis=0)

    def encoded(name: str, codes: dict[str, int]) -> str:
        return graph.add(
            "LabelEncoder",
            input_names[name],
            keys_strings=list(codes),
            values_int64s=list(codes.values()),
            default_int64=UNSEEN,
        )

    missing_words = dict.fromkeys(_in_usual_cases(schema.missing), MISSING)
    if schema.numbers:
        numbers = stacked([input_names[column.name] for column in schema.numbers])
        graph.add("Identity", numbers, output=core_prefix + "numbers")
    if schema.categories:
        codes = [
            encoded(column.name, column.graph_codes | missing_words) for column in schema.categories
        ]
        graph.add("Cast", stacked(codes), output=core_prefix + "codes", to=TensorProto.INT32)
    for place, column in enumerate(schema.texts):
        text = input_names[column.name]
        blanks = dict.fromkeys(column.blanks, MISSING) | missing_words
        if blanks:
            # MISSING is 0, and so the only code that is false.
            is_text = graph.add("Cast", encoded(column.name, blanks), to=TensorProto.BOOL)
            text = graph.add("Where", is_text, text, graph.constant("", object))
        graph.add("Identity", text, output=f"{core_prefix}text_{place}")


def _add_answer(graph: GraphBuilder, outputs: str, target: Target) -> None:
    """From the core's `[outputs, N]` to the public outputs, under the stored decision rule."""
    if not isinstance(target, Classification):
        graph.add("Gather", outputs, graph.integers(0), output="prediction", axis=0)
        return
    graph.add("Transpose", outputs, output="probabilities", perm=[1, 0])
    positive = target.positive_index
    keys = list(range(len(target.classes)))
    if positive is None:
        if target.costs:
            costs = graph.constant(target.class_costs[:, None], np.float32)
            outputs = graph.add("Mul", outputs, costs)
        chosen = graph.add("ArgMax", outputs, axis=0, keepdims=0)
    else:
        probability = graph.add("Gather", outputs, graph.integers(positive), axis=0)
        threshold = graph.constant(target.threshold, np.float32)
        is_positive = graph.add("GreaterOrEqual", probability, threshold)
        chosen = graph.add("Cast", is_positive, to=TensorProto.INT64)
        keys = [int(index == positive) for index in keys]
    labels = target.classes
    graph.add("LabelEncoder", chosen, output="label", keys_int64s=keys, values_strings=labels)


def _in_usual_cases(words: list[str]) -> list[str]:
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    return sorted({case(word.strip()) for word in words for case in cases})
