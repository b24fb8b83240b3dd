"""Parameter groups, Muon and the moving average in NumPy, by PyTorch's formulas, and a network with
each kind of parameter that they treat differently."""

from fnmatch import fnmatch

import numpy as np

import reference
from networks import normal
from reference import Optimizer, Training
from written import network

TRANSPOSED = ["onnx::MatMul_7"]  # stored [in, out]


def lookups():
    """A table, a tall Linear, a tall one that is stored transposed, and a vector."""
    weights = {
        "table": normal(7, 3),
        "up.weight": normal(4, 3) / 2,
        "up.bias": normal(4) / 2,
        "onnx::MatMul_7": normal(4, 6) / 2,
    }
    body = """rows = Gather(table, x)
        sums = Gemm<transB = 1>(rows, up_weight, up_bias)
        hidden = Tanh(sums)
        y = MatMul(hidden, head)"""

    def forward(w, x):
        hidden = np.tanh(w["table"][x.astype(int)] @ w["up.weight"].T + w["up.bias"])
        return hidden @ w["onnx::MatMul_7"]

    net = network("(int64[N] x) => (float[N, 6] y)", body, weights, forward)
    names = {"up_weight": "up.weight", "up_bias": "up.bias", "head": "onnx::MatMul_7"}
    for node in net.model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    return net


LOOKUPS = {"x": np.array([0, 1, 2, 3, 4, 1, 5, 5, 0, 2]), "label": np.arange(10) % 6}


def orthogonalized(matrix):
    x = matrix.T if len(matrix) > len(matrix.T) else matrix
    x = x / max(np.linalg.norm(x), 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return x.T if len(matrix) > len(matrix.T) else x


class Muon(Optimizer):
    """Of a matrix that is [out, in]."""

    def updated(self, weight, gradient, state, step, rate):
        state[0] = self.momentum * state[0] + (1 - self.momentum) * gradient
        direction = orthogonalized((1 - self.momentum) * gradient + self.momentum * state[0])
        adjusted = rate * max(1, weight.shape[0] / weight.shape[1]) ** 0.5
        return weight * (1 - rate * self.decay) - adjusted * direction


def muon(lr, decay=0.1):
    return Muon("muon", lr, momentum=0.95, decay=decay)


def train(net, data, steps, optimizers, factors=None, clip=0, loss="cross-entropy"):
    """`optimizers` maps globs to optimizers, and a parameter takes the first that matches."""
    weights = {name: array.astype(np.float64) for name, array in net.weights.items()}
    states, result = {name: [0, 0] for name in weights}, Training()
    for step, rows in enumerate(steps, 1):

        def measure(rows=rows):
            y = net.forward(weights, data["x"][rows], None)
            return reference.LOSSES[loss](y, data["label"][rows])

        gradients = {name: reference.gradient_of(measure, weights[name]) for name in weights}
        norm = np.sqrt(sum((gradient**2).sum() for gradient in gradients.values()))
        scale = min(1, clip / (norm + 1e-6)) if clip else 1
        result.losses.append(measure())
        result.norms.append(norm)
        for name, state in states.items():
            own = next(one for glob, one in optimizers.items() if fnmatch(name, glob))
            rate = own.lr * (factors[step - 1] if factors else 1)
            turn = np.transpose if name in TRANSPOSED else np.asarray
            gradient = turn(scale * gradients[name])
            weights[name] = turn(own.updated(turn(weights[name]), gradient, state, step, rate))
        result.weights.append({name: array.copy() for name, array in weights.items()})
    return result


def averaged(history, decay):
    """As AveragedModel, given the weights after each step."""
    average = history[0]
    for weights in history[1:]:
        average = {name: decay * average[name] + (1 - decay) * weights[name] for name in weights}
    return average
