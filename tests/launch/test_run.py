"""`weft run`."""

import json
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import networks
from command import save_inputs, weft
from networks import normal
from reference import assert_close


@pytest.mark.parametrize("batch", ["", "--batch 4", "--batch 100"])
@pytest.mark.parametrize("ranks", [None, 2, 3, 4])
def test_every_output_is_written_in_the_samples_order(ranks, batch):
    network, x = networks.perceptron(), normal(10, 4)
    save_inputs(network, {"x": x})
    done = weft(f"run model.onnx --data data.npz --out y.npz {batch}", ranks)
    assert done.stdout == "wrote y.npz\n"
    outputs = np.load("y.npz")
    assert sorted(outputs) == ["hidden", "y"]
    assert_close(outputs["y"], network.forward(network.weights, x, None))
    assert_close(outputs["hidden"], networks.hidden_layer(network.weights, x))


@pytest.mark.parametrize(("ranks", "batch"), [(None, 32768), (None, 32769), (2, 32768)])
def test_large_outputs_are_written_where_they_belong(ranks, batch):
    """Or copied there, for the short batch and where a batch's place is not aligned."""
    network, x = networks.perceptron(), normal(100_000, 4)
    save_inputs(network, {"x": x})
    weft(f"run model.onnx --data data.npz --out y.npz --batch {batch}", ranks)
    outputs = np.load("y.npz")
    assert_close(outputs["y"], network.forward(network.weights, x, None))
    assert_close(outputs["hidden"], networks.hidden_layer(network.weights, x))


@pytest.mark.parametrize("flags", ["--kernels best", "--kernels portable --transport mpi"])
def test_batch_norm_uses_its_running_statistics_however_exported(flags):
    network, x = networks.convolutional(), normal(5, 2, 6, 6)
    save_inputs(network, {"x": x})
    weft(f"run model.onnx --data data.npz --normalize x=1,2 --out y.npz {flags}", ranks=2)
    assert_close(np.load("y.npz")["y"], network.forward(network.weights, (x - 1) / 2, None))


def test_safetensors_output():
    network, x = networks.linear(normal(4, 3)), normal(5, 4)
    save_inputs(network, {"x": x})
    weft("run model.onnx --data data.npz --out y.safetensors --device cpu --threads 1")
    content = Path("y.safetensors").read_bytes()
    end = 8 + struct.unpack_from("<Q", content)[0]
    entry = {"dtype": "F32", "shape": [5, 3], "data_offsets": [0, 60]}
    assert json.loads(content[8:end])["y"] == entry
    assert_close(np.frombuffer(content[end:], "<f4").reshape(5, 3), x @ network.weights["w"])


@pytest.mark.parametrize("ranks", [None, 2])
def test_model_without_inputs_needs_no_data(ranks):
    network = networks.assemble([make_node("Tanh", ["w"], ["y"])], [], [3], {"w": normal(2, 3)})
    del network.model.graph.input[:]
    onnx.save(network.model, "model.onnx")
    weft("run model.onnx --out y.npz", ranks)
    assert_close(np.load("y.npz")["y"], np.tanh(network.weights["w"]))
