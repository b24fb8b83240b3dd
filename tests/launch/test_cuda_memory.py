"""The planner predicts what a GPU's worker allocates, with the savings of the worker's passes."""

import json
import re

import numpy as np
import pytest
from onnx.helper import make_node

import test_cuda
from command import train, weft
from networks import assemble, linear, normal
from test_cuda import choose_module, on_stand_in  # noqa: F401
from test_cuda_blocks import transformer

pytestmark = [test_cuda.pytestmark, on_stand_in]


def many_classes():
    data = {"x": normal(1, 16), "label": np.zeros(1, np.int64)}
    return linear(normal(16, 8192)), data, "cross-entropy"


def gated_blocks():
    return *transformer("rms_norm", True, length=16, width=8, hidden=256, depth=8), "mse"


def normalized_convolutions():
    nodes, weights, x = [], {}, "x"
    for i in range(12):
        names = [f"{kind}{i}" for kind in ("filters", "scale", "shift", "mean", "var")]
        weights |= {name: np.ones(16, np.float32) for name in names}
        weights[names[0]] = normal(16, 16, 1, 1)
        results = [f"norm{i}", f"new_mean{i}", f"new_var{i}"]
        nodes += [
            make_node("Conv", [x, names[0]], [f"conv{i}"]),
            make_node("BatchNormalization", [f"conv{i}", *names[1:]], results, training_mode=1),
            make_node("Relu", results[:1], [x := f"relu{i}"]),
        ]
    nodes.append(make_node("GlobalAveragePool", [x], ["y"]))
    data = {"x": normal(1, 16, 8, 8), "label": normal(1, 16, 1, 1)}
    return assemble(nodes, [16, 8, 8], [16, 1, 1], weights, None), data, "mse"


@pytest.mark.parametrize("model", [many_classes, gated_blocks, normalized_convolutions])
def test_the_prediction_grows_with_the_batch_as_the_allocations_do(model, monkeypatch):
    monkeypatch.setenv("STAND_IN_IDLE", "1")
    monkeypatch.setenv("STAND_IN_LIST", "1")
    network, data, loss = model()
    data = {name: np.repeat(array[:1], 2048, axis=0) for name, array in data.items()}
    allocated, predicted = [], []
    for batch in 512, 1024:
        flags = f"--loss {loss} --batch {batch} --device cuda --precision bf16"
        listed = train(network, data, f"{flags} --steps 2").done.stdout
        allocated.append(int(re.search(r"^memory\t(\d+)", listed, re.MULTILINE)[1]))
        plan = json.loads(weft(f"plan model.onnx --data data.npz {flags} --json").stdout)
        predicted.append(plan["chosen"]["memory_bytes"])
    assert np.diff(predicted) == pytest.approx(np.diff(allocated), rel=0.15)
