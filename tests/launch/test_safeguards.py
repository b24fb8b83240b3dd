"""Where a run could lose the user's files, or report a number that means nothing."""

from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node

import networks
from command import assert_refused, message_of, save_inputs, train, weft
from networks import classes, normal
from reference import IGNORED

TRAIN = "train model.onnx --data data.npz --out out"


@pytest.mark.parametrize("ranks", [None, 2])
def test_weights_that_the_last_step_ruins_do_not_replace_a_model(ranks):
    """The root's slope at 0 is infinite, while the loss there is finite."""
    nodes = [make_node("Mul", ["x", "w"], ["product"]), make_node("Sqrt", ["product"], ["y"])]
    network = networks.assemble(nodes, [3], [3], {"w": np.ones(3, np.float32)})
    save_inputs(network, {"x": np.ones((4, 3)), "label": normal(4, 3)})
    weft(f"{TRAIN} --loss mse")
    good = Path("out/model.onnx").read_bytes()
    save_inputs(network, {"x": np.zeros((4, 3)), "label": normal(4, 3)})
    done = weft(f"{TRAIN} --loss mse --overwrite", ranks, status=1)
    assert '"w" has become NaN or infinite' in message_of(done)
    assert Path("out/model.onnx").read_bytes() == good


def test_validation_without_a_counted_label_has_no_loss():
    np.savez("ignored.npz", x=normal(3, 4), label=np.full(3, IGNORED))
    run = train(networks.perceptron(), classes(4), "--loss cross-entropy --val-data ignored.npz")
    assert run.records("val_loss") == [{"step": 1, "epoch": 1, "val_loss": None}]


def test_training_does_not_save_over_the_model_that_it_reads():
    save_inputs(networks.perceptron(), classes(4))
    assert_refused(f"{TRAIN} --loss cross-entropy --out . --overwrite", ["the model being read"])


@pytest.mark.parametrize("ranks", [None, 2])
def test_inference_does_not_write_over_its_data(ranks):
    save_inputs(networks.perceptron(), classes(4))
    assert_refused("run model.onnx --data data.npz --out ./data.npz", ["data.npz", "--data"], ranks)


@pytest.mark.parametrize("label", [255, -1, 1.5])
def test_bce_refuses_a_label_that_is_no_probability(label):
    labels = np.array([[0, 1, 0.5], [1, label, 0]])
    save_inputs(networks.perceptron(), {"x": normal(2, 4), "label": labels})
    assert_refused(f"{TRAIN} --loss bce", [f"holds {label} at row 1", "0 to 1"])


def test_an_array_given_by_a_name_that_nothing_reads_is_refused():
    save_inputs(networks.perceptron(), classes(4))
    np.save("better.npy", classes(4, seed=2)["label"])
    assert_refused(f"{TRAIN} --loss cross-entropy --data labels=better.npy", ['"labels"'])


def test_a_missing_array_is_reported_with_its_file():
    save_inputs(networks.perceptron(), classes(4))
    np.savez("held.npz", x=normal(3, 4))
    assert_refused(f"{TRAIN} --loss cross-entropy --val-data held.npz", ["held.npz", '"label"'])
