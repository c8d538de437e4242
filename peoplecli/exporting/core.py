"""The numeric core: encoder, network and calibration as an ONNX graph on the arrays of `Rows`."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from peoplecli.networks.classifier import Classifier
from peoplecli.networks.engine import TorchEngine
from peoplecli.tasks import Regression

OPSET = 18
# Fixed, because a new onnx writes an IR version that older runtimes refuse.
IR_VERSION = 8


class _Core(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.encoder, self.network = classifier.encoder, classifier.network.for_export()
        self.temperature = nn.Buffer(classifier.temperature)
        self.target = classifier.target
        if isinstance(self.target, Regression):
            self.mean, self.scale = (
                nn.Buffer(torch.tensor(x, dtype=torch.float64))
                for x in (self.target.mean, self.target.scale)
            )

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        logits: Tensor = self.network(self.encoder(numbers, codes)) / self.temperature
        if not self.target.classes:
            return torch.stack(
                [
                    logits[0].double() * self.scale + self.mean,
                    (logits[1].double().abs() + 0.01) * self.scale,
                ]
            )
        # onnxruntime's Softmax would transpose twice, and then work row by row.
        weights = (logits - logits.amax(0, keepdim=True)).exp()
        return weights / weights.sum(0, keepdim=True)


def core_graph(engine: TorchEngine) -> onnx.ModelProto:
    """Takes `numbers` and `codes`, or the one that the schema needs; gives `[classes, N]`."""
    classifier, schema = engine.classifier, engine.schema
    n_rows = torch.export.Dim("N")
    example = (
        torch.zeros(len(schema.numbers), 3, dtype=torch.float64),
        torch.zeros(len(schema.categories), 3, dtype=torch.int32),
    )
    with _quiet(), torch.no_grad():
        program = torch.onnx.export(
            _Core(classifier).eval(),
            example,
            input_names=["numbers", "codes"],
            output_names=["by_class"],
            dynamic_shapes=tuple({1: n_rows} if len(each) else None for each in example),
            opset_version=OPSET,
            external_data=False,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    _tidy(model)
    for at in range(len(schema.texts)):
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(f"text_{at}", onnx.TensorProto.STRING, ["N"])
        )
    return model


def _tidy(model: onnx.ModelProto) -> None:
    """Drop an unused input, and the exporter's notes, which hold paths of this machine."""
    graph = model.graph
    used = {name for node in graph.node for name in node.input}
    for unused in [each for each in graph.input if each.name not in used]:
        graph.input.remove(unused)
    del graph.value_info[:]
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    model.ir_version = IR_VERSION


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, and of packages that we do not use."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings(action="ignore"):
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
