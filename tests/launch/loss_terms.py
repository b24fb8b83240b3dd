"""A model with several heads, and the losses with their options in NumPy, by PyTorch's formulas."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

import networks
from networks import normal, tensor_info
from reference import IGNORED, gradient_of


def cross_entropy(y, label, weights=1, smoothing=0):
    """The classes are on axis 1."""
    classes = y.shape[1]
    y = np.moveaxis(y, 1, -1).reshape(-1, classes)
    logs = y - np.log(np.exp(y).sum(1, keepdims=True))
    if label.dtype.kind == "f":
        targets, count = np.moveaxis(label, 1, -1).reshape(-1, classes), len(y)
    else:
        counted = label.ravel() != IGNORED
        targets, logs = np.eye(classes)[label.ravel()[counted]], logs[counted]
        count = (targets * weights).sum()
    return -(((1 - smoothing) * targets + smoothing / classes) * weights * logs).sum() / count


def bce(y, label, positive=1):
    return (positive * label * np.logaddexp(0, -y) + (1 - label) * np.logaddexp(0, y)).mean()


def huber(y, label, delta=1):
    error = abs(y - label)
    return np.where(error < delta, error**2 / 2, delta * (error - delta / 2)).mean()


def gradients(measure, weights):
    """`measure` takes the weights."""
    return {name: gradient_of(lambda: measure(weights), w) for name, w in weights.items()}


def in_float64(weights):
    return {name: w.astype(np.float64) for name, w in weights.items()}


def heads():
    """The perceptron, with the further outputs "size" [batch, 2], "chances" [batch, 2], which ends
    in a softmax, and "balance", a scalar that is no mean over the samples. Only it needs "gate"."""
    network = networks.perceptron()
    network.weights |= {"size.weight": normal(5, 2), "chances.weight": normal(5, 2, seed=1)}
    graph = network.model.graph
    graph.initializer.extend(
        numpy_helper.from_array(network.weights[name], name)
        for name in ("size.weight", "chances.weight")
    )
    graph.node.extend(
        [
            make_node("MatMul", ["hidden", "size.weight"], ["size"]),
            make_node("MatMul", ["hidden", "chances.weight"], ["scores"]),
            make_node("Softmax", ["scores"], ["chances"]),
            make_node("Mul", ["hidden", "gate"], ["gated"]),
            make_node("ReduceSum", ["gated"], ["load"], keepdims=0),
            make_node("ReduceSum", ["gate"], ["capacity"], keepdims=0),
            make_node("Div", ["load", "capacity"], ["balance"]),
        ]
    )
    graph.input.append(tensor_info("gate", [1]))
    graph.output.extend([tensor_info("size", [2]), tensor_info("chances", [2])])
    graph.output.append(helper.make_tensor_value_info("balance", TensorProto.FLOAT, []))
    return network


def samples(count, seed=1):
    data = networks.classes(count, seed)
    data["label"][1::4] = IGNORED
    return {
        "x": data["x"],
        "gate": abs(normal(count, 1, seed=seed)) + 0.1,
        "label": data["label"],
        "mass": 3 * normal(count, 2, seed=seed) + 5,
        "side": np.where(np.arange(count) % 3, np.arange(count) % 2, IGNORED),
    }


# The weights sum to less than 1 over any batch.
CLASS_WEIGHTS, SMOOTHING = (0.01, 0.05, 0.002), 0.1
ADDED = [
    "huber,output=size,label=mass,weight=0.5,huber-delta=0.7",
    "cross-entropy,output=chances,label=side,class-weights=1:3",
    "output:balance,weight=-0.2",
    "cross-entropy,weight=0.3",
]


def total(w, data):
    """Cross-entropy with those options, and the terms of ADDED."""
    hidden = networks.hidden_layer(w, data["x"].astype(np.float64))
    y = hidden @ w["second.weight"].T + w["second.bias"]
    return (
        cross_entropy(y, data["label"], CLASS_WEIGHTS, SMOOTHING)
        + 0.5 * huber(hidden @ w["size.weight"], data["mass"], 0.7)
        + cross_entropy(hidden @ w["chances.weight"], data["side"], (1, 3))
        - 0.2 * (hidden * data["gate"]).sum() / data["gate"].sum()
        + 0.3 * cross_entropy(y, data["label"])
    )
