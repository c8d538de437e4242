"""The core graph: a model's whole `Pipeline` in ONNX, on the arrays of `Rows`."""

import copy

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor

from peoplecli.exporting.builder import GraphBuilder, as_model
from peoplecli.exporting.ensemble import for_export
from peoplecli.exporting.recorder import record
from peoplecli.learning.encoders.numbers import GridBins, NumberEncoder
from peoplecli.learning.encoders.text import FIRST_CHARACTER, PADDING, UNKNOWN, TextEncoder
from peoplecli.learning.pipeline import Pipeline
from peoplecli.schema.schema import Schema
from peoplecli.schema.text import MOST_CHARACTERS
from peoplecli.tensors import float32_default, one_thread

_OUTPUT = "by_class"
# The numbers of rows in the two examples that are recorded. Neither is 1, which would broadcast.
_EXAMPLE_ROWS = (2, 3)
_SHORT_TEXT = 4
_LONGEST_REPEAT = 1_000  # In onnxruntime's regular expressions.
_NOT_A_SPACE = r"[^\t-\r\x{85}\p{Z}]"
_WITHOUT_PADDING = f"(?s){_NOT_A_SPACE}(?:.*{_NOT_A_SPACE})?"


def core_graph(pipeline: Pipeline, schema: Schema) -> onnx.ModelProto:
    """Takes those of `numbers`, `codes`, `text_0`... that the model reads; gives `[outputs, N]`."""
    graph = GraphBuilder()
    inputs = [
        helper.make_tensor_value_info("numbers", TensorProto.DOUBLE, [len(schema.numbers), "N"]),
        helper.make_tensor_value_info("codes", TensorProto.INT32, [len(schema.categories), "N"]),
    ]
    examples = {
        "numbers": _zeros(len(schema.numbers), torch.float64),
        "codes": _zeros(len(schema.categories), torch.int32),
    }
    text = pipeline.encoder.part(TextEncoder)
    for place in range(len(schema.texts)):
        assert text is not None
        name = f"text_{place}"
        inputs.append(helper.make_tensor_value_info(name, TensorProto.STRING, ["N"]))
        strips = all(column.tidy for column in schema.texts)
        examples[_tokenised(graph, name, text, strips=strips)] = _characters(text, place)

    with float32_default(), one_thread():
        fast = _fastest_form(pipeline)

        def outputs(numbers: Tensor, codes: Tensor, *characters: Tensor) -> Tensor:
            terms = [text.terms(column) for column in characters] if text else []
            result: Tensor = fast(numbers, codes, terms)
            return result

        graph.add("Identity", record(graph, outputs, examples), output=_OUTPUT)
    dtype = TensorProto.FLOAT if schema.target.classes else TensorProto.DOUBLE
    output = helper.make_tensor_value_info(_OUTPUT, dtype, [schema.target.n_outputs, "N"])
    return as_model(graph.graph("core", inputs, [output]))


def _fastest_form(pipeline: Pipeline) -> Pipeline:
    """A copy that computes the same function in the way that onnxruntime runs fastest."""
    pipeline = copy.deepcopy(pipeline)
    if pipeline.network is not None:
        pipeline.add_module("network", for_export(pipeline.network))
        if pipeline.marginal:
            pipeline.marginal.add_module("network", for_export(pipeline.marginal.network))
    numbers = pipeline.encoder.part(NumberEncoder)
    if numbers and numbers.bins and len(numbers.binned):
        numbers.bins = GridBins(numbers.bins)
    return pipeline.eval()


def _zeros(n_columns: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    first, second = (torch.zeros(n_columns, n_rows, dtype=dtype) for n_rows in _EXAMPLE_ROWS)
    return first, second


def _characters(text: TextEncoder, place: int) -> tuple[Tensor, Tensor]:
    """Two examples of a text column: one shorter and one longer than the n-grams' reach.

    Each column's long example has a length of its own, so that the recorder tells them apart.
    """
    long_text = text.n_gram_characters + 2 * _SHORT_TEXT + place
    shapes = zip(_EXAMPLE_ROWS, (_SHORT_TEXT, long_text), strict=True)
    first, second = (torch.zeros(shape, dtype=torch.int64) for shape in shapes)
    return first, second


def _tokenised(graph: GraphBuilder, cells: str, text: TextEncoder, *, strips: bool) -> str:
    """From `[N]` strings to the `[N, longest + 2]` places that `TextEncoder.characters` gives."""

    def tokens(strings: str, **how: object) -> str:
        return graph.add("Tokenizer", strings, output="", mincharnum=1, pad_value="", **how)

    def first_match(strings: str, pattern: str) -> str:
        return graph.add("Reshape", tokens(strings, mark=0, tokenexp=pattern), graph.integers([-1]))

    # Tokenizer gives nothing for a batch of empty strings, so one more row goes through it.
    cells = graph.add("Concat", cells, graph.constant(["x"], object), axis=0)
    if strips:
        cells = first_match(cells, _WITHOUT_PADDING)
    # It pads every cell to the longest, so cells are cut first.
    n_repeats, rest = divmod(MOST_CHARACTERS - 1, _LONGEST_REPEAT)
    cells = first_match(
        cells, "(?s)^." + f".{{0,{_LONGEST_REPEAT}}}" * n_repeats + f".{{0,{rest}}}"
    )
    alphabet = text.alphabet.tolist()
    places = graph.add(
        "LabelEncoder",
        tokens(cells, mark=1, separators=[""]),
        keys_strings=["", *map(chr, alphabet)],
        values_int64s=[PADDING, *range(FIRST_CHARACTER, FIRST_CHARACTER + len(alphabet))],
        default_int64=UNKNOWN,
    )
    return graph.add("Slice", places, graph.integers([0]), graph.integers([-1]))
