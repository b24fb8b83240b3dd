"""Steps that are launched ahead, and a trace of them, on the CUDA back end: on a GPU, or on the
stand-in, which has done a step before the host looks at the one before."""

import re
from collections import Counter
from pathlib import Path

import networks
import test_tables
from command import Run, message_of, save_inputs, train, weft
from networks import normal
from test_cuda import choose_module, pytestmark
from test_timing import intervals_of

__all__ = ["choose_module", "pytestmark"]

FLAGS = "--loss mse --batch 4 --no-shuffle --device cuda --kernels portable"


def test_a_bad_id_is_not_blamed_for_the_loss_before_it():
    data = test_tables.targets([[0]] * 15 + [[5]] + [[0]] * 4)
    data["label"][11] = 1e30
    save_inputs(test_tables.lookup(5, ids=1), data)
    done = weft(f"train model.onnx --data data.npz --out run {FLAGS}", status=1)
    assert re.search("the loss is infinite at step 3", message_of(done))
    assert len(Run(Path("run"), done).column("loss")) == 2


def test_a_trace_times_the_nodes_of_a_replay():
    data = {"x": normal(16, 3), "label": normal(16, 2)}
    train(networks.linear(normal(3, 2)), data, f"{FLAGS} --trace t.json")
    events = intervals_of("t.json")
    batches = [event for event in events if event["name"] == "batch"]
    products = [event for event in events if event["name"] == "matmul"]
    assert Counter(event["name"] for event in events)["update"] == len(batches) == 4
    assert len(products) == 2 * len(batches)  # the layer's, and that for its gradient
    assert all(event["dur"] > 0 for event in products)
    assert [event["ts"] for event in products] == sorted({event["ts"] for event in products})
