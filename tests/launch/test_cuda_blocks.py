"""What a GPU joins in a transformer's blocks: norms with the residual stream, and activations with
their gradients. The CPU, which joins none of it, gives the expected numbers."""

import re

import numpy as np
import pytest
from onnx.helper import make_node

import test_cuda
from command import train
from networks import assemble, constant, normal
from test_cuda import choose_module, on_stand_in, train_as_on_cpu  # noqa: F401

pytestmark = test_cuda.pytestmark

ONE_STEP = "--loss mse --optimizer sgd --lr 1 --steps 1"


class Blocks:
    """Writes layers on [batch, length, width]."""

    def __init__(self, length, width):
        self.length, self.width = length, width
        self.nodes, self.weights = [], {}

    def node(self, operator, *inputs, **attributes):
        self.nodes.append(make_node(operator, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def number(self, value):
        self.nodes.append(constant(f"v{len(self.nodes)}", value))
        return self.nodes[-1].output[0]

    def weight(self, *shape, scale=0.3, mean=0):
        name = f"w{len(self.weights)}"
        self.weights[name] = np.float32(mean + scale * normal(*shape, seed=len(self.weights)))
        return name

    def linear(self, x, inputs, outputs):
        product = self.node("MatMul", x, self.weight(inputs, outputs, scale=inputs**-0.5))
        return self.node("Add", product, self.weight(outputs))

    def layer_norm(self, x):
        scale = self.weight(self.width, mean=1)
        return self.node("LayerNormalization", x, scale, self.weight(self.width))

    def rms_norm(self, x):
        squares = self.node("ReduceMean", self.node("Mul", x, x), axes=[-1])
        root = self.node("Sqrt", self.node("Add", squares, self.number(np.float32(1e-5))))
        return self.node("Mul", self.node("Div", x, root), self.weight(self.width, mean=1))

    def swiglu(self, x, hidden):
        gate = self.linear(x, self.width, hidden)
        silu = self.node("Mul", gate, self.node("Sigmoid", gate))
        gated = self.node("Mul", silu, self.linear(x, self.width, hidden))
        return self.linear(gated, hidden, self.width)


def transformer(norm, before, length=7, width=24, hidden=16, depth=2):
    """The norms stand before each branch, or else after each addition."""
    blocks = Blocks(length, width)
    normalize = getattr(blocks, norm)
    x = blocks.node("Add", "x", blocks.weight(length, width))
    x = x if before else normalize(x)
    for _ in range(depth):
        x = blocks.node("Add", x, blocks.swiglu(normalize(x) if before else x, hidden))
        x = x if before else normalize(x)
    blocks.linear(normalize(x) if before else x, width, 2)
    blocks.nodes[-1].output[0] = "y"
    network = assemble(blocks.nodes, [length, width], [length, 2], blocks.weights)
    return network, {"x": normal(5, length, width), "label": normal(5, length, 2)}


FORMS = pytest.mark.parametrize(("norm", "before"), [("rms_norm", True), ("layer_norm", False)])


@FORMS
def test_float32_is_as_on_the_cpu(norm, before):
    train_as_on_cpu(*transformer(norm, before), ONE_STEP)


@pytest.mark.parametrize("spread", ["data=2", "tensor=2", "pipeline=2 --micro-batches 2"])
def test_ranks(spread):
    train_as_on_cpu(*transformer("layer_norm", True), ONE_STEP, 2, f"--parallel {spread}")


def test_a_chain_sums_the_gradient_of_a_bias():
    network, data = transformer("layer_norm", True, length=103, width=8, hidden=512, depth=1)
    train_as_on_cpu(network, data, ONE_STEP)


def test_a_chain_sums_what_it_does_not_store():
    """The gradient of a factor for each column is the only reader of dy x."""
    blocks = Blocks(103, 512)
    blocks.nodes.append(make_node("Mul", ["x", blocks.weight(512)], ["y"]))
    network = assemble(blocks.nodes, [103, 512], [103, 512], blocks.weights)
    train_as_on_cpu(network, {"x": normal(5, 103, 512), "label": normal(5, 103, 512)}, ONE_STEP)


def assert_bf16_is_near_float32(network, data):
    expected = train(network, data, f"{ONE_STEP} --device cpu").weights
    found = train(network, data, f"{ONE_STEP} --device cuda --precision bf16").weights
    for name, start in network.weights.items():
        error = np.linalg.norm(found[name] - expected[name])
        assert error < 0.03 * np.linalg.norm(expected[name] - start), name


@FORMS
def test_bf16_gradients_are_near_float32(norm, before):
    assert_bf16_is_near_float32(*transformer(norm, before))


def test_the_gradient_of_a_maximum_finds_its_element():
    """The gated values could be computed again, but unrounded none would equal their maximum."""
    blocks = Blocks(2, 8)
    gated = blocks.node("Mul", blocks.linear("x", 8, 8), blocks.linear("x", 8, 8))
    blocks.linear(blocks.node("ReduceMax", gated, axes=[1]), 8, 2)
    blocks.nodes[-1].output[0] = "y"
    network = assemble(blocks.nodes, [2, 8], [1, 2], blocks.weights)
    assert_bf16_is_near_float32(network, {"x": normal(3, 2, 8), "label": normal(3, 1, 2)})


@on_stand_in
@FORMS
def test_each_activation_is_passed_over_once(norm, before, monkeypatch):
    monkeypatch.setenv("STAND_IN_IDLE", "1")
    monkeypatch.setenv("STAND_IN_LIST", "1")
    network, data = transformer(norm, before, length=128, width=64, hidden=512)
    listed = train(network, data, f"{ONE_STEP} --device cuda --precision bf16").done.stdout
    launches = [line.split("\t")[1:] for line in listed.splitlines() if line.startswith("launch")]

    def passes_over(width):
        activation = rf"\[(5,128|640),{width}\] value"
        found = [op for _, op, *rest in launches if re.search(activation, " ".join(rest))]
        return [op for op in found if "matmul" not in op and "product" not in op]

    norms = ["residual_norm"] * 3 + ["residual_norm_grad"] * 3
    assert passes_over(64) == ["binary", *norms, "reduce"]  # the first and last are the positions'
    assert [op for op in passes_over(512) if op != "reduce"] == ["chain"] * 2 + ["summed_chain"] * 2
