"""`--precision bf16` on the CPU, against exact arithmetic on rounded factors."""

import functools
import json

import numpy as np
import pytest

import networks
from command import save_inputs, train, weft
from networks import normal
from reference import assert_close

BF16 = "--device cpu --precision bf16"


@functools.cache
def problem():
    return json.loads(weft("devices --json").stdout)["cpu"]["bf16_problem"]


@pytest.fixture(autouse=True)
def needs_bf16():
    if problem():
        pytest.skip(problem())


def rounded(x):
    """To the nearest number of 8 significant bits, in float64."""
    fraction, exponent = np.frexp(np.float32(x).astype(np.float64))
    return np.ldexp(np.rint(fraction * 256), exponent - 8)


def test_run():
    w, x = normal(40, 24), normal(10, 40)
    save_inputs(networks.linear(w), {"x": x})
    weft(f"run model.onnx --data data.npz --out y.npz --batch 4 {BF16}")
    assert_close(np.load("y.npz")["y"], rounded(x) @ rounded(w))


@pytest.mark.parametrize("ranks", [None, 2])
def test_training_keeps_float32_weights(ranks):
    """Most of these updates are too small to move a weight that was stored in bfloat16."""
    w, x, label = normal(40, 24), normal(8, 40), normal(8, 24)
    flags = f"--loss mse --optimizer sgd --lr 0.01 --batch 8 --steps 3 {BF16}"
    run = train(networks.linear(w), {"x": x, "label": label}, flags, ranks)
    start, losses = w, []
    for _ in range(3):
        error = rounded(x) @ rounded(w) - label
        losses.append(np.mean(error**2))
        w = w - 0.01 * rounded(x).T @ rounded(2 * error / error.size)
    assert_close(run.column("loss"), losses)
    np.testing.assert_allclose(run.weights["w"] - start, w - start, atol=2e-6)
