"""`--precision bf16` and `tf32` round the factors of layers, and of no other product."""

import numpy as np
import pytest

from backends import flags_for
from command import save_inputs, train, weft
from networks import normal
from test_bf16 import problem, rounded
from written import ints, network

X, W, TABLE = normal(48, 64), normal(64, 64) / 8, normal(64, 64, seed=1) / 8
AT = 1001 + np.arange(48 * 64).reshape(48, 64)
WEIGHTS = {"w": W, "frozen": W.T.copy(), "row": TABLE[:1], "filters": W[..., None]}
# The lower triangle of ones, over 3: a fixed matrix, as the lowerings of signal operators make.
FIXED = f"""{ints("sides", 64, 64)}{ints("start", 0)}{ints("one", 1)}{ints("two", 2)}
    thirds = ConstantOfShape<value = float[1] {{0.3333333}}>(sides)
    fixed = Trilu<upper = 0>(thirds)
"""
TRIANGLE = np.tril(np.full((64, 64), np.float32(0.3333333), np.float64))
X64 = X.astype(np.float64)

# In each body, @ stands for the name of its result.
CASES = {
    "@ = MatMul(x, w)": rounded(X) @ rounded(W),
    "@a = Transpose(frozen)  @ = MatMul(x, @a)": rounded(X) @ rounded(W),
    "@a = Mul(x, row)  @ = MatMul(@a, w)": rounded(X * TABLE[0]) @ rounded(W),
    "@a = Mul(x, row)  @ = MatMul(@a, fixed)": X64 * TABLE[0] @ TRIANGLE,
    "@a = Transpose(x)  @b = MatMul(@a, x)  @ = MatMul(x, @b)": X64 @ (X64.T @ X64),
    "@a = Cast<to = 1>(at)  @ = MatMul(@a, w)": AT @ W.astype(np.float64),
    "@a = Slice(x, start, one, one)  @ = MatMul(@a, row)": X64[:, :1] @ TABLE[:1],
    "@a = MatMul(x, w)  @b = Add(@a, @a)  @ = Sin(@b)": np.sin(2 * X64 @ W),
    """@a = Unsqueeze(x, two)  @b = Conv(@a, filters)  @c = Cos(@b)
       @ = Squeeze(@c, two)""": np.cos(X64 @ W.T),
}


@pytest.fixture(params=["onednn", "cuda"])
def bf16(request, monkeypatch):
    if request.param == "onednn" and problem():
        pytest.skip(problem())
    return f"{flags_for(request.param, monkeypatch)} --precision bf16"


def is_near(found, expected):
    """Within a hundredth of what rounding the factors changes."""
    return abs(found - expected).max() < 3e-5 * abs(expected).max()


def test_run(bf16):
    names = [f"y{i}_" for i in range(len(CASES))]
    outputs = ", ".join(f"float[48, 64] {name}" for name in names)
    body = "\n".join(case.replace("@", name) for case, name in zip(CASES, names, strict=True))
    signature = f"(float[48, 64] x, int64[48, 64] at) => ({outputs})"
    save_inputs(network(signature, FIXED + body, WEIGHTS), {"x": X, "at": AT})
    weft(f"run model.onnx --data data.npz --out y.npz --batch 48 {bf16}")
    results = np.load("y.npz")
    pairs = zip(CASES.items(), names, strict=True)
    assert [case for (case, y), name in pairs if not is_near(results[name], y)] == []


ROWS = "(float[N, 64] x) => (float[N, 64] y)"
ONE_STEP = "--loss mse --optimizer sgd --lr 100 --batch 48 --steps 1 --no-shuffle"


@pytest.mark.parametrize("ranks", [None, 2])
def test_learned_frequencies_get_float32_gradients(bf16, ranks):
    net, label = network(ROWS, "angles = MatMul(x, w)  y = Sin(angles)", {"w": W}), normal(48, 64)
    run = train(net, {"x": X, "label": label}, f"{ONE_STEP} {bf16}", ranks)
    gradient = X64.T @ (2 * (np.sin(X64 @ W) - label) * np.cos(X64 @ W)) / label.size
    assert is_near(W - run.weights["w"], 100 * gradient)


def test_a_small_frozen_weight_is_still_a_weight(bf16):
    """It is folded with its transpose into a constant."""
    body = "turned = Transpose(frozen)  product = MatMul(x, turned)  y = Add(product, bias)"
    net = network(ROWS, body, {"frozen": W.T.copy(), "bias": np.zeros(64, np.float32)})
    exact = np.float32(X64 @ W)
    run = train(net, {"x": X, "label": exact}, f"{ONE_STEP} --freeze frozen {bf16}")
    expected = np.mean((rounded(X) @ rounded(W) - exact) ** 2)
    np.testing.assert_allclose(run.column("loss"), [expected], rtol=0.01)


def test_a_tensor_that_may_be_a_buffer_is_not_rounded(bf16):
    """PyTorch's older exporter writes buffers as it writes parameters."""
    net = network(ROWS, "y = MatMul(x, basis)", {"basis": W})
    net.model.producer_name = "pytorch"
    save_inputs(net, {"x": X})
    weft(f"run model.onnx --data data.npz --out y.npz --batch 48 {bf16}")
    assert is_near(np.load("y.npz")["y"], X64 @ W)


@pytest.mark.parametrize(("flag", "rounds"), [("--freeze", False), ("--train", True)])
def test_the_flag_says_whether_such_a_tensor_is_a_weight(bf16, flag, rounds):
    body = "product = MatMul(x, basis)  y = Add(product, bias)"
    net = network(ROWS, body, {"basis": W, "bias": np.zeros(64, np.float32)})
    net.model.producer_name = "pytorch"
    exact = np.float32(X64 @ W)
    run = train(net, {"x": X, "label": exact}, f"{ONE_STEP} {flag} basis {bf16}")
    error = np.mean((rounded(X) @ rounded(W) - exact) ** 2)
    np.testing.assert_allclose(run.column("loss"), [error * rounds], atol=error / 100)


# TF32 rounds 1 + 2^-12 to 1, whether it rounds to nearest or cuts digits off.
NEARLY_ONE = np.full((64, 64), 1 + 2**-12, np.float32)


@pytest.mark.parametrize("backend", ["onednn", "cuda"])
def test_tf32_rounds_a_layer_on_a_gpu_and_no_angle(backend, monkeypatch):
    body = "y = MatMul(x, w)  angles = MatMul(x, v)  z = Sin(angles)"
    signature = "(float[64, 64] x) => (float[64, 64] y, float[64, 64] z)"
    weights = {"w": NEARLY_ONE, "v": NEARLY_ONE / 64}
    save_inputs(network(signature, body, weights), {"x": NEARLY_ONE})
    flags = f"{flags_for(backend, monkeypatch)} --precision tf32"
    weft(f"run model.onnx --data data.npz --out y.npz --batch 64 {flags}")
    results, square = np.load("y.npz"), (1 + 2**-12) ** 2
    np.testing.assert_allclose(results["y"], 64 * (1 if backend == "cuda" else square), rtol=1e-5)
    np.testing.assert_allclose(results["z"], np.sin(square), rtol=1e-5)


@pytest.mark.parametrize("ranks", [None, 2])
def test_tf32_rounds_the_factors_of_a_gradient(ranks, monkeypatch):
    """The result is 0 and its gradient -2^-11, so the weights become the rounded input."""
    net = network(ROWS, "y = MatMul(x, w)", {"w": 0 * NEARLY_ONE})
    data = {"x": NEARLY_ONE, "label": np.ones_like(NEARLY_ONE)}
    flags = "--loss mse --optimizer sgd --lr 32 --batch 64 --steps 1 --precision tf32"
    run = train(net, data, f"{flags} {flags_for('cuda', monkeypatch)}", ranks)
    np.testing.assert_allclose(run.weights["w"], 1, rtol=1e-5)
