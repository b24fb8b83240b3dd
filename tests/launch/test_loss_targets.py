"""What a loss finds in its output, and the validation of a loss inside the model."""

import numpy as np
import pytest

from command import assert_refused, save_inputs, train
from networks import normal
from reference import IGNORED, SGD, SGD_FLAGS, assert_close, gradient_of
from written import ints, network, sigmoid, softmax

W = {"w": normal(4, 4)}
X = normal(6, 4)
CLASSES = np.array([0, 3, IGNORED, 1, 1, 2])
TRAIN = "train model.onnx --data data.npz --out out"
TWO = "two = Constant<value_float = 2.0>()\n"


def after_logits(body, shape="[n, 4]"):
    return network(f"(float{shape} x) => (float[] y)", "z = MatMul(x, w)\n" + body, W)


def assert_one_step(net, data, flags, loss_of_logits):
    """The loss, and the weights after it, against central differences."""
    w = W["w"].astype(np.float64)
    run = train(net, data, f"{SGD_FLAGS} {flags}")
    assert_close(run.column("loss"), [loss_of_logits(data["x"] @ w)])
    gradient = gradient_of(lambda: loss_of_logits(data["x"] @ w), w)
    assert_close(run.weights["w"], w - SGD.lr * gradient)


def surprise(p, label=CLASSES):
    return -np.log(p[label != IGNORED, label[label != IGNORED]]).mean()


def ensemble(z):
    return (softmax(z) + softmax(-z)) / 2


def mixture(z):
    gate = softmax(z[:, :2])
    return gate[:, :1] * softmax(z) + gate[:, 1:] * softmax(-z)


LAST = ints("last", -1)
EXPERTS = f"""{ints("second", 1)} {ints("to", -1, 2, 4)} {ints("gates", 0, 1)}
    m = Neg(z) c = Concat<axis = 1>(z, m) d = Reshape(c, to) e = Softmax(d)
    f = Gather<axis = 1>(z, gates) g = Softmax(f)
"""
PROBABILITIES = {
    "softmax": ("y = Softmax(z)", softmax),
    "reshaped": (ints("to", -1, 4, 1) + "p = Softmax(z) y = Reshape(p, to)", softmax),
    "logarithms": ("y = LogSoftmax(z)", softmax),
    "exponential": ("l = LogSoftmax(z) y = Exp(l)", softmax),
    "spelled out": (LAST + "e = Exp(z) s = ReduceSum(e, last) y = Div(e, s)", softmax),
    "ensemble": (
        TWO + "p = Softmax(z) m = Neg(z) q = Softmax(m) s = Add(p, q) y = Div(s, two)",
        ensemble,
    ),
    "mixture, as a product": (
        EXPERTS + "h = Unsqueeze(g, second) r = MatMul(h, e) y = Squeeze(r, second)",
        mixture,
    ),
    "mixture, as a sum": (
        EXPERTS
        + LAST
        + "h = Unsqueeze(g, last) r = Mul(h, e) y = ReduceSum<keepdims = 0>(r, second)",
        mixture,
    ),
    "merged classes": (
        ints("ids", 1, 2, 3, 0) + TWO + "e = EyeLike(w) r = Gather(e, ids) s = Add(e, r) "
        "m = Div(s, two) p = Softmax(z) y = MatMul(p, m)",
        lambda z: softmax(z) @ (np.eye(4) + np.eye(4)[[1, 2, 3, 0]]) / 2,
    ),
}


@pytest.mark.parametrize("form", PROBABILITIES)
def test_cross_entropy_takes_no_second_softmax(form):
    body, p = PROBABILITIES[form]
    data = {"x": X, "label": CLASSES}
    assert_one_step(after_logits(body), data, "--loss cross-entropy", lambda z: surprise(p(z)))


@pytest.mark.parametrize("form", ["softmax", "ensemble"])
def test_nor_with_soft_labels(form):
    (body, p), label = PROBABILITIES[form], softmax(normal(6, 4, seed=1))
    assert_one_step(
        after_logits(body),
        {"x": X, "label": label},
        "--loss cross-entropy",
        lambda z: -(label * np.log(p(z))).sum(1).mean(),
    )


def test_a_saturated_softmax_or_sigmoid_still_gives_the_exact_loss():
    x = 200 * X
    z = x.astype(np.float64) @ W["w"]
    label = z.argmin(1)
    run = train(after_logits("y = Softmax(z)"), {"x": x, "label": label}, "--loss cross-entropy")
    assert_close(run.column("loss"), [(np.logaddexp.reduce(z, 1) - z.min(1)).mean()])
    run = train(after_logits("y = Sigmoid(z)"), {"x": x, "label": z < 0}, "--loss bce")
    assert_close(run.column("loss"), [np.logaddexp(0, abs(z)).mean()])


BINARY = {
    "sigmoid": ("y = Sigmoid(z)", sigmoid),
    "pooled": (LAST + "p = Sigmoid(z) y = ReduceMean(p, last)", lambda z: sigmoid(z).mean(1)),
    "one class": (
        "p = Softmax(z) i = Constant<value_int = 1>() y = Gather<axis = 1>(p, i)",
        lambda z: softmax(z)[:, 1],
    ),
    "upsampled": (
        "p = Sigmoid(z) s = Constant<value_floats = [1.0, 1.75]>() "
        'y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(p, , s)',
        lambda z: np.array([np.interp(np.arange(7) / 2, range(4), p) for p in sigmoid(z)]),
    ),
    "padded and cropped": (
        f"p = Sigmoid(z) {ints('pads', 0, 1, 0, 0)} {ints('ids', 2, 3)} q = Pad(p, pads) "
        "y = Gather<axis = 1>(q, ids)",
        lambda z: sigmoid(z)[:, 1:3],
    ),
    "layer after a sigmoid": (
        "h = Sigmoid(z) m = Constant<value = float[4] {1, -1, 2, 0}>() y = MatMul(h, m)",
        lambda z: sigmoid(sigmoid(z) @ [1, -1, 2, 0]),
    ),
    "gated logits": ("g = Sigmoid(z) y = Mul(z, g)", lambda z: sigmoid(z * sigmoid(z))),
}


@pytest.mark.parametrize("form", BINARY)
def test_bce_takes_no_second_sigmoid(form):
    body, p = BINARY[form]
    label = (normal(*p(X).shape, seed=1) > 0).astype(np.float32)
    assert_one_step(
        after_logits(body),
        {"x": X, "label": label},
        "--loss bce",
        lambda z: -(label * np.log(p(z)) + (1 - label) * np.log(1 - p(z))).mean(),
    )


def test_a_probability_of_zero_costs_what_it_does_in_pytorch():
    net = after_logits(f"p = Sigmoid(z) {ints('pads', 0, 1, 0, 0)} y = Pad(p, pads)")
    assert_one_step(
        net,
        {"x": X, "label": np.ones((6, 5), np.float32)},
        "--loss bce",
        lambda z: (100 - np.log(sigmoid(z)).sum(1)).mean() / 5,
    )


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("y = Sigmoid(z)", sigmoid),
        (TWO + "p = Softmax(z) y = Mul(p, two)", lambda z: 2 * softmax(z)),
        (
            TWO + "p = Sigmoid(z) s = Sub(z, two) q = Sigmoid(s) y = Sub(p, q)",
            lambda z: sigmoid(z) - sigmoid(z - 2),
        ),
        ("p = Softmax(z) y = Sqrt(p)", lambda z: np.sqrt(softmax(z))),
        (
            "p = Softmax(z) i = Constant<value_int = 1>() y = CumSum(p, i)",
            lambda z: softmax(z).cumsum(1),
        ),
    ],
)
def test_a_doubt_about_probabilities_is_refused_with_its_flag(body, values):
    net, data = after_logits(body), {"x": X, "label": CLASSES}
    save_inputs(net, data)
    assert_refused(f"{TRAIN} --loss cross-entropy", ['"y"', " node ", "--output-holds logits"])
    flags = "--loss cross-entropy --output-holds"
    assert_one_step(net, data, f"{flags} logits", lambda z: surprise(softmax(values(z))))
    assert_one_step(net, data, f"{flags} probabilities", lambda z: surprise(values(z)))


def test_a_doubt_about_the_class_axis_is_refused_with_its_flag():
    net = after_logits(ints("to", -1, 2, 2) + "y = Reshape(z, to)")
    label = np.array([[0, 1], [1, 1], [0, 0], [1, 0], [0, 1], [1, 1]])
    data = {"x": X, "label": label}
    save_inputs(net, data)
    assert_refused(f"{TRAIN} --loss cross-entropy", ["--class-axis 1", "--class-axis 2"])
    assert_refused(f"{TRAIN} --loss cross-entropy --class-axis 3", ["--class-axis is 3"])
    for axis in (1, 2, -1):

        def loss(z, axis=axis):
            rows = np.moveaxis(z.reshape(-1, 2, 2), axis, -1).reshape(-1, 2)
            return surprise(softmax(rows), label.ravel())

        assert_one_step(net, data, f"--loss cross-entropy --class-axis {axis}", loss)


def test_a_matrix_that_mixes_positions_is_not_taken_for_the_classes():
    mixing = np.eye(4, dtype=np.float32)[[1, 2, 3, 0]]
    x, label = normal(6, 4, 4), np.random.default_rng(0).integers(4, size=(6, 4))
    signature = "(float[n, 4, 4] x, float[n, 4, 4] a) => (float[] y)"
    net = network(signature, "z = MatMul(x, w) y = MatMul(a, z)", W)
    data = {"x": x, "a": np.tile(mixing, (6, 1, 1)), "label": label}

    def loss(z):
        return surprise(softmax(mixing @ z).reshape(-1, 4), label.ravel())

    assert_one_step(net, data, "--loss cross-entropy", loss)
    # A fixed matrix may also hold a prototype of each class.
    net = network(
        "(float[n, 4, 4] x) => (float[] y)", "z = MatMul(x, w) y = MatMul(a, z)", {**W, "a": mixing}
    )
    save_inputs(net, {"x": x, "label": label})
    assert_refused(f"{TRAIN} --loss cross-entropy --freeze a", ["--class-axis 2"])


LABELS = np.array([0, 3, IGNORED, IGNORED, IGNORED, IGNORED, 1, 2, IGNORED, 1])
ENTROPY = f"SoftmaxCrossEntropyLoss<ignore_index = {IGNORED}>(z, label)"
SQUARES = "q = Mul(z, z)\n"
OWN_LOSSES = {
    "ignored labels": (f"y = {ENTROPY}", lambda z: surprise(softmax(z), LABELS)),
    "several terms": (
        f"{SQUARES} c = {ENTROPY} m = ReduceMean<keepdims = 0>(q) r = ReduceL1<keepdims = 0>(w) "
        "y = Sum(c, m, r)",
        lambda z: surprise(softmax(z), LABELS) + (z**2).mean() + abs(W["w"]).sum(),
    ),
    "root": (f"{SQUARES} m = ReduceMean(q) y = Sqrt(m)", lambda z: np.sqrt((z**2).mean())),
    "sum": (f"{SQUARES} y = ReduceSum(q)", lambda z: (z**2).sum()),
    "sum for each sample": (
        f"{SQUARES} s = ReduceSum(q) size = Shape<end = 1>(x) n = Cast<to = 1>(size) y = Div(s, n)",
        lambda z: (z**2).sum(1).mean(),
    ),
    "divided before the sum": (
        f"{SQUARES} size = Shape<end = 1>(x) n = Cast<to = 1>(size) d = Div(q, n) y = ReduceSum(d)",
        lambda z: (z**2).sum(1).mean(),
    ),
    "masked": (
        f"{SQUARES} {LAST} zero = Constant<value_int = 0>() one = Constant<value_int = 1>() "
        "kept = GreaterOrEqual(label, zero) i = Cast<to = 7>(kept) f = Cast<to = 1>(kept) "
        "r = ReduceSum<keepdims = 0>(q, last) e = Mul(r, f) s = ReduceSum(e) c = ReduceSum(i) "
        "m = Max(c, one) n = Cast<to = 1>(m) y = Div(s, n)",
        lambda z: (z[LABELS >= 0] ** 2).sum(1).mean(),
    ),
    "normalized weights": (
        f"{SQUARES} a = Abs(x) t = ReduceSum(a) k = Div(a, t) e = Mul(q, k) y = ReduceSum(e)",
        lambda z: np.average(z**2, weights=abs(normal(10, 4))),
    ),
    "weights with a mean of 1": (
        f"{SQUARES} a = Abs(x) t = ReduceMean(a) k = Div(a, t) e = Mul(k, q) y = ReduceMean(e)",
        lambda z: np.average(z**2, weights=abs(normal(10, 4))),
    ),
    "smoothed ratio and a mean": (
        f"{SQUARES} {TWO} a = Abs(z) s = ReduceSum(a) t = ReduceSum(q) d = Add(t, two) "
        "r = Div(s, d) m = ReduceMean(q) y = Add(r, m)",
        lambda z: abs(z).sum() / ((z**2).sum() + 2) + (z**2).mean(),
    ),
    "ratio for each class": (
        f"{SQUARES} {ints('first', 0)} a = Abs(z) s = ReduceSum(a, first) t = ReduceSum(q, first) "
        "y = Div(s, t)",
        lambda z: (abs(z).sum(0) / (z**2).sum(0)).mean(),
    ),
    "unreduced": ("y = Mul(z, z)", lambda z: (z**2).mean()),
}


def validated(body, flags, ranks=None, rows="n"):
    signature = f"(float[{rows}, 4] x, int64[{rows}] label) => (float[] y)"
    net = network(signature, "z = MatMul(x, w)\n" + body, W)
    data = {"x": normal(10, 4), "label": LABELS}
    run = train(net, data, f"--loss output:y --lr 0 --steps 1 --val-data data.npz {flags}", ranks)
    return run.column("val_loss")[-1], data["x"].astype(np.float64) @ W["w"]


@pytest.mark.parametrize("batch", [1, 3, 4, 10])
@pytest.mark.parametrize("form", OWN_LOSSES)
def test_a_models_own_loss_validates_alike_in_any_batches(form, batch):
    body, loss = OWN_LOSSES[form]
    found, z = validated(body, f"--batch {batch}")
    assert_close(found, loss(z))


@pytest.mark.parametrize("layout", ["--micro-batches 2", "--parallel tensor=2"])
def test_and_on_several_ranks(layout):
    body, loss = OWN_LOSSES["several terms"]
    found, z = validated(body, f"--batch 4 {layout}", ranks=2)
    assert_close(found, loss(z))


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize(
    "form",
    [
        "several terms",
        "masked",
        "smoothed ratio and a mean",
        "normalized weights",
        "weights with a mean of 1",
    ],
)
def test_and_at_a_fixed_batch_size(form, rows):
    body, loss = OWN_LOSSES[form]
    found, z = validated(body, f"--batch {rows}", rows=rows)
    assert_close(found, loss(z))


def test_a_loss_between_samples_is_averaged_over_them():
    found, z = validated("t = Transpose(z) s = MatMul(z, t) y = ReduceMean(s)", "--batch 4")
    parts = np.split(z, [4, 8])
    assert_close(found, sum(len(part) * (part @ part.T).mean() for part in parts) / 10)
