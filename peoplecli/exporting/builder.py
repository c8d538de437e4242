"""An ONNX graph under construction: its nodes and constants, under short unique names."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from peoplecli import __version__

# Fixed, because a new onnx writes an IR version that older runtimes refuse.
_IR_VERSION = 8
_ML = "ai.onnx.ml"
_MICROSOFT = "com.microsoft"
_OPSETS = {"": 18, _ML: 2, _MICROSOFT: 1}
_DOMAINS = {"LabelEncoder": _ML, "Tokenizer": _MICROSOFT}


class GraphBuilder:
    """Collects nodes and constants. Each method returns the name of the tensor that it adds."""

    def __init__(self, prefix: str = "") -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._prefix = prefix
        self._constant_names: dict[bytes, str] = {}

    def add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or self._new_name()
        domain = _DOMAINS.get(operator)
        self.nodes.append(helper.make_node(operator, inputs, [output], domain=domain, **attributes))
        return output

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        """Equal constants are stored once."""
        tensor = numpy_helper.from_array(np.asarray(values, dtype))
        content = tensor.SerializeToString()
        if content not in self._constant_names:
            tensor.name = self._new_name()
            self._constant_names[content] = tensor.name
            self.constants.append(tensor)
        return self._constant_names[content]

    def integers(self, values: int | Sequence[int]) -> str:
        """An int64 constant, as operators take their axes, shapes and indices."""
        return self.constant(values, np.int64)

    def branch(self, condition: str, if_true: str, if_false: str, dtype: np.dtype[Any]) -> str:
        """An If. The nodes that `if_true` alone needs run in its branch, and only there."""
        shared = {node.output[0] for node in self._nodes_for([condition, if_false])}
        moved = [node for node in self._nodes_for([if_true]) if node.output[0] not in shared]
        copy = helper.make_node("Identity", [if_false], [self._new_name()])
        tensor_type = helper.np_dtype_to_tensor_dtype(dtype)
        branches = {}
        for name, nodes in {"then_branch": moved, "else_branch": [copy]}.items():
            result = helper.make_tensor_value_info(nodes[-1].output[0], tensor_type, None)
            branches[name] = helper.make_graph(nodes, name, [], [result])
        return self.add("If", condition, output=self._new_name() + "_chosen", **branches)

    def graph(
        self,
        name: str,
        inputs: Iterable[onnx.ValueInfoProto],
        outputs: Sequence[onnx.ValueInfoProto],
    ) -> onnx.GraphProto:
        """The graph of these outputs, without the nodes, constants and inputs they do not need."""
        nodes = self._nodes_for(output.name for output in outputs)
        needed = {name for node in nodes for name in _reads(node)}
        inputs = [value for value in inputs if value.name in needed]
        constants = [constant for constant in self.constants if constant.name in needed]
        return helper.make_graph(nodes, name, inputs, outputs, constants)

    def _nodes_for(self, results: Iterable[str]) -> list[onnx.NodeProto]:
        """The nodes that these tensors depend on, in order."""
        needed = set(results)
        nodes = []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(_reads(node))
                nodes.append(node)
        return nodes[::-1]

    def _new_name(self) -> str:
        return f"{self._prefix}{len(self.nodes) + len(self.constants)}"


def _reads(node: onnx.NodeProto) -> set[str]:
    """The names that a node takes from its graph, its branches' included."""
    inner = [step for attribute in node.attribute for step in attribute.g.node]
    read_inside = {name for step in inner for name in step.input}
    return set(node.input) | read_inside.difference(step.output[0] for step in inner)


def as_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    """The graph as a model that asks for only the operator sets that it uses."""
    domains = sorted({node.domain for node in graph.node})
    return helper.make_model(
        graph,
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
        producer_name="peoplecli",
        producer_version=__version__,
    )
