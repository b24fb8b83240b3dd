"""Models with weft's record: hand-built ones against NumPy, and those that are damaged."""

import json
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import helper

import records
from command import ROOT, assert_refused, train, weft, weights_of
from records import FLOAT, constant, mark, node, seal

VERSION_1 = ROOT / "tests/fuzz/seeds/record-v1.onnx"
FLAGS = "--loss cross-entropy --optimizer sgd --lr 0.5 --batch 5 --no-shuffle"
TRAIN = f"train model.onnx --data data.npz --out run {FLAGS}"
DATA = records.draw(0, x=(13, 3), noise=(13, 4), shift=(13, 4))
DATA |= {"ids": np.arange(13) % 5, "label": np.arange(13) % 3}
BATCHES = [{name: array[at : at + 5] for name, array in DATA.items()} for at in (0, 5, 10)]


def trained(model, flags="", ranks=None, data=DATA):
    return train(SimpleNamespace(model=model), data, f"{FLAGS} {flags}", ranks)


def save(model, data=DATA):
    onnx.save(model, "model.onnx")
    np.savez("data.npz", **data)


def assert_state(found, expected, tolerance=2e-5):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, tolerance, tolerance, err_msg=name)


def stateful_reference(batches, parameters="w1 table w2"):
    forward = records.stateful_training
    return records.sgd(records.stateful(), forward, parameters.split(), batches, 0.5)


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [
        (None, ""),
        (2, "--parallel data=2 --shard all --micro-batches 2"),
        (2, "--parallel pipeline=2 --micro-batches 2"),
        (2, "--parallel tensor=2"),
    ],
)
def test_each_graph_serves_its_purpose_and_buffers_follow_their_bindings(ranks, layout):
    run = trained(onnx.load(VERSION_1), f"--epochs 1 --val-data data.npz {layout}", ranks)
    _, state = stateful_reference(BATCHES)
    assert_state(run.weights, state)
    expected = records.cross_entropy(records.stateful_logits(state, DATA), DATA["label"])
    assert run.column("val_loss") == pytest.approx([expected], rel=1e-5)


@pytest.mark.parametrize(("cumulative", "ranks"), [(False, None), (True, None), (True, 2)])
def test_batch_norm_counts_its_calls_and_modes_are_as_written(cumulative, ranks):
    model = records.normalizing(cumulative)
    run = trained(model, "--epochs 1 --lr 0.1", ranks)

    def forward(state, _, batch):
        return records.normalizing_training(state, batch, cumulative)

    _, state = records.sgd(model, forward, ["w"], BATCHES, 0.1)
    assert_state(run.weights, state, 2e-4)
    assert "eval mode" not in run.done.stderr
    if ranks or cumulative:
        return
    weft(f"run {run.folder}/model.onnx --data data.npz --out y.npz")
    y, dropped = np.load("y.npz")["y"], np.load("y.npz")["dropped"]
    np.testing.assert_allclose(y, records.normalized(DATA["x"] @ state["w"]), atol=2e-4)
    assert set((dropped / y).ravel()) == {0, 2}
