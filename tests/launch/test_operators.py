"""Operators through the command: 16-bit floats, settings, and parameters without a gradient."""

import numpy as np

from command import assert_refused, save_inputs, train, weft
from networks import normal
from written import assert_trains, ints, network

ROWS = "(float[N, 3] x) => (float[N, 3] y)"
TRAIN = "train model.onnx --data data.npz --loss mse --out run"
DATA = {"x": normal(4, 3), "label": normal(4, 3, seed=1)}


def test_an_adapter_trains_through_frozen_float16_weights():
    body = """
        scaled = Mul(x, adapter)
        short = Cast<to = 10>(scaled)
        product = MatMul(short, w)
        y = Add(product, short)"""
    w = np.float16([[1, 0.5, 0], [0, 2, -1], [0.25, 0, 1]])
    weights = {"adapter": np.float32([1, 2, 3]), "w": w}
    net = network("(float[N, 3] x) => (float16[N, 3] y)", body, weights)
    save_inputs(net, DATA)
    assert_refused(TRAIN, ['"w" is float16', "--freeze"])

    run = train(net, DATA, "--loss mse --optimizer sgd --lr 1 --batch 4 --steps 1 --freeze w")
    matrix = np.float32(w) + np.eye(3)
    error = DATA["x"] * weights["adapter"] @ matrix - DATA["label"]
    gradient = (2 * error / error.size @ matrix.T * DATA["x"]).sum(0)
    np.testing.assert_allclose(weights["adapter"] - run.weights["adapter"], gradient, rtol=5e-3)
    np.testing.assert_array_equal(run.weights["w"], w, strict=True)


def test_scales_do_not_train_and_may_be_an_input():
    signature = "(float[N, 3] x) => (float[N, 6] y)"
    body = 'scaled = Mul(x, w)\n y = Resize(scaled, "", scales)'
    weights = {"w": normal(3), "scales": np.float32([1, 2])}
    data = DATA | {"label": normal(4, 6)}
    run = train(network(signature, body, weights), data, "--loss mse --steps 1")
    assert list(run.weights["scales"]) == [1, 2]
    assert all(run.weights["w"] != weights["w"])

    net = network(signature.replace(" x)", " x, float[2] scales)"), body, {"w": weights["w"]})
    save_inputs(net, {"x": DATA["x"], "scales": weights["scales"]})
    weft("run model.onnx --data data.npz --out y.npz")
    np.testing.assert_allclose(np.load("y.npz")["y"], (DATA["x"] * weights["w"]).repeat(2, 1))


def test_a_parameter_behind_an_operator_without_a_gradient_is_refused():
    body = "scores = Mul(x, gate)\n choice = Hardmax(scores)\n y = Mul(choice, w)"
    save_inputs(network(ROWS, body, {"gate": normal(3), "w": normal(3, seed=2)}), DATA)
    assert_refused(TRAIN, ["Hardmax node choice", '"gate"', "no gradient", "--freeze"])
    weft(f"{TRAIN} --freeze gate")


def test_sorting_scattering_and_running_sums_train_on_ranks_with_empty_shares():
    body = f"""
        {ints("one", 1)} {ints("two", 2)}
        scaled = Mul(x, w)
        largest, places = TopK(scaled, two)
        doubled = ScatterElements<axis = 1, reduction = "add">(scaled, places, largest)
        y = CumSum(doubled, one)"""

    def forward(w, x):
        scaled = x * w["w"]
        return np.cumsum(scaled * (1 + (scaled > scaled.min(1, keepdims=True))), 1)

    assert_trains(network(ROWS, body, {"w": normal(3, seed=3)}, forward), normal(5, 3), 4, 3)
