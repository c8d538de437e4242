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
from torch import Tensor, nn

from peoplecli.exporting.ensemble import for_export
from peoplecli.learning.encoders.base import Terms
from peoplecli.learning.encoders.numbers import GridBins, NumberEncoder
from peoplecli.learning.encoders.text import FIRST_CHARACTER, PADDING, UNKNOWN, TextEncoder
from peoplecli.learning.loading import TorchEngine
from peoplecli.schema.text import MOST_CHARACTERS
from peoplecli.tensors import DOMAIN, EXPORTING, float32_default, one_thread

OPSET = 18
# Fixed, because a new onnx writes an IR version that older runtimes refuse.
IR_VERSION = 8
_ML, _MICROSOFT = "ai.onnx.ml", "com.microsoft"
_VERSIONS = {"": OPSET, _ML: 2, _MICROSOFT: 1}
_LONGEST_REPEAT = 1_000  # In onnxruntime's regular expressions.
_NO_SPACE = r"[^\t-\r\x{85}\p{Z}]"
_STRIPPED = f"(?s){_NO_SPACE}(?:.*{_NO_SPACE})?"


def core_graph(engine: TorchEngine) -> onnx.ModelProto:
    """Takes those of `numbers`, `codes`, `text_0`... that the schema has; gives `[outputs, N]`."""
    schema, pipeline = engine.schema, copy.deepcopy(engine.pipeline)
    numbers = torch.zeros(len(schema.numbers), 3, dtype=torch.float64)
    codes = torch.zeros(len(schema.categories), 3, dtype=torch.int32)
    n_rows, free = torch.export.Dim("N"), torch.export.Dim.DYNAMIC
    shapes: list[Any] = [{1: n_rows} if len(each) else None for each in (numbers, codes)]
    shapes.append([Terms({0: n_rows}, *[{0: n_rows, 1: free}] * 2) for _ in schema.texts])  # type: ignore[arg-type]
    texts = [
        Terms(*(torch.zeros(size, dtype=torch.int64) for size in ((3,), (3, 7), (3, 9))))
        for _ in schema.texts
    ]
    names = [f"terms_{at}/{part}" for at in range(len(texts)) for part in Terms._fields]
    with float32_default():
        if pipeline.network is not None:
            pipeline.add_module("network", for_export(pipeline.network))
        if (
            (encoder := pipeline.encoder.part(NumberEncoder))
            and encoder.bins
            and len(encoder.binned)
        ):
            encoder.bins = GridBins(encoder.bins)
    model = _trace(
        pipeline, (numbers, codes, texts), shapes, ["numbers", "codes", *names], ["by_class"]
    )
    if text := pipeline.encoder.part(TextEncoder):
        _add_terms(model.graph, len(texts), text, all(each.tidy for each in schema.texts))
    _fill_lookups(model.graph)
    _tidy(model)
    _shorten_names(model.graph)
    return model


def _trace(
    module: nn.Module,
    example: tuple[Any, ...],
    shapes: list[Any],
    inputs: list[str],
    outputs: list[str],
) -> onnx.ModelProto:
    with float32_default(), one_thread(), _tracing(), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            example,
            input_names=inputs,
            output_names=outputs,
            dynamic_shapes=tuple(shapes),
            opset_version=OPSET,
            external_data=False,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    return model


class _TermsOf(nn.Module):
    def __init__(self, text: TextEncoder) -> None:
        super().__init__()
        self.text = text

    def forward(self, characters: Tensor) -> Terms:
        return self.text.terms(characters)


def _add_terms(graph: onnx.GraphProto, n_columns: int, text: TextEncoder, strips: bool) -> None:
    """Feeds each column's terms from its raw strings.

    Tracing this step is slow, so it is traced once. The copies share its constants.
    """
    free, example = torch.export.Dim.DYNAMIC, torch.zeros(3, 500, dtype=torch.int64)
    step = _trace(
        _TermsOf(text), (example,), [{0: free, 1: free}], ["characters"], [*Terms._fields]
    )
    _add_tokeniser(step.graph, text, strips)
    shared, nodes = {each.name for each in step.graph.initializer}, []
    for at in range(n_columns):
        names = {"": "", "text": f"text_{at}"} | {name: f"terms/{name}" for name in shared}
        for node in map(copy.deepcopy, step.graph.node):
            node.ClearField("name")
            for edges in (node.input, node.output):
                edges[:] = [names.get(name, f"terms_{at}/{name}") for name in edges]
            nodes.append(node)
    for constant in step.graph.initializer:
        constant.name = f"terms/{constant.name}"
        graph.initializer.append(constant)
    inputs = [each for each in graph.input if not each.name.startswith("terms_")]
    for at in range(n_columns):
        inputs.append(helper.make_tensor_value_info(f"text_{at}", TensorProto.STRING, ["N"]))
    _replace(graph.input, inputs)
    _replace(graph.node, [*nodes, *graph.node])


def _replace(field: Any, items: list[Any]) -> None:
    items = copy.deepcopy(items)
    del field[:]
    field.extend(items)


def _add_tokeniser(graph: onnx.GraphProto, text: TextEncoder, strips: bool) -> None:
    """From the strings `text` to the `characters` that `TextEncoder.characters` gives.

    Cells lose their padding, if the reader `strips` it too. They are then cut, as Tokenizer pads
    each to the longest. It gives nothing for a batch of empty strings, so one more row goes
    through it and is dropped afterwards.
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
        *[
            ("Tokenizer", [], {"mark": 0, "tokenexp": _STRIPPED, **tokenizer}),
            ("Reshape", ["last"], {}),
        ]
        * strips,
        ("Tokenizer", [], {"mark": 0, "tokenexp": start, **tokenizer}),
        ("Reshape", ["last"], {}),
        ("Tokenizer", [], {"mark": 1, "separators": [""], **tokenizer}),
        ("LabelEncoder", [], {"domain": _ML, "default_int64": UNKNOWN, **alphabet}),
        ("Slice", ["zero", "last", "zero"], {}),
    ]
    names, nodes = ["text", *(f"tokeniser/{at}" for at in range(len(steps) - 1)), "characters"], []
    for (op, others, attributes), source, result in zip(steps, names, names[1:], strict=False):
        inputs = [source, *(f"tokeniser/{name}" for name in others)]
        nodes.append(helper.make_node(op, inputs, [result], **attributes))
    _replace(graph.node, [*nodes, *graph.node])


def _fill_lookups(graph: onnx.GraphProto) -> None:
    """Each `KeyLookup` becomes a LabelEncoder, which takes its keys as an attribute."""
    constants = {each.name: each for each in graph.initializer}
    for node in graph.node:
        if node.domain == DOMAIN:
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


def _shorten_names(graph: onnx.GraphProto) -> None:
    """Numbers the inner tensors, whose traced names would be a third of a small model's file."""
    names = {"": ""} | {each.name: each.name for each in (*graph.input, *graph.output)}
    for constant in graph.initializer:
        constant.name = names.setdefault(constant.name, str(len(names)))
    for node in graph.node:
        node.ClearField("name")
        for edges in (node.input, node.output):
            edges[:] = [names.setdefault(name, str(len(names))) for name in edges]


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
