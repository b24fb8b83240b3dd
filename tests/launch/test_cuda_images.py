"""A small residual network on a GPU, under every kind of layout. In bf16 its filters have their
channels last, which no saved model, checkpoint or shard may show."""

import numpy as np
import pytest
from onnx.helper import make_node

import test_cuda
from command import train
from networks import assemble, classes, normal
from test_cuda import choose_module, train_as_on_cpu  # noqa: F401

pytestmark = test_cuda.pytestmark

DATA = {**classes(22), "x": normal(22, 3, 12, 12)}
FLAGS = "--loss cross-entropy --batch 7 --optimizer sgd --momentum 0.9 --lr 0.02 --no-shuffle"


def residual_network():
    nodes, weights = [], {"head": normal(16, 3) / 4}

    def node(operator, *inputs, **attributes):
        nodes.append(make_node(operator, inputs, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def layer(x, channels, size=3, **attributes):
        names = [f"{kind}{len(nodes)}" for kind in ("filters", "scale", "shift", "mean", "var")]
        filters = normal(16, channels // attributes.get("group", 1), size, size, seed=len(nodes))
        weights[names[0]] = filters / np.float32(np.sqrt(filters[0].size))
        weights.update({name: 1 + normal(16, seed=i) / 8 for i, name in enumerate(names[1:])})
        x = node("Conv", x, names[0], kernel_shape=[size] * 2, pads=[size // 2] * 4, **attributes)
        y = node("BatchNormalization", x, *names[1:], training_mode=1)
        nodes[-1].output.extend([f"{y}_mean", f"{y}_var"])
        return y

    x = node("Relu", layer("x", 3, size=5, strides=[2, 2]))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = node("Relu", node("Add", layer(node("Relu", layer(x, 16, group=16)), 16), x))
    x = node("Flatten", node("GlobalAveragePool", x))
    nodes.append(make_node("MatMul", [x, "head"], ["y"]))
    return assemble(nodes, [3, 12, 12], [3], weights, None)


def assert_moved_alike(run, expected, network):
    """Each weight's change agrees, as far as bf16 lets it."""
    for name, start in network.weights.items():
        change = expected.weights[name] - start
        error = run.weights[name] - expected.weights[name]
        assert np.linalg.norm(error) < 0.25 * np.linalg.norm(change), name


def test_f32_on_two_ranks_of_which_one_runs_empty():
    train_as_on_cpu(residual_network(), DATA, FLAGS, 2, "--parallel data=2")


def test_each_micro_batch_moves_the_running_statistics():
    train_as_on_cpu(residual_network(), DATA, f"{FLAGS} --micro-batches 2")


@pytest.mark.parametrize(
    ("ranks", "spread"),
    [
        test_cuda.slow(None, ""),
        (2, "--parallel data=2 --shard optimizer"),
        test_cuda.slow(2, "--parallel data=2 --shard all"),
        test_cuda.slow(2, "--parallel tensor=2"),
        test_cuda.slow(2, "--parallel pipeline=2"),
    ],
)
def test_bf16_moves_the_weights_as_f32_does(ranks, spread):
    network = residual_network()
    expected = train(network, DATA, f"{FLAGS} --device cpu")
    run = train(network, DATA, f"{FLAGS} --device cuda --precision bf16 {spread}", ranks)
    assert_moved_alike(run, expected, network)
