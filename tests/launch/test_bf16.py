"""`--precision bf16` on the CPU, against exact arithmetic on rounded factors."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import networks
import written
from command import Run, save_inputs, train, weft
from networks import normal
from reference import assert_close
from test_cuda import workload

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


def test_the_gpt_workload_plans_at_most_60_percent_of_the_activations():
    network, data, _ = workload("gpt")
    save_inputs(network, data)
    plan = "plan model.onnx --data data.npz --loss cross-entropy --batch 256 --device cpu --json"
    sizes = [
        json.loads(weft(f"{plan} --precision {precision}").stdout)["stages"][0]["activation_bytes"]
        for precision in ("bf16", "f32")
    ]
    assert sizes[0] <= 0.6 * sizes[1]


@pytest.mark.parametrize(
    ("name", "ranks", "layout"),
    [
        ("gpt", 2, "--parallel tensor=2"),
        ("gpt", 2, "--parallel pipeline=2 --micro-batches 2"),
        ("gpt", 2, "--parallel data=2 --shard all --micro-batches 2"),
        ("gpt", 3, "--parallel data=3 --shard optimizer"),
        ("gpt", 2, "--parallel data=2 --shard optimizer --transport mpi"),
        ("cnn", 2, "--parallel data=2"),
        ("cnn", 4, "--parallel data=2,tensor=2 --shard all"),
        ("dlrm", 2, "--parallel data=2 --shard all"),
    ],
)
def test_every_layout_learns_what_one_rank_does(name, ranks, layout):
    network, data, flags = workload(name)
    flags += f" --val-data data.npz {BF16}"
    alone, spread = train(network, data, flags), train(network, data, f"{flags} {layout}", ranks)
    for column in ("loss", "val_loss"):
        np.testing.assert_allclose(spread.column(column), alone.column(column), rtol=0.01)
    start = {t.name: numpy_helper.to_array(t) for t in network.model.graph.initializer}
    names = [name for name in alone.weights if not np.array_equal(alone.weights[name], start[name])]
    moves = [
        np.concatenate([np.ravel(run.weights[name] - start[name]) for name in names])
        for run in (spread, alone)
    ]
    assert np.linalg.norm(moves[0] - moves[1]) < 0.05 * np.linalg.norm(moves[1])


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_resumed_run_rounds_the_restored_weights(ranks):
    network, data, flags = workload("cnn")
    flags += f" {BF16} --batch 6"
    whole = train(network, data, flags, ranks)
    command = f"train model.onnx --data data.npz --out parts {flags} --checkpoint-every 2"
    weft(f"{command} --steps 2", ranks)
    resumed = Run(Path("parts"), weft(f"{command} --resume", ranks))
    assert resumed.column("loss") == whole.column("loss")


def test_a_cast_in_the_model_rounds_even_between_fused_nodes():
    body = "a = Add(x, x)  b = Cast<to = 16>(a)  c = Cast<to = 1>(b)  y = Sub(c, a)"
    x = normal(4, 32)
    save_inputs(written.network("(float[N, 32] x) => (float[N, 32] y)", body, {}), {"x": x})
    weft("run model.onnx --data data.npz --out y.npz --device cpu")
    np.testing.assert_array_equal(np.load("y.npz")["y"], rounded(2 * x) - 2 * x)


def run_in_bf16(signature, body, weights, x):
    save_inputs(written.network(signature, body, weights), {"x": x})
    weft(f"run model.onnx --data data.npz --out y.npz {BF16}")
    return np.load("y.npz")["y"]


def test_a_recurrent_state_keeps_its_small_increments():
    """Rounded at each step, the state would never leave 1."""
    steps = "".join(f"d{t} = MatMul(c{t}, v) c{t + 1} = Add(c{t}, d{t}) " for t in range(200))
    body = f"c0 = MatMul(x, w)  {steps}  y = MatMul(c200, w)"
    weights = {"w": np.eye(8, dtype=np.float32), "v": np.eye(8, dtype=np.float32) / 512}
    y = run_in_bf16("(float[N, 8] x) => (float[N, 8] y)", body, weights, np.ones((2, 8), "f"))
    np.testing.assert_allclose(y, (1 + 1 / 512) ** 200, rtol=0.04)


@pytest.mark.parametrize(
    "pool",
    [
        "ReduceMax(p, last)",
        "ReduceMean(p, last)",
        "MaxPool<kernel_shape = [8]>(p)",
        "AveragePool<kernel_shape = [8]>(p)",
    ],
)
def test_a_pooled_probability_is_not_rounded_before_its_logarithm(pool):
    """In bfloat16 a sigmoid of 7 is 1."""
    body = f"""{written.ints("last", 2)} one = Constant<value_float = 1.0>()
        z = MatMul(x, w)  p = Sigmoid(z)  m = {pool}  q = Sub(one, m)  y = Log(q)"""
    weights, x = {"w": np.eye(8, dtype=np.float32)}, np.full((2, 3, 8), 7, "f")
    y = run_in_bf16("(float[N, 3, 8] x) => (float[N, 3, 1] y)", body, weights, x)
    np.testing.assert_allclose(y, np.log(1 - written.sigmoid(7)), rtol=1e-3)
