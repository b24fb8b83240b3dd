"""Where samples lie is found from the graph, so sizes that happen to be equal mislead nothing."""

import json

import numpy as np
import pytest

import reference
from command import assert_refused, save_inputs, train, weft
from networks import normal
from reference import SGD_FLAGS, assert_close, assert_trained_as, batches
from written import assert_runs, assert_trains, ints, network, softmax

RUN = "run model.onnx --data data.npz --out y.npz"
TRAIN = "train model.onnx --data data.npz --out out --loss mse"
W = {"w": normal(4, 4)}
SIZE_OF_X = "size = Shape<end = 1>(x)\n"
ROW_NUMBERS = f"""{SIZE_OF_X} n = Squeeze(size)
    zero = Constant<value_int = 0>() one = Constant<value_int = 1>() rows = Range(zero, n, one)
"""


def over_steps(shape="[n, 4, 4]", result="", body="y = Identity(h)"):
    """h is [steps, samples, 4]."""
    start = "p = MatMul(x, w) h = Transpose<perm = [1, 0, 2]>(p)\n"
    return network(
        f"(float{shape} x) => (float{result or '[]'} y)",
        start + body,
        W,
        lambda w, x: (x @ w["w"]).swapaxes(0, 1),
    )


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize("batch", [1, 4, 5])
def test_batches_are_joined_on_the_axis_of_the_samples(batch, ranks):
    net, x = over_steps(), normal(12, 4, 4)
    save_inputs(net, {"x": x})
    weft(f"{RUN} --batch {batch}", ranks)
    assert_close(np.load("y.npz")["y"], net.forward(W, x, None))


@pytest.mark.parametrize("shape", [(-1, 4), (-1,), (4, -1)])
def test_samples_that_are_merged_with_another_axis_are_joined_in_order(shape):
    net, x = over_steps(body=ints("to", *shape) + "y = Reshape(h, to)"), normal(10, 4, 4)
    save_inputs(net, {"x": x})
    weft(f"{RUN} --batch 4")
    assert_close(np.load("y.npz")["y"], net.forward(W, x, None).reshape(shape))


def test_labels_meet_an_outputs_samples_on_their_own_axis():
    data = {"x": normal(8, 4, 4), "label": normal(8, 4, 4, seed=1)}
    run = train(over_steps(), data, f"--loss mse {SGD_FLAGS} --batch 4 --no-shuffle")
    samples_first = network("(float[n] x) => (float[n] y)", "", W, lambda w, x: x @ w["w"])
    assert_trained_as(run, reference.train(samples_first, data, batches(range(8), 4), "mse"))


def test_an_output_without_samples_is_written_once():
    net = network("(float[n, 4] x) => (float[n, 4] z, float[4, 4] y)", "z = Relu(x) y = Neg(w)", W)
    save_inputs(net, {"x": normal(8, 4)})
    weft(f"{RUN} --batch 4")
    assert_close(np.load("y.npz")["y"], -W["w"])


MIXERS = {
    "ReduceMean": (ints("first", 0) + "m = ReduceMean(x, first) y = Sub(x, m)"),
    "Softmax": "y = Softmax<axis = 0>(x)",
    "MatMul": "t = Transpose(x) s = MatMul(x, t) y = MatMul(s, x)",
    "CumSum": "first = Constant<value_int = 0>() s = CumSum(x, first) y = MatMul(s, w)",
    "Div": SIZE_OF_X + "n = Cast<to = 1>(size) y = Div(x, n)",
    "Sub": SIZE_OF_X + "i = Cast<to = 7>(x) d = Sub(i, size) y = Cast<to = 1>(d)",
    "Mul": SIZE_OF_X
    + "n = Cast<to = 1>(size) four = Shape<start = 1>(x) v = Expand(n, four) y = Mul(x, v)",
    "Add": ROW_NUMBERS + ints("last", 1) + "c = Unsqueeze(rows, last) f = Cast<to = 1>(c) "
    "y = Add(x, f)",
}


@pytest.mark.parametrize("mixer", MIXERS)
def test_an_output_that_depends_on_its_batch_is_not_joined(mixer):
    body = MIXERS[mixer].replace("y = ", "h = ") + " y = MatMul(h, w)"
    save_inputs(network("(float[n, 4] x) => (float[n, 4] y)", body, W), {"x": normal(8, 4)})
    assert_refused(f"{RUN} --batch 4", ['output "y"', f"{mixer} node", "--sample-axis y=0"])
    weft(RUN)
    weft(f"{RUN} --batch 8")


def test_the_flag_joins_such_an_output():
    body = "h = Softmax<axis = 0>(x) y = MatMul(h, w)"
    x = normal(8, 4)
    save_inputs(network("(float[n, 4] x) => (float[n, 4] y)", body, W), {"x": x})
    weft(f"{RUN} --batch 4 --sample-axis y=0")
    expected = np.concatenate([softmax(half.T).T for half in np.split(x, 2)]) @ W["w"]
    assert_close(np.load("y.npz")["y"], expected)
    for flag, naming in [("y", "NAME=AXIS"), ("z=0", "no such"), ("y=2", "shape"), ("x=1", "0")]:
        assert_refused(f"{RUN} --batch 4 --sample-axis {flag}", [f"--sample-axis {flag}", naming])


PICK = "t = ReduceSum<keepdims = 0>(x, last) i = ArgMax<axis = 1, keepdims = 0>(t)\n"
OWN_ROWS = {
    "by coordinates": "r = Unsqueeze(rows, last) c = Unsqueeze(i, last) "
    "ids = Concat<axis = 1>(r, c) y = GatherND(x, ids)",
    "steps first": "r = Unsqueeze(rows, last) c = Unsqueeze(i, last) ids = Concat<axis = 1>(c, r) "
    "steps = Transpose<perm = [1, 0, 2]>(x) y = GatherND(steps, ids)",
    "flattened": "four = Constant<value_int = 4>() starts = Mul(rows, four) ids = Add(i, starts) "
    "flat = Flatten<axis = 2>(x) y = Gather(flat, ids)",
}


@pytest.mark.parametrize("form", OWN_ROWS)
def test_picking_a_position_of_each_sample_keeps_them_apart(form):
    net = network(
        "(float[n, 4, 4] x) => (float[n, 4] y)",
        ROW_NUMBERS + ints("last", -1) + PICK + OWN_ROWS[form],
        {},
        lambda w, x: x[np.arange(len(x)), x.sum(-1).argmax(1)],
    )
    assert_runs(net, normal(10, 4, 4), "--batch 4")


def test_writing_a_position_of_each_sample_keeps_them_apart():
    def forward(_, x):
        y = x.copy()
        y[np.arange(len(x)), x.argmax(1)] = x.sum(1)
        return y

    body = """i = ArgMax<axis = 1>(x) r = Unsqueeze(rows, last) ids = Concat<axis = 1>(r, i)
        s = ReduceSum<keepdims = 0>(x, last) y = ScatterND(x, ids, s)"""
    signature = "(float[n, 4] x) => (float[n, 4] y)"
    net = network(signature, ROW_NUMBERS + ints("last", -1) + body, {}, forward)
    assert_runs(net, normal(10, 4), "--batch 4")


SORTED = f"""{ROW_NUMBERS} {ints("last", -1)} t = ReduceSum<keepdims = 0>(x, last)
    keys, order = TopK(t, size) s = Gather(x, order) c = Unsqueeze(keys, last) h = Mul(s, c)
"""
UNSORTED = {
    "by a scatter": "back = ScatterElements(order, order, rows)",
    "by a second sort": "same, back = TopK<largest = 0>(order, size)",
}


@pytest.mark.parametrize("form", UNSORTED)
def test_sorting_a_batch_and_back_keeps_the_samples_apart(form):
    body = f"{SORTED} {UNSORTED[form]} y = Gather(h, back)"
    signature = "(float[n, 4] x) => (float[n, 4] y)"
    net = network(signature, body, {}, lambda w, x: x * x.sum(1, keepdims=True))
    assert_runs(net, normal(9, 4), "--batch 4")


@pytest.mark.parametrize(
    "ending",
    [
        "y = Identity(h)",
        "y = Gather(h, order)",
        "same, back = TopK(order, size) y = Gather(h, back)",
        UNSORTED["by a scatter"] + " a = Add(h, x) y = Gather(a, back)",
    ],
)
def test_samples_that_stay_out_of_order_are_not_joined(ending):
    net = network("(float[n, 4] x) => (float[n, 4] y)", SORTED + ending, {})
    save_inputs(net, {"x": normal(8, 4)})
    assert_refused(f"{RUN} --batch 4", ['output "y"', "--sample-axis y=0"])


def recurrent(shape):
    weights = {"w": normal(1, 4, 4), "r": normal(1, 4, 4, seed=1)}
    body = ints("second", 1) + "h = RNN<hidden_size = 4>(x, w, r) y = Squeeze(h, second)"
    return network(f"(float{shape} x) => (float[] y)", body, weights)


@pytest.mark.parametrize("shape", ["[6, n, 4]", "[t, n, 4]", "[t, 6, 4]"])
def test_a_time_major_input_is_not_cut_along_time(shape):
    save_inputs(recurrent(shape), {"x": normal(6, 6, 4), "label": normal(6, 6, 4)})
    naming = ['"x"', "axis 1", "RNN node", "batch_first=True", "--sample-axis x=0"]
    assert_refused(f"{RUN} --batch 3", naming)
    assert_refused(f"{TRAIN} --batch 3", naming)
    assert_refused(f"{TRAIN} --batch 3 --no-shuffle", naming, ranks=2)
    weft(RUN)


def test_one_batch_may_hold_all_of_a_time_major_input():
    """There are more series than steps in time."""
    save_inputs(recurrent("[t, n, 4]"), {"x": normal(3, 8, 4), "label": normal(3, 8, 4)})
    assert_refused(f"{TRAIN} --batch 7", ['"x"', "axis 1"])
    weft(f"{TRAIN} --batch 8 --val-data data.npz")


def test_a_single_series_is_not_cut_along_time():
    save_inputs(recurrent("[t, 1, 4]"), {"x": normal(6, 1, 4), "label": normal(6, 1, 4)})
    assert_refused(f"{TRAIN} --batch 3", ["RNN node", "--batch 6", "--sample-axis x=0"])
    weft(f"{TRAIN} --batch 3 --sample-axis x=0 --no-shuffle")


def test_a_state_with_its_samples_second_is_not_cut():
    weights = {"w": normal(2, 4, 4), "r": normal(2, 4, 4, seed=1)}
    body = """t = Transpose<perm = [1, 0, 2]>(x)
        all, y = RNN<hidden_size = 4, direction = "bidirectional">(t, w, r, , , h)"""
    net = network("(float[n, 3, 4] x, float[2, n, 4] h) => (float[] y)", body, weights)
    save_inputs(net, {"x": normal(2, 3, 4), "h": normal(2, 2, 4)})
    assert_refused(f"{RUN} --batch 1", ['"h"', "axis 1"])


NEIGHBOURS = [3, 0, 5, 1, 2, 4]
ADJACENCY = np.eye(6, dtype=np.float32)[NEIGHBOURS]
GRAPHS = {
    "Gather": ints("ids", *NEIGHBOURS) + "h = Gather(x, ids)",
    "MatMul": f"a = Constant<value = float[6, 6] {{{', '.join(map(str, ADJACENCY.flat))}}}>() "
    "h = MatMul(a, x)",
}


@pytest.mark.parametrize("ranks", [None, 2])
@pytest.mark.parametrize("form", GRAPHS)
def test_rows_that_refer_to_each_other_are_not_shuffled(form, ranks):
    net = network(
        "(float[6, 4] x) => (float[6, 4] y)",
        GRAPHS[form] + " y = MatMul(h, w)",
        W,
        lambda w, x: x[NEIGHBOURS] @ w["w"],
    )
    data = {"x": normal(6, 4), "label": normal(6, 4, seed=1)}
    run = train(net, data, f"--loss mse {SGD_FLAGS} --steps 2 --freeze '*' --train w", ranks)
    assert_trained_as(run, reference.train(net, data, [list(range(6))] * 2, "mse"))
    save_inputs(net, {"x": normal(12, 4), "label": normal(12, 4)})
    assert_refused(f"{TRAIN} --batch 6 --train w", [f"{form} node", "place"])


def test_ids_of_rows_in_the_data_need_all_rows():
    body = "h = Gather(x, ids) y = MatMul(h, w)"
    net = network("(float[n, 4] x, int64[n] ids) => (float[n, 4] y)", body, W)
    data = {"x": normal(6, 4), "ids": np.array(NEIGHBOURS), "label": normal(6, 4, seed=1)}
    run = train(net, data, "--loss mse --lr 0")
    errors = data["x"][NEIGHBOURS] @ W["w"] - data["label"]
    assert_close(run.column("loss"), [(errors**2).mean()])
    assert_refused(f"{TRAIN} --batch 3", ["Gather node", "--batch 6"])


def test_an_adjacency_matrix_in_the_data_keeps_its_columns_in_line():
    body = "h = MatMul(a, x) y = MatMul(h, w)"
    net = network("(float[6, 4] x, float[6, 6] a) => (float[6, 4] y)", body, W)
    data = {"x": normal(6, 4), "a": ADJACENCY, "label": normal(6, 4, seed=1)}
    run = train(net, data, "--loss mse --lr 0")
    errors = data["x"][NEIGHBOURS] @ W["w"] - data["label"]
    assert_close(run.column("loss"), [(errors**2).mean()])
    save_inputs(net, {name: np.concatenate([array, array]) for name, array in data.items()})
    assert_refused(f"{TRAIN} --batch 6", ["MatMul node", "--no-shuffle"])


def test_a_model_that_treats_all_of_a_batch_alike_trains_in_batches():
    net = network(
        "(float[n, 4] x) => (float[n, 4] y)",
        ints("first", 0) + "m = ReduceMean(x, first) h = Sub(x, m) y = MatMul(h, w)",
        W,
        lambda w, x: (x - x.mean(0)) @ w["w"],
    )
    data = {"x": normal(8, 4), "label": normal(8, 4, seed=1)}
    run = train(net, data, f"--loss mse {SGD_FLAGS} --batch 4 --no-shuffle")
    assert_trained_as(run, reference.train(net, data, batches(range(8), 4), "mse"))


CENTRED = "m = ReduceMean(x) c = Sub(x, m)\n"


def test_a_statistic_of_the_batch_does_not_hide_that_places_matter():
    body = CENTRED + "first = Constant<value_int = 0>() s = CumSum(c, first) y = MatMul(s, w)"
    net = network("(float[n, 4] x) => (float[n, 4] y)", body, W)
    save_inputs(net, {"x": normal(8, 4), "label": normal(8, 4)})
    assert_refused(f"{TRAIN} --batch 4", ["CumSum node", "--batch 8"])


def test_nor_where_the_samples_lie():
    body = CENTRED + "p = MatMul(c, w) h = Transpose<perm = [1, 0, 2]>(p)"
    body += ints("to", -1, 4) + "y = Reshape(h, to)"
    signature = "(float[n, 4, 4] x) => (float[] y)"
    data = {"x": normal(8, 4, 4), "label": normal(8, 4, 4, seed=1)}
    run = train(network(signature, body, W), data, f"--loss mse {SGD_FLAGS} --batch 4 --no-shuffle")
    samples_first = network(signature, "", W, lambda w, x: (x - x.mean()) @ w["w"])
    assert_trained_as(run, reference.train(samples_first, data, batches(range(8), 4), "mse"))


def test_a_model_for_one_sample_takes_them_one_at_a_time():
    net = network(
        "(float[1, 4, 4] x) => (float[1, 4] y)",
        ints("last", -1)
        + PICK
        + "flat = Flatten<axis = 2>(x) h = Gather(flat, i) y = MatMul(h, w)",
        W,
        lambda w, x: x[np.arange(len(x)), x.sum(-1).argmax(1)] @ w["w"],
    )
    assert_runs(net, normal(3, 4, 4), "--batch 1")
    assert_trains(net, normal(3, 4, 4), batch=1)


def decisions():
    found = json.loads(weft("inspect model.onnx --json").stdout)["decisions"]
    return {(one["subject"], one["answer"]): one["source"] for one in found}


def test_inspect_shows_the_axes_and_their_sources():
    save_inputs(over_steps(body="y = Softmax(h)"), {})
    found = decisions()
    assert ("input x", "has its samples on axis 0") in found
    assert ("output y", "has its samples on axis 1") in found
    assert found["output y", "would have its classes on axis 2"] == "Softmax node y"
    assert found["output y", "holds probabilities"] == "Softmax node y"
    assert "has its samples on axis 1 (from " in weft("inspect model.onnx").stdout


def test_inspect_takes_two_outputs_at_a_fixed_batch_size():
    signature = "(float[2, 4] x) => (float[2, 4] y, float[2, 4] z)"
    save_inputs(network(signature, "y = MatMul(x, w) z = Relu(x)", W), {})
    assert ("output z", "has its samples on axis 0") in decisions()
