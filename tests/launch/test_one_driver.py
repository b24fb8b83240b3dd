"""The command and the library's model handle give the same results and the same errors."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node

import networks
import reference
import test_ragged
from command import (
    LIBRARY,
    PROGRAM,
    client_environment,
    command_line,
    message_of,
    save_inputs,
    train,
    weft,
    weights_of,
)
from networks import normal
from reference import assert_close, assert_same_weights

CROSS_ENTROPY, MSE = 0, 2
OPTIONS = {"optimizer": 0, "learning_rate": 0.3, "batch": 4, "epochs": 2}
FLAGS = "--optimizer sgd --lr 0.3 --batch 4 --epochs 2 --no-shuffle"
TRAIN = f"train model.onnx --data data.npz --out run {FLAGS}"


def through_the_handle(ranks=None, **options):
    """The losses and the error, which all ranks must share."""
    *launcher, _ = command_line("", ranks)
    client = [sys.executable, Path(__file__).with_name("handle_client.py"), LIBRARY]
    line = [*launcher, *client, json.dumps(OPTIONS | options)]
    done = subprocess.run(line, capture_output=True, text=True, env=client_environment())
    assert done.returncode == 0, done.stderr
    found = [json.loads(Path(f"handle{rank}.json").read_text()) for rank in range(ranks or 1)]
    assert found == found[:1] * len(found)
    return found[0]["losses"], found[0]["error"]


@pytest.mark.parametrize(
    ("ranks", "strategy"), [(None, {}), (3, {}), (2, {"data": 2, "micro_batches": 2})]
)
def test_ragged_inputs(ranks, strategy):
    network = test_ragged.bags("default")
    save_inputs(network, test_ragged.DATA)
    losses, error = through_the_handle(ranks, loss=MSE, **strategy)
    assert error is None
    batches = reference.batches(range(9), 4) * 2
    expected = reference.train(network, test_ragged.NUMBERED, batches, "mse")
    assert_close(losses, expected.losses)
    assert_same_weights(weights_of("handle.onnx"), expected.weights[-1])
    y = np.concatenate([np.load(f"y{rank}.npy") for rank in range(ranks or 1)])
    assert_close(y, network.forward(expected.weights[-1], range(9), None))


@pytest.mark.parametrize(
    ("name", "offsets", "naming"),
    [
        ("tags", [0, 3, 2, 2, 3, 4, 4, 5, 6, 6], '"tags.offsets": falls from 3 to 2 at row 2'),
        ("weights", [0, 1, 2, 3, 8, 11, 11, 13, 14, 18], '"weights.offsets" differ'),
        ("tags", None, 'needs an array "tags.offsets"'),
    ],
)
def test_bad_offsets(name, offsets, naming):
    data = test_ragged.DATA | {f"{name}.offsets": offsets}
    data = {key: array for key, array in data.items() if array is not None}
    save_inputs(test_ragged.bags("default"), data)
    assert naming in message_of(weft(f"{TRAIN} --loss mse", status=2))
    assert naming in through_the_handle(loss=MSE)[1]


def test_a_class_axis_in_doubt():
    """The last batch has one row."""
    nodes = [make_node("Mul", ["x", "scale.weight"], ["y"])]
    network = networks.assemble(nodes, [3, 3], [3, 3], {"scale.weight": normal(3, 3)})
    data = {"x": normal(9, 3, 3), "label": np.random.default_rng(0).integers(0, 3, (9, 3))}
    save_inputs(network, data)
    _, error = through_the_handle(loss=CROSS_ENTROPY)
    assert "--class-axis" in error
    assert message_of(weft(f"{TRAIN} --loss cross-entropy", status=2)) == f"weft: {error}"

    logits = np.moveaxis(data["x"][:4] * network.weights["scale.weight"], 1, -1)
    losses, _ = through_the_handle(loss=CROSS_ENTROPY, class_axis=1)
    assert_close(losses[0], reference.cross_entropy(logits, data["label"][:4]))
    run = train(network, data, f"{FLAGS} --loss cross-entropy --class-axis 1")
    assert_close(losses, run.column("loss"))
    assert_same_weights(weights_of("handle.onnx"), run.weights)


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_loss_that_is_not_finite(ranks):
    label = normal(9, 2)
    label[7] = 1e30  # whose square overflows
    save_inputs(networks.linear(normal(3, 2)), {"x": normal(9, 3), "label": label})
    losses, error = through_the_handle(ranks, loss=MSE)
    assert len(losses) == 1
    assert error.startswith("the loss is infinite at step 2")
    assert message_of(weft(f"{TRAIN} --loss mse", ranks, status=1)) == f"weft: {error}"


@pytest.mark.parametrize("ranks", [None, 2])
def test_an_output_that_loses_its_axis_of_one_row(ranks):
    """As after PyTorch's squeeze(). Every rank gets it whole, and no class is taken for a row."""
    nodes = [make_node("MatMul", ["x", "fc.weight"], ["h"]), make_node("Squeeze", ["h"], ["y"])]
    network = networks.assemble(nodes, [4], [3], {"fc.weight": normal(4, 3)})
    network.model.graph.output[0].type.tensor_type.ClearField("shape")
    data = {"x": normal(1, 4), "label": normal(1, 3)}
    save_inputs(network, data)
    assert through_the_handle(ranks, loss=MSE, batch=1, epochs=0) == ([], None)
    for rank in range(ranks or 1):
        np.testing.assert_allclose(
            np.load(f"y{rank}.npy"), data["x"][0] @ network.weights["fc.weight"], atol=1e-6
        )


def test_ranks_that_were_given_different_flags():
    save_inputs(networks.perceptron(), networks.classes(9))
    line = f"{TRAIN} --loss cross-entropy"
    done = weft(f"{line} : -np 1 {PROGRAM} {line} --seed 3", ranks=1, status=2)
    assert "the ranks differ in the option `seed`" in message_of(done)
    assert not Path("run").exists()
