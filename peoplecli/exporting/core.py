"""The core graph: a model's whole `Pipeline` in ONNX, on the arrays of `Rows`."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from peoplecli.learning.context import EXPORTING, float32_default, one_thread
from peoplecli.learning.encoders import lookup
from peoplecli.learning.encoders.text import FIRST_CHARACTER, PADDING, UNKNOWN, TextEncoder
from peoplecli.learning.engine import TorchEngine
from peoplecli.schema.text import MOST_CHARACTERS

OPSET = 18
# Fixed, because a new onnx writes an IR version that older runtimes refuse.
IR_VERSION = 8
_ML, _MICROSOFT = "ai.onnx.ml", "com.microsoft"
_VERSIONS = {"": OPSET, _ML: 2, _MICROSOFT: 1}
_LONGEST_REPEAT = 1_000  # In onnxruntime's regular expressions.


def core_graph(engine: TorchEngine) -> onnx.ModelProto:
    """Takes those of `numbers`, `codes`, `text_0`... that the schema has; gives `[outputs, N]`."""
    schema, pipeline = engine.schema, copy.deepcopy(engine.pipeline)
    texts = [f"characters_{at}" for at in range(len(schema.texts))]
    numbers = torch.zeros(len(schema.numbers), 3, dtype=torch.float64)
    codes = torch.zeros(len(schema.categories), 3, dtype=torch.int32)
    n_rows, length = torch.export.Dim("N"), torch.export.Dim.DYNAMIC
    shapes: list[Any] = [{1: n_rows} if len(each) else None for each in (numbers, codes)]
    with float32_default(), one_thread(), _tracing(), torch.no_grad():
        pipeline.add_module("network", pipeline.network.for_export())
        program = torch.onnx.export(
            pipeline.eval(),
            (numbers, codes, [torch.zeros(3, 500, dtype=torch.int64) for _ in texts]),
            input_names=["numbers", "codes", *texts],
            output_names=["by_class"],
            dynamic_shapes=(*shapes, [{0: n_rows, 1: length} for _ in texts]),
            opset_version=OPSET,
            external_data=False,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    if text := pipeline.encoder.part(TextEncoder):
        _add_tokenisers(model.graph, texts, text)
    _fill_lookups(model.graph)
    _tidy(model)
    return model


def _add_tokenisers(graph: onnx.GraphProto, outputs: list[str], text: TextEncoder) -> None:
    """Raw strings to what `TextEncoder.characters` gives.

    Cells are cut first, as Tokenizer pads each to the longest. It gives nothing for a batch of
    empty strings, so one more row goes through it and is dropped afterwards.
    """
    constants = {"extra": np.array(["x"], object), "zero": [0], "last": [-1]}
    graph.initializer.extend(
        numpy_helper.from_array(np.array(value), f"tokeniser/{name}")
        for name, value in constants.items()
    )
    start = "(?s)^." + f".{{0,{_LONGEST_REPEAT}}}" * ((MOST_CHARACTERS - 1) // _LONGEST_REPEAT)
    start += f".{{0,{(MOST_CHARACTERS - 1) % _LONGEST_REPEAT}}}"
    tokenizer = {"domain": _MICROSOFT, "mincharnum": 1, "pad_value": ""}
    alphabet = {
        "keys_strings": ["", *map(chr, text.alphabet.tolist())],
        "values_int64s": [PADDING, *range(FIRST_CHARACTER, FIRST_CHARACTER + len(text.alphabet))],
    }
    steps: list[tuple[str, list[str], dict[str, Any]]] = [
        ("Concat", ["extra"], {"axis": 0}),
        ("Tokenizer", [], {"mark": 0, "tokenexp": start, **tokenizer}),
        ("Reshape", ["last"], {}),
        ("Tokenizer", [], {"mark": 1, "separators": [""], **tokenizer}),
        ("LabelEncoder", [], {"domain": _ML, "default_int64": UNKNOWN, **alphabet}),
        ("Slice", ["zero", "last", "zero"], {}),
    ]
    nodes = []
    for at, output in enumerate(outputs):
        names = [f"text_{at}", *(f"{output}/{step}" for step in range(len(steps) - 1)), output]
        graph.input.append(helper.make_tensor_value_info(names[0], TensorProto.STRING, ["N"]))
        for (op, others, attributes), source, result in zip(steps, names, names[1:], strict=False):
            inputs = [source, *(f"tokeniser/{name}" for name in others)]
            nodes.append(helper.make_node(op, inputs, [result], **attributes))
    for replaced in [each for each in graph.input if each.name in outputs]:
        graph.input.remove(replaced)
    for node in reversed(nodes):
        graph.node.insert(0, node)


def _fill_lookups(graph: onnx.GraphProto) -> None:
    """Each `KeyLookup` becomes a LabelEncoder, which takes its keys as an attribute."""
    constants = {each.name: each for each in graph.initializer}
    for node in graph.node:
        if node.domain == lookup.DOMAIN:
            keys = numpy_helper.to_array(constants[node.input.pop()]).tolist()
            table = {
                "keys_int64s": keys,
                "values_int64s": range(1, len(keys) + 1),
                "default_int64": 0,
            }
            node.op_type, node.domain = "LabelEncoder", _ML
            node.attribute.extend(helper.make_attribute(*each) for each in table.items())


def _tidy(model: onnx.ModelProto) -> None:
    """Drop what is unused, and the exporter's notes, which hold paths of this machine."""
    graph = model.graph
    used = {name for node in graph.node for name in node.input}
    listed: Any
    for listed in (graph.input, graph.initializer):
        for at in reversed(range(len(listed))):
            if listed[at].name not in used:
                del listed[at]
    del graph.value_info[:], model.opset_import[:]
    domains = sorted({node.domain for node in graph.node})
    model.opset_import.extend(helper.make_opsetid(each, _VERSIONS[each]) for each in domains)
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    model.ir_version = IR_VERSION


@contextmanager
def _tracing() -> Iterator[None]:
    """Also quiets the exporter, which warns of its internals and of packages we do not use."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings(action="ignore"):
        token = EXPORTING.set(True)
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            EXPORTING.reset(token)
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
