"""--augment and --whole give every layout the same batches. The pictures themselves are checked in
tests/python/test_pictures.py."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import reference
from command import Run, assert_refused, save_inputs, train, weft
from networks import classes, normal
from reference import SGD_FLAGS, assert_close, assert_trained_as
from written import network

TRAIN = "train model.onnx --data data.npz --out out --loss cross-entropy"
EDGES = np.random.default_rng(0).integers(0, 9, (2, 40))
GRAPH = {**classes(9), "edges": EDGES}


def convolution():
    return network(
        "(float[n, 2, 6, 6] x) => (float[n, 3] y)",
        "c = Conv(x, filters) f = Flatten(c) y = MatMul(f, w)",
        {"filters": normal(2, 2, 3, 3) / 4, "w": normal(32, 3) / 6},
    )


def test_augmentation_is_alike_on_other_ranks_and_after_a_resume():
    data = {**classes(14), "x": normal(14, 2, 6, 6)}
    plain = f"--loss cross-entropy {SGD_FLAGS} --batch 6 --normalize x=1:-1,2:3"
    augment = "--augment x=resized-crop:0.5,pad-crop:2,flip"
    expected = train(convolution(), data, f"{plain} {augment} --steps 5")
    start = f"train model.onnx --data data.npz --out out {plain}"
    weft(f"{start} {augment} --steps 2")
    assert_refused(f"{start} --steps 5 --resume", ["--augment was x=resized-crop:0.5,", "left out"])
    resumed = Run(Path("out"), weft(f"{start} {augment} --steps 5 --resume --micro-batches 2", 2))
    assert_close(resumed.column("loss"), expected.column("loss"))

    weft("export model.onnx --checkpoint out --out exported.onnx")
    assert [(entry.key, entry.value) for entry in onnx.load("exported.onnx").metadata_props] == [
        ("weft.normalize.v1.x", "1:-1,2:3")
    ]
    assert_refused(
        "plan model.onnx --data data.npz --loss cross-entropy --normalize x=1:2:3,1", ["3 channels"]
    )
    np.savez("data.npz", x=normal(14, 2, 8, 8), label=data["label"])
    assert_refused(f"{start} {augment} --overwrite", ["--augment keeps the size", "[14, 2, 8, 8]"])


def graph_network():
    """Each node adds the features of the nodes that point at it to its own."""

    def forward(w, x):
        links = np.zeros((len(x), len(x)))
        np.add.at(links, (EDGES[1], EDGES[0]), 1)
        return np.tanh(x @ w["a"] + links @ x @ w["a"]) @ w["b"]

    return network(
        "(float[n, 4] x, int64[2, e] edges) => (float[n, 3] y)",
        """zero = Constant<value_int = 0>() one = Constant<value_int = 1>()
        last = Constant<value_ints = [1]>() h = MatMul(x, a)
        sources = Gather(edges, zero) targets = Gather(edges, one) to = Unsqueeze(targets, last)
        sent = Gather(h, sources) s = ScatterND<reduction = "add">(h, to, sent)
        t = Tanh(s) y = MatMul(t, b)""",
        {"a": normal(4, 6) / 4, "b": normal(6, 3)},
        forward,
    )


@pytest.mark.parametrize(("ranks", "layout"), [(None, ""), (2, "--parallel data=2")])
def test_a_graphs_nodes_stay_in_place_beside_its_edges(ranks, layout):
    net = graph_network()
    flags = f"--loss cross-entropy {SGD_FLAGS} --whole edges --epochs 2 --val-data data.npz"
    run = train(net, GRAPH, f"{flags} {layout}", ranks)
    expected = reference.train(net, GRAPH, [range(9)] * 3)
    assert_close(run.column("loss"), expected.losses[:2])
    assert_close(run.column("val_loss"), expected.losses[1:])


def test_samples_that_only_look_into_a_whole_array_are_cut():
    """The table has as many rows as there are samples, and is not cut with them."""
    table = normal(9, 4, seed=3)
    net = network(
        "(float[n, 4] x, float[k, 4] table) => (float[n, 3] y)",
        "t = Transpose(table) s = MatMul(x, t) h = MatMul(s, table) y = MatMul(h, w)",
        {"w": normal(4, 3) / 20},
        lambda w, x: x @ table.T @ table @ w["w"],
    )
    data = {**classes(9), "table": table}
    flags = "--whole table --batch 4"
    run = train(net, data, f"--loss cross-entropy {SGD_FLAGS} {flags} --no-shuffle", 2)
    assert_trained_as(run, reference.train(net, data, reference.batches(range(9), 4)))
    weft(f"run model.onnx --data data.npz --out y.npz {flags}")
    assert_close(np.load("y.npz")["y"], net.forward(net.weights, data["x"], None))


def test_refusals_about_whole_arrays():
    save_inputs(graph_network(), GRAPH)
    assert_refused(TRAIN, ['"edges" has 2 rows', "--whole NAME"])
    assert_refused(f"{TRAIN} --whole edge", ['did you mean "edges"'])
    assert_refused(f"{TRAIN} --whole label", ["labels need a row for each sample"])
    assert_refused(f"{TRAIN} --whole edges --batch 4", ["by their place", "--batch 9"])
    assert_refused(
        "run model.onnx --data data.npz --out y.npz --whole edges --batch 4", ["leave out --batch"]
    )
