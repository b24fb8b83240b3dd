"""Networks from "x" to "y" in ONNX's text syntax, and their comparison with NumPy."""

import numpy as np
from onnx import numpy_helper, parser

import reference
from command import save_inputs, train, weft
from networks import Network, normal
from reference import SGD_FLAGS, assert_close, assert_trained_as, batches


def network(signature, body, weights, forward=None, opset=18, functions=""):
    """`forward` takes the weights and x."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = parser.parse_model(f"{header} test {signature} {{ {body} }} {functions}")
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    return Network(model, weights, lambda weights, x, statistics: forward(weights, x))


def ints(name, *values):
    return f"{name} = Constant<value_ints: ints = {list(values)}>()\n"


def assert_runs(net, x, flags=""):
    save_inputs(net, {"x": x})
    weft(f"run model.onnx --data data.npz --out y.npz {flags}")
    assert_close(np.load("y.npz")["y"], net.forward(net.weights, x, None))


def assert_trains(net, x, batch=3, ranks=None, flags=""):
    """One epoch of squared error, against central differences."""
    data = {"x": x, "label": normal(*net.forward(net.weights, x, None).shape, seed=7)}
    run = train(net, data, f"--loss mse {SGD_FLAGS} --batch {batch} --no-shuffle {flags}", ranks)
    assert_trained_as(run, reference.train(net, data, batches(range(len(x)), batch), "mse"))
    return run


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)
