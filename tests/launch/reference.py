"""Training in NumPy, in float64, by PyTorch's documented formulas.

Gradients are central differences of the loss, so nothing here shares a derivation with weft.
"""

from dataclasses import dataclass, field

import numpy as np

IGNORED = -100


def cross_entropy(y, label):
    counted = label != IGNORED
    logits, label = y[counted], label[counted]
    losses = np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(label)), label]
    return losses.sum() / max(len(label), 1)


LOSSES = {
    "cross-entropy": cross_entropy,
    "bce": lambda y, label: (np.logaddexp(0, y) - y * label).mean(),
    "mse": lambda y, label: ((y - label) ** 2).mean(),
    "output:y": lambda y, label: y.mean(),
}


@dataclass
class Optimizer:
    kind: str = "sgd"
    lr: float = 0.3
    momentum: float = 0
    decay: float = 0
    betas: tuple = (0.9, 0.999)
    eps: float = 1e-8

    def updated(self, weight, gradient, state, step, rate):
        if self.kind == "adamw":
            weight = weight * (1 - rate * self.decay)
        else:
            gradient = gradient + self.decay * weight
        if self.kind == "sgd":
            state[0] = self.momentum * state[0] + gradient
            return weight - rate * state[0]
        if self.kind == "adagrad":
            state[0] = state[0] + gradient**2
            return weight - rate * gradient / (np.sqrt(state[0]) + self.eps)
        for moment, beta in enumerate(self.betas):
            state[moment] = beta * state[moment] + (1 - beta) * gradient ** (moment + 1)
        mean, square = (state[moment] / (1 - beta**step) for moment, beta in enumerate(self.betas))
        return weight - rate * mean / (np.sqrt(square) + self.eps)


SGD = Optimizer()
SGD_FLAGS = f"--optimizer sgd --lr {SGD.lr}"


@dataclass
class Training:
    losses: list = field(default_factory=list)
    norms: list = field(default_factory=list)  # of each step's gradient, before clipping
    weights: list = field(default_factory=list)  # after each step


def batches(order, size):
    order = list(order)
    return [order[first : first + size] for first in range(0, len(order), size)]


def gradient_of(function, array, delta=1e-6):
    gradient = np.zeros_like(array)
    for index in np.ndindex(array.shape):
        value = array[index]
        array[index] = value + delta
        above = function()
        array[index] = value - delta
        gradient[index] = (above - function()) / (2 * delta)
        array[index] = value
    return gradient


def train(network, data, steps, loss="cross-entropy", optimizer=SGD, factors=(), clip=0, frozen=()):
    """`steps` has the rows of each step, and `factors` those of its learning rate."""
    weights = {name: array.astype(np.float64) for name, array in network.weights.items()}
    states = {name: [0, 0] for name in weights if name not in frozen and "running" not in name}
    result = Training()
    for step, rows in enumerate(steps, 1):
        x, label = data["x"][rows].astype(np.float64), data.get("label", data["x"])[rows]

        def measure(statistics=None, x=x, label=label):
            y = network.forward(weights, x, {} if statistics is None else statistics)
            return LOSSES[loss](y, label)

        gradients = {name: gradient_of(measure, weights[name]) for name in states}
        norm = np.sqrt(sum((gradient**2).sum() for gradient in gradients.values()))
        scale = min(1, clip / (norm + 1e-6)) if clip else 1
        rate = optimizer.lr * (factors[step - 1] if factors else 1)
        result.losses.append(measure(statistics := {}))
        weights.update(statistics)
        for name, state in states.items():
            gradient = scale * gradients[name]
            weights[name] = optimizer.updated(weights[name], gradient, state, step, rate)
        result.norms.append(norm)
        result.weights.append({name: array.copy() for name, array in weights.items()})
    return result


def assert_close(found, expected, name=""):
    """Within the rounding of a few steps in float32."""
    assert np.shape(found) == np.shape(expected), name
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, equal_nan=False, err_msg=name)


def assert_same_weights(found, expected):
    for name, array in expected.items():
        assert_close(found[name], array, name)


def assert_trained_as(run, expected):
    assert_close(run.column("loss"), expected.losses, "losses")
    assert_same_weights(run.weights, expected.weights[-1])
