"""No operator turns NaN into a number where PyTorch does not, on any back end."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from backends import flags_for
from command import save_inputs, weft
from networks import normal
from written import ints, network, softmax

X = normal(4, 32, 8, 8)
X[1, 3, 2, 5] = X[2, 17, 0, 0] = X[2, 30, 7, 7] = np.nan
WEIGHTS = {
    "filters": normal(32, 32, 3, 3) / 16,
    "matrix": normal(8, 8),
    "ones": np.ones(32, np.float32),
    "row": np.ones(8, np.float32),
}
CONSTANTS = ints("last", -1) + ints("two", 2) + "zero = Constant<value = float {0}>()\n"
CONSTANTS += "six = Constant<value = float {6}>()\n"

# Each formula below only has to put NaN where it belongs, and numbers elsewhere.
ROWS = X + X.sum(-1, keepdims=True)
PLANES = X.sum((2, 3), keepdims=True)


def pooled(x, size, stride, pad=0):
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    return sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride].max((4, 5))


CONVOLVED = pooled(X, 3, 1, 1).sum(1, keepdims=True).repeat(32, 1)
ATTENDED = softmax(X @ X.swapaxes(2, 3)) @ X
POOL = "MaxPool<kernel_shape = [2, 2], strides = [2, 2]>"
OVERLAPPING = "MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>"
CONV = "Conv<pads = [1, 1, 1, 1]>(x, filters)"
NORM = "BatchNormalization(x, ones, ones, ones, ones)"
ACTIVATIONS = """Relu LeakyRelu Elu Selu Celu HardSigmoid HardSwish Sigmoid Tanh Softplus Softsign
    Mish Gelu Gelu<approximate="tanh"> Abs Exp Erf Floor Ceil Round Sin Atan"""

# In each body, @ stands for the name of its result.
CASES = {
    **{f"@ = {name}(x)": X for name in ACTIVATIONS.split()},
    "@ = Clip(x, zero, six)": X,
    "@ = Max(x, zero)": X,
    "@ = Max(zero, x)": X,
    "@ = Min(x, zero)": X,
    "@ = Min(zero, x)": X,
    "@ = PRelu(x, row)": X,
    "@a = Abs(x)  @b = Sqrt(@a)  @ = Log(@b)": X,
    "@a = Mul(x, six)  @b = Relu(@a)  @c = Clip(@b, zero, six)  @ = Min(six, @c)": X,
    f"@ = {POOL}(x)": pooled(X, 2, 2),
    f"@ = {OVERLAPPING}(x)": pooled(X, 3, 2, 1),
    f"@, @places = {POOL}(x)": pooled(X, 2, 2),
    f"@a = Relu(x)  @ = {POOL}(@a)": pooled(X, 2, 2),
    f"@a = {CONV}  @ = {POOL}(@a)": pooled(CONVOLVED, 2, 2),
    "@ = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(x)": pooled(X, 2, 2),
    "@ = GlobalMaxPool(x)": PLANES,
    "@ = MaxPool<kernel_shape = [8, 8]>(x)": PLANES,
    "@ = ReduceMax(x, last)": ROWS[..., :1],
    "@ = ReduceMin(x, last)": ROWS[..., :1],
    "@ = ReduceMax(x, two)": X.sum(2, keepdims=True),
    "@ = ReduceLogSumExp(x, last)": ROWS[..., :1],
    "@a = ArgMax<axis = -1>(x)  @ = GatherElements<axis = -1>(x, @a)": ROWS[..., :1],
    "@a = ArgMin<axis = -1>(x)  @ = GatherElements<axis = -1>(x, @a)": ROWS[..., :1],
    "@, @places = TopK(x, two)": np.sort(X)[..., :-3:-1],
    "@ = Softmax(x)": ROWS,
    "@ = LogSoftmax(x)": ROWS,
    "@ = Softmax<axis = 1>(x)": X + X.sum(1, keepdims=True),
    "@ = LayerNormalization(x, row)": ROWS,
    "@ = RMSNormalization(x, row)": ROWS,
    "@ = InstanceNormalization(x, ones, ones)": X + PLANES,
    f"@a = {NORM}  @ = Relu(@a)": X,
    "@ = MatMul(x, matrix)": ROWS,
    f"@a = {CONV}  @ = Relu(@a)": CONVOLVED,
    "@ = Attention(x, x, x)": ATTENDED,
    """@a = Transpose<perm = [0, 1, 3, 2]>(x)  @b = MatMul(x, @a)  @c = Softmax(@b)
       @ = MatMul(@c, x)""": ATTENDED,
}


@pytest.mark.parametrize("backend", ["portable", "onednn", "cuda"])
def test_nan_reaches_what_depends_on_it_and_no_other_sample(backend, monkeypatch):
    names = [f"y{i}_" for i in range(len(CASES))]
    outputs = ", ".join(f"float[N, ?, ?, ?] {name}" for name in names)
    body = "\n".join(case.replace("@", name) for case, name in zip(CASES, names, strict=True))
    net = network(f"(float[N, 32, 8, 8] x) => ({outputs})", CONSTANTS + body, WEIGHTS, opset=23)
    save_inputs(net, {"x": X})
    weft(f"run model.onnx --data data.npz --out y.npz {flags_for(backend, monkeypatch)}")
    results = np.load("y.npz")
    wrong = [
        case
        for (case, expected), name in zip(CASES.items(), names, strict=True)
        if not np.array_equal(np.isnan(results[name]), np.isnan(expected))
    ]
    assert wrong == []


def test_a_maximum_does_not_depend_on_the_other_samples():
    x = normal(3, 16, 2, 2)
    x[0], x[1], x[2, 0, 0, 0] = np.finfo(np.float32).min, -np.inf, np.nan
    signature = "(float[N, 16, 2, 2] x) => (float[N, 16, 1, 1] y)"
    save_inputs(network(signature, f"y = {POOL}(x)", {}), {"x": x})
    weft("run model.onnx --data data.npz --out y.npz --device cpu")
    np.testing.assert_array_equal(np.load("y.npz")["y"], pooled(x, 2, 2))
