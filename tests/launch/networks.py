"""Small models, each written twice: as an ONNX graph from "x" to "y", and in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

# Large enough that the gradient through two samples' statistics is more than rounding.
NORM_EPSILON = 0.05
NORM_KEEP = 0.8


@dataclass
class Network:
    model: onnx.ModelProto
    weights: dict
    # (weights, x, statistics) -> y. In training `statistics` is a dict, which is given the new
    # running statistics; in inference it is None.
    forward: Callable


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def tensor_info(name, shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])


def constant(name, value):
    return make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(value)))


def assemble(nodes, x_shape, y_shape, weights, forward=None):
    initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    inputs, outputs = [tensor_info("x", x_shape)], [tensor_info("y", y_shape)]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    opsets = [helper.make_opsetid("", 17)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8, producer_name="tests")
    return Network(model, weights, forward)


def classes(count, seed=1):
    """Samples for `perceptron` and `normalized` under cross-entropy."""
    labels = np.random.default_rng(seed).integers(0, 3, count)
    return {"x": normal(count, 4, seed=seed), "label": labels}


def perceptron(width=5):
    """Takes [batch, 4], and gives 3 values a sample, beside its hidden layer."""
    weights = {
        "first.weight": normal(width, 4) / 2,
        "first.bias": normal(width) / 2,
        "second.weight": normal(3, width) / (2 * width / 5),
        "second.bias": normal(3) / 2,
    }
    nodes = [
        make_node("Gemm", ["x", "first.weight", "first.bias"], ["sum"], transB=1),
        make_node("Tanh", ["sum"], ["hidden"]),
        make_node("Gemm", ["hidden", "second.weight", "second.bias"], ["y"], transB=1),
    ]

    def forward(w, x, statistics):
        return hidden_layer(w, x) @ w["second.weight"].T + w["second.bias"]

    network = assemble(nodes, [4], [3], weights, forward)
    network.model.graph.output.append(tensor_info("hidden", [width]))
    return network


def hidden_layer(w, x):
    return np.tanh(x @ w["first.weight"].T + w["first.bias"])


def linear(weight, leading=()):
    """y = x w, for x of [batch, *leading, rows of w]."""
    rows, columns = weight.shape
    nodes = [make_node("MatMul", ["x", "w"], ["y"])]
    shapes = [*leading, rows], [*leading, columns]
    return assemble(nodes, *shapes, {"w": weight.astype(np.float32)}, lambda w, x, _: x @ w["w"])


def norm_node(x, y, training):
    return make_node(
        "BatchNormalization",
        [x, "scale", "shift", "running_mean", "running_var"],
        [y, "new_mean", "new_var"] if training else [y],
        epsilon=NORM_EPSILON,
        momentum=NORM_KEEP,
        training_mode=int(training),
    )


def norm_weights(channels):
    names = ["scale", "shift", "running_mean", "running_var"]
    return {name: 0.5 + abs(normal(channels, seed=i)) / 2 for i, name in enumerate(names)}


def batch_norm(w, x, statistics):
    """On the last axis."""
    mean, variance = w["running_mean"], w["running_var"]
    if statistics is not None:
        rows = x.reshape(-1, x.shape[-1])
        statistics["running_mean"] = NORM_KEEP * mean + (1 - NORM_KEEP) * rows.mean(0)
        statistics["running_var"] = NORM_KEEP * variance + (1 - NORM_KEEP) * rows.var(0, ddof=1)
        mean, variance = rows.mean(0), rows.var(0)
    return (x - mean) / np.sqrt(variance + NORM_EPSILON) * w["scale"] + w["shift"]


def normalized(exported_training=True, frozen=False):
    """Takes [batch, 4], and gives 3 values a sample. `frozen` concerns the NumPy side only."""
    nodes = [make_node("MatMul", ["x", "w"], ["sum"]), norm_node("sum", "y", exported_training)]

    def forward(w, x, statistics):
        return batch_norm(w, x @ w["w"], None if frozen else statistics)

    return assemble(nodes, [4], [3], {"w": normal(4, 3), **norm_weights(3)}, forward)


def convolutional():
    """Takes [batch, 2, 6, 6], and gives 3 values a sample."""
    weights = {"filters": normal(4, 2, 3, 3) / 3, **norm_weights(4), "w": normal(16, 3) / 4}
    nodes = [
        make_node("Conv", ["x", "filters"], ["sum"], kernel_shape=[3, 3]),
        norm_node("sum", "norm", training=True),
        make_node("Relu", ["norm"], ["active"]),
        make_node("MaxPool", ["active"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
        make_node("Flatten", ["pooled"], ["flat"]),
        make_node("MatMul", ["flat", "w"], ["y"]),
    ]

    def forward(w, x, statistics):
        windows = sliding_window_view(x, (3, 3), axis=(2, 3))
        sums = np.einsum("nchwij,ocij->nhwo", windows, w["filters"])
        active = np.maximum(batch_norm(w, sums, statistics), 0)
        pooled = active.reshape(-1, 2, 2, 2, 2, 4).max(axis=(2, 4))
        return pooled.transpose(0, 3, 1, 2).reshape(-1, 16) @ w["w"]

    return assemble(nodes, [2, 6, 6], [3], weights, forward)


def unsupported():
    nodes = [
        make_node("NonZero", ["x"], ["places"], name="/head/NonZero"),
        make_node("Mystery", ["places"], ["y"], name="/head/Mystery", domain="example"),
    ]
    network = assemble(nodes, [2, 2], [], {})
    network.model.opset_import.append(helper.make_opsetid("example", 1))
    return network
