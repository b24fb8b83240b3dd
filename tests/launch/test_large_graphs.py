"""Nodes with hundreds of inputs, and tensors with hundreds of readers."""

import json

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

from command import save_inputs, train, weft, weights_of
from networks import assemble, constant, normal
from written import assert_trains

MANY = 600


def test_a_weight_is_used_600_times():
    nodes = [make_node("Mul", [f"h{i}" if i else "x", "w"], [f"h{i + 1}"]) for i in range(MANY)]
    nodes.append(make_node("Identity", [f"h{MANY}"], ["y"]))
    net = assemble(nodes, [4], [4], {"w": np.ones(4, np.float32)})
    x = normal(3, 4)
    save_inputs(net, {"x": x, "label": np.zeros_like(x)})
    weft(
        "train model.onnx --data data.npz --loss mse --optimizer sgd --lr 1e-3 --train w --out run"
    )
    slope = 2 * MANY * (x * x).sum(0) / x.size
    np.testing.assert_allclose(weights_of("run/model.onnx")["w"], 1 - 1e-3 * slope, atol=1e-4)


def branching(operator):
    scales = np.linspace(-1, 2, MANY, dtype=np.float32) / (MANY if operator == "Sum" else 1)
    nodes = [make_node("MatMul", ["x", "w"], ["h"])]
    for i, scale in enumerate(scales):
        nodes += [constant(f"s{i}", scale), make_node("Mul", ["h", f"s{i}"], [f"b{i}"])]
    axis = {"axis": 1} if operator == "Concat" else {}
    nodes.append(make_node(operator, [f"b{i}" for i in range(MANY)], ["y"], **axis))

    def forward(weights, x, statistics):
        branches = [x @ weights["w"] * scale for scale in scales]
        return np.hstack(branches) if axis else getattr(np, operator.lower())(branches, axis=0)

    return assemble(nodes, [3], [2 * MANY if axis else 2], {"w": normal(3, 2)}, forward)


@pytest.mark.parametrize(
    ("operator", "ranks"), [("Sum", None), ("Mean", 2), ("Max", None), ("Concat", 2)]
)
def test_a_node_joins_600_branches(operator, ranks):
    assert_trains(branching(operator), normal(6, 3), ranks=ranks)


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [(None, ""), (2, "--parallel tensor=2"), (2, "--parallel data=2 --shard all")],
)
def test_a_table_is_looked_up_100_times(ranks, layout):
    ids = np.random.default_rng(0).integers(0, 900, (4, 100))
    nodes = [make_node("Cast", ["x"], ["ids"], to=TensorProto.INT64)]
    for t in range(100):
        nodes += [constant(f"t{t}", t), make_node("Gather", ["ids", f"t{t}"], [f"i{t}"], axis=1)]
        nodes.append(make_node("Gather", ["table", f"i{t}"], [f"r{t}"]))
    nodes.append(make_node("Sum", [f"r{t}" for t in range(100)], ["y"]))
    table, label = normal(900, 2), normal(4, 2)
    run = train(
        assemble(nodes, [100], [2], {"table": table}),
        {"x": ids.astype(np.float32), "label": label},
        f"--loss mse --optimizer sgd --lr 0.5 {layout}",
        ranks,
    )
    slopes = 2 * (table[ids].sum(1) - label) / label.size
    np.subtract.at(table, ids, 0.5 * slopes[:, None])
    np.testing.assert_allclose(run.weights["table"], table, atol=1e-4)


def windows(length, starts):
    """The sum of tanh(h[:, t : t + 3]) over `starts`, and of the mean of all of h."""
    nodes = [make_node("MatMul", ["x", "w"], ["h"]), constant("axis", [1])]
    nodes.append(make_node("ReduceMean", ["h"], ["mean"], axes=[1]))
    for i, start in enumerate(starts):
        nodes += [constant(f"a{i}", [start]), constant(f"b{i}", [start + 3])]
        nodes.append(make_node("Slice", ["h", f"a{i}", f"b{i}", "axis"], [f"c{i}"]))
        nodes.append(make_node("Tanh", [f"c{i}"], [f"t{i}"]))
    nodes.append(make_node("Sum", ["mean", *(f"t{i}" for i in range(len(starts)))], ["y"]))

    def forward(weights, x, statistics):
        h = x @ weights["w"]
        return h.mean(1, keepdims=True) + sum(np.tanh(h[:, t : t + 3]) for t in starts)

    return assemble(nodes, [2], [3], {"w": normal(2, length) / 8}, forward)


@pytest.mark.parametrize("ranks", [None, 2])
def test_slices_overlap_repeat_and_leave_gaps(ranks):
    assert_trains(
        windows(32, [2, 3, 4, 5, 6, 6, 12, 16, 16, 21, 27, 25]), normal(6, 2), ranks=ranks
    )


def test_the_gradient_of_slices_grows_with_their_number_and_not_its_square():
    def planned_bytes(length):
        net = windows(length, range(length - 3))
        save_inputs(net, {"x": normal(6, 2), "label": normal(6, 3)})
        plan = json.loads(weft("plan model.onnx --data data.npz --loss mse --json").stdout)
        return plan["stages"][0]["activation_bytes"]

    assert planned_bytes(500) < 12 * planned_bytes(50)
