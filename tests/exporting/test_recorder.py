import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper
from torch.nn import functional

from peoplecli.exporting.builder import GraphBuilder, as_model
from peoplecli.exporting.recorder import record
from peoplecli.tensors import find_keys

WEIGHT = torch.linspace(-1, 1, 12, dtype=torch.float64).reshape(3, 4)

# Each takes float64 `[4, N]`. They cover what a weight or a row of a real model might not reach.
FUNCTIONS = {
    "a float64 constant keeps its digits": lambda x: (x + 1_700_000_000.123) - 1_700_000_000,
    "floor division of negatives": lambda x: (x * 9).long() // 4 + (x * 9).long() % 4,
    "reversed operands": lambda x: 1 - 2 / (x * x + 1),
    "an integer beside a fraction": lambda x: (x * 3).long() > 0.5,
    "mixed types": lambda x: x.float() * x.int() + x,
    "one bound": lambda x: x.clamp(min=0) + x.clamp(max=-0.5),
    "indexing": lambda x: x[None, [2, 0]][..., None, :][0, :, 0] + x[-1] + x[1::2],
    "two variable sizes": lambda x: (x[0, :, None] * x[1]).flatten().view(x.shape[1], -1),
    "a weight cut to the rows": lambda x: x * torch.arange(100.0)[: x.shape[1]],
    "a weight spread over the rows": lambda x: WEIGHT[:, :1].expand(-1, x.shape[1]),
    "padding": lambda x: functional.pad(x, (1, 2, 0, 3)),
    "unequal parts": lambda x: torch.cat(x.split([1, 3])[::-1]),
    "an empty part": lambda x: torch.cat([x[:0], x]),
    "softmax and softplus of large values": lambda x: functional.softplus(x * 800).softmax(0),
    "look-ups": lambda x: find_keys((x * 2).long(), torch.tensor([-1, 0, 2])),
    "in place": lambda x: (WEIGHT @ x).float().relu_().add_(1),
}


def recorded(function):
    graph = GraphBuilder()
    examples = tuple(torch.ones(4, n_rows, dtype=torch.float64) for n_rows in (2, 3))
    result = record(graph, function, {"x": examples})
    graph.add("Cast", result, output="y", to=TensorProto.DOUBLE)
    x = helper.make_tensor_value_info("x", TensorProto.DOUBLE, [4, "N"])
    y = helper.make_tensor_value_info("y", TensorProto.DOUBLE, None)
    return as_model(graph.graph("test", [x], [y]))


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_the_graph_gives_what_torch_does_for_any_number_of_rows(function):
    session = onnxruntime.InferenceSession(recorded(function).SerializeToString())
    for n_rows in (1, 4, 9):
        x = np.random.default_rng(n_rows).normal(size=(4, n_rows))
        expected = function(torch.from_numpy(x)).double().numpy()
        assert session.run(None, {"x": x})[0] == pytest.approx(expected, abs=1e-6)


def test_work_on_weights_alone_becomes_one_constant_and_unused_work_goes():
    def function(x):
        x.exp()
        return (WEIGHT.cumsum(1).tanh() * 2) @ x

    graph = recorded(function).graph
    assert [node.op_type for node in graph.node] == ["MatMul", "Cast"]
    assert len(graph.initializer) == 1


def test_a_function_with_no_translation_is_named():
    with pytest.raises(NotImplementedError, match="lgamma"):
        recorded(torch.lgamma)
