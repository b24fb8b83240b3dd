"""Ragged arrays and EmbeddingBag, on the models that bags/export.py writes."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import reference
from command import assert_refused, save_inputs, train, weft, weights_of
from networks import Network, normal
from reference import SGD_FLAGS, assert_close, assert_same_weights, assert_trained_as

PADDING = {"torchscript": None, "default": 1, "unoptimized": 1}
FLAGS = f"--loss mse {SGD_FLAGS} --batch 4 --epochs 2"
RANDOM = np.random.default_rng(0)
OFFSETS = np.cumsum([0, 2, 0, 1, 5, 3, 0, 2, 1, 4])
TAG_OFFSETS = np.cumsum([0, 1, 1, 0, 1, 1, 0, 1, 1, 0])  # a batch's room equals its samples
DATA = {
    "ids": RANDOM.integers(0, 7, OFFSETS[-1]),
    "ids.offsets": OFFSETS,
    "weights": normal(OFFSETS[-1]),
    "weights.offsets": OFFSETS,
    "tags": np.array([1, 3, 3, 0, 6, 2], np.uint8),
    "tags.offsets": TAG_OFFSETS.astype(">i4"),
    "grid": np.array([[1, 1], *RANDOM.integers(0, 7, (8, 2))]),
    "label": normal(9, 2),
}
NUMBERED = {"x": np.arange(9), "label": DATA["label"]}


def bags(export):
    """Its `forward` takes the numbers of samples of DATA."""

    def rows(table, ids):
        return table[[int(i) for i in ids if i != PADDING[export]]]

    def sample(weights, n):
        own = slice(*OFFSETS[n : n + 2])
        factors = DATA["weights"][own][DATA["ids"][own] != PADDING[export]]
        tags = rows(weights["averaged.weight"], DATA["tags"][slice(*TAG_OFFSETS[n : n + 2])])
        grid = rows(weights["highest.weight"], DATA["grid"][n])
        summed = factors @ rows(weights["summed.weight"], DATA["ids"][own])
        return summed + tags.sum(0) / max(len(tags), 1) + (grid.max(0) if len(grid) else 0)

    path = Path(__file__).parent / "bags" / f"{export}.onnx"
    tables = {name: array for name, array in weights_of(path).items() if array.shape == (7, 2)}
    return Network(
        onnx.load(path), tables, lambda w, x, _: np.array([sample(w, int(n)) for n in x])
    )


@pytest.mark.parametrize("ranks", [None, 2, 3, 4])
@pytest.mark.parametrize("export", PADDING)
def test_training_and_validation(export, ranks):
    network = bags(export)
    run = train(network, DATA, f"{FLAGS} --no-shuffle --val-data data.npz", ranks)
    expected = reference.train(network, NUMBERED, reference.batches(range(9), 4) * 2, "mse")
    assert_trained_as(run, expected)
    y = network.forward(expected.weights[-1], range(9), None)
    assert_close(run.column("val_loss")[-1], ((y - DATA["label"]) ** 2).mean())
    assert onnx.load(run.folder / "model.onnx").graph.node == network.model.graph.node


def test_bags_of_sharded_tables_in_micro_batches():
    network = bags("default")
    flags = f"{FLAGS} --no-shuffle --parallel data=2,tensor=2 --shard all --micro-batches 2"
    expected = reference.train(network, NUMBERED, reference.batches(range(9), 4) * 2, "mse")
    assert_trained_as(train(network, DATA, flags, 4), expected)


def test_shuffling_keeps_a_sample_together():
    network = bags("default")
    run = train(network, DATA, f"--loss mse {SGD_FLAGS} --batch 9 --epochs 3", ranks=3)
    assert_trained_as(run, reference.train(network, NUMBERED, [range(9)] * 3, "mse"))
    alone, shared = (train(network, DATA, FLAGS, ranks) for ranks in (None, 4))
    assert_same_weights(shared.weights, alone.weights)


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize(
    ("data", "copies"),
    [("data.npz", 1), ("data.npz --data data.npz --batch 4", 2), ("plain.npz", 1)],
)
def test_run(data, copies, ranks):
    network = bags("default")
    save_inputs(network, DATA)
    plain = {name: array for name, array in DATA.items() if "." not in name}
    np.savez("plain.npz", starts=OFFSETS[:-1], bounds=TAG_OFFSETS, **plain)
    weft(f"run model.onnx --out y.npz --data {data}", ranks)
    assert_close(np.load("y.npz")["y"], network.forward(network.weights, [*range(9)] * copies, 0))


@pytest.mark.parametrize(
    ("offsets", "naming"),
    [
        ([1, 1, 2, 2, 3, 4, 4, 5, 6, 6], "starts at 1"),
        ([0, 3, 2, 2, 3, 4, 4, 5, 6, 6], "falls from 3 to 2 at row 2"),
        ([0, 1, 2, 2, 3, 4, 4, 5, 5, 5], "ends at 5"),
        ([0, 1, 2, 2, 3, 4, 4, 5, 6], "gives 8 samples"),
        ([0, 1.5, 2, 2, 3, 4, 4, 5, 6, 6], "holds 1.5"),
        (None, "needs an array"),
    ],
)
def test_bad_offsets_are_refused(offsets, naming):
    data = DATA | {"tags.offsets": offsets}
    save_inputs(bags("default"), {name: array for name, array in data.items() if array is not None})
    assert_refused(f"train model.onnx --data data.npz --out run {FLAGS}", ["tags.offsets", naming])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("export", ["torchscript", "default"])
def test_bad_weights_are_found_before_the_first_step(export, order):
    network = bags(export)
    inputs = list(network.model.graph.input)[::order]
    network.model.graph.ClearField("input")
    network.model.graph.input.extend(inputs)
    save_inputs(network, DATA | {"weights": np.append(DATA["weights"][:-1], np.nan)})
    assert_refused(f"train model.onnx --data data.npz --out run {FLAGS}", ['"weights"', "nan"])
    assert not Path("run").exists()


def test_weights_must_be_cut_like_their_ids():
    save_inputs(bags("default"), DATA | {"weights.offsets": [0, 1, *OFFSETS[2:]]})
    assert_refused("run model.onnx --data data.npz --out y.npz", ["weights.offsets", "differ"])


@pytest.mark.parametrize(
    ("operator", "name"), [("Abs", "ids"), ("Shape", "ids"), ("Abs", "starts")]
)
def test_only_bags_may_read_a_ragged_input(operator, name):
    network = bags("torchscript")
    network.model.graph.node.append(make_node(operator, [name], ["z"], "other"))
    network.model.graph.output.append(onnx.helper.make_tensor_value_info("z", 7, None))
    save_inputs(network, DATA)
    assert_refused("run model.onnx --data data.npz --out y.npz", ["is ragged", "node other"])


def nodes_within(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_within(attribute.g)


@pytest.mark.parametrize(
    ("export", "old", "new", "naming"),
    [
        ("torchscript", "ReduceSum", "ReduceMin", "depends on the data"),
        ("torchscript", "Mul", "Add", "depends on the data"),
        ("default", "Not", "Identity", "depends on the data"),
        ("unoptimized", "Less", "LessOrEqual", "depends on the data"),
        ("torchscript", "ReduceMean", "ReduceMax", 'mode "max"'),
    ],
)
def test_other_loops_are_refused(export, old, new, naming):
    network = bags(export)
    next(node for node in nodes_within(network.model.graph) if node.op_type == old).op_type = new
    save_inputs(network, DATA)
    is_bag = new == "ReduceMax"
    arguments = "run model.onnx --data data.npz --out y.npz"
    assert_refused(arguments, [naming if is_bag else "straight to an EmbeddingBag"])
    assert naming in json.loads(weft("inspect model.onnx --json").stdout)["problem"]


@pytest.mark.parametrize("export", PADDING)
def test_inspect_lists_bags(export):
    save_inputs(bags(export), DATA)
    found = json.loads(weft("inspect model.onnx --json").stdout)
    assert (found["runs"], found["parameters"]) == (True, 42)
    assert {entry["type"]: entry["count"] for entry in found["operators"]}["EmbeddingBag"] == 3


@pytest.mark.parametrize("which", [slice(0, None, 2), slice(1, None, 2)], ids=["outer", "inner"])
def test_carried_values_may_come_in_either_order(which):
    network = bags("default")
    for loop in [n for n in nodes_within(network.model.graph) if n.op_type == "Loop"][which]:
        body = loop.attribute[0].g
        for values in (loop.input, loop.output, body.input, body.output):
            values.append(values.pop(-2))
    save_inputs(network, DATA)
    weft("run model.onnx --data data.npz --out y.npz")
    assert_close(np.load("y.npz")["y"], network.forward(network.weights, range(9), None))
