"""A branch that is not taken has no effect: as in PyTorch, the optimizer passes over its weights,
and it cannot fail."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import reference
from backends import flags_for
from command import save_inputs, train, weft, weights_of
from networks import normal
from reference import Optimizer, assert_close, assert_same_weights, batches
from written import ints, network

ROWS = "(float[N, 2] x) => (float[N, 2] y)"
OPTIMIZERS = {
    "adamw": (Optimizer("adamw", 0.1, decay=0.2), ""),
    "sgd": (Optimizer("sgd", 0.1, momentum=0.9, decay=0.2), "--momentum 0.9"),
}
# The signs of each batch's two columns choose its branches.
SIGNS = np.float32([[-1, 1], [1, 1], [1, -1], [-1, -1], [1, 1], [-1, 1]]).repeat(4, 0)
X = (0.2 + abs(normal(24, 2))) * SIGNS
TESTS = f"""{ints("rows", 0)}
    zero = Constant<value = float {{0}}>()
    sums = ReduceSum<keepdims = 0>(x, rows)
    signs = Greater(sums, zero)
    first, second = Split<num_outputs = 2>(signs)
"""


def branches(condition, then, otherwise, name):
    """In each of the two bodies, @ stands for the name of its result."""
    then, otherwise = then.replace("@", f"{name}_then"), otherwise.replace("@", f"{name}_else")
    return f"""If({condition}) <
        then_branch = a() => (float[N, 2] {name}_then) {{ {then} }},
        else_branch = b() => (float[N, 2] {name}_else) {{ {otherwise} }}>
    """


def nested():
    """`outside` is read before the If, but its result only in a branch."""
    inner = branches("second", "@ = MatMul(both_h, inner)", "@ = Add(both_h, early)", "in")
    then = f"both_h = MatMul(h, both)  @ = {inner}"
    body = f"""{TESTS}
        h = MatMul(x, always)
        early = MatMul(x, outside)
        y = {branches("first", then, "t = MatMul(h, both)  @ = MatMul(t, other)", "out")}"""

    def forward(w, x):
        h = x @ w["always"] @ w["both"]
        if x[:, 0].sum() <= 0:
            return h @ w["other"]
        return h @ w["inner"] if x[:, 1].sum() > 0 else h + x @ w["outside"]

    return body, forward, ["always", "both", "other", "inner", "outside"]


def loop():
    """It makes no run, one or three."""
    body = f"""{TESTS}
        trips = Constant<value = int64 {{3}}>()
        start = MatMul(x, always)
        y = Loop(trips, first, start) <body = step(int64 i, bool go, float[N, 2] h)
                => (bool on, float[N, 2] next) {{ next = MatMul(h, w)  on = Identity(second) }}>"""

    def forward(w, x):
        runs = 0 if x[:, 0].sum() <= 0 else 3 if x[:, 1].sum() > 0 else 1
        h = x @ w["always"]
        for _ in range(runs):
            h = h @ w["w"]
        return h

    return body, forward, ["always", "w"]


def where():
    """No control flow: both sides have a gradient, so both decay."""
    body = f"{TESTS} p = MatMul(x, a)  q = MatMul(x, b)  y = Where(first, p, q)"
    return body, lambda w, x: np.where(x[:, 0].sum() > 0, x @ w["a"], x @ w["b"]), ["a", "b"]


def by_shape():
    """The short last batch of each epoch takes the other branch."""
    body = f"""{ints("three", 3)}
        count = Shape<end = 1>(x)
        full = Greater(count, three)
        y = {branches("full", "@ = MatMul(x, a)", "@ = MatMul(x, b)", "out")}"""
    return body, lambda w, x: x @ w["a" if len(x) > 3 else "b"], ["a", "b"]


def feeds_by_shape():
    """`outside` is read before such an If. The other branch reads only the shape of its result."""
    otherwise = "sides = Shape(early)  zeros = ConstantOfShape(sides)  @ = Add(h, zeros)"
    body = f"""{ints("three", 3)}
        count = Shape<end = 1>(x)
        full = Greater(count, three)
        h = MatMul(x, always)
        early = MatMul(h, outside)
        y = {branches("full", "@ = Add(h, early)", otherwise, "out")}"""

    def forward(w, x):
        h = x @ w["always"]
        return h + h @ w["outside"] if len(x) > 3 else h

    return body, forward, ["always", "outside"]


def loop_by_shape():
    """The short last batch makes no run."""
    body = f"""{ints("three", 3)}
        count = Shape<end = 1>(x)
        trips = Sub(count, three)
        start = MatMul(x, always)
        y = Loop(trips, "", start) <body = step(int64 i, bool go, float[N, 2] h)
                => (bool on, float[N, 2] next) {{ next = MatMul(h, w)  on = Identity(go) }}>"""

    def forward(w, x):
        return x @ w["always"] @ w["w"] if len(x) > 3 else x @ w["always"]

    return body, forward, ["always", "w"]


class Reads(dict):
    """Notes which weights a forward pass reads."""

    def __init__(self, weights):
        super().__init__(weights)
        self.names = set()

    def __getitem__(self, name):
        self.names.add(name)
        return super().__getitem__(name)


def as_pytorch(net, data, steps, optimizer, whole_steps=0):
    """In the first `whole_steps` every weight is updated."""
    weights = {name: array.astype(np.float64) for name, array in net.weights.items()}
    states, counts = {name: [0, 0] for name in weights}, dict.fromkeys(weights, 0)
    for step, rows in enumerate(steps):
        x, label, reads = data["x"][rows].astype(np.float64), data["label"][rows], Reads(weights)

        def measure(x=x, label=label, reads=reads):
            return reference.LOSSES["mse"](net.forward(reads, x, None), label)

        measure()
        names = list(weights if step < whole_steps else reads.names)
        gradients = {name: reference.gradient_of(measure, weights[name]) for name in names}
        for name, gradient in gradients.items():
            counts[name] += 1
            weights[name] = optimizer.updated(
                weights[name], gradient, states[name], counts[name], optimizer.lr
            )
    return weights


def prepare(model, optimizer, x=X):
    """The network, its data, the flags for two epochs, and the weights after them."""
    body, forward, names = model()
    weights = {name: normal(2, 2, seed=seed) / 2 for seed, name in enumerate(names)}
    net, data = network(ROWS, body, weights, forward), {"x": x, "label": normal(len(x), 2, seed=9)}
    settings, more = OPTIMIZERS[optimizer]
    flags = f"--loss mse --optimizer {optimizer} --lr 0.1 --weight-decay 0.2 {more}"
    expected = as_pytorch(net, data, 2 * batches(range(len(x)), 4), settings)
    return net, data, f"{flags} --batch 4 --no-shuffle", expected


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("model", [nested, loop, where, by_shape, feeds_by_shape, loop_by_shape])
def test_only_weights_that_took_part_are_updated(model, optimizer):
    net, data, flags, expected = prepare(model, optimizer, X[:-1])
    assert_same_weights(train(net, data, f"{flags} --epochs 2").weights, expected)


@pytest.mark.parametrize(
    ("model", "layout"),
    [
        (nested, "--parallel data=2"),
        (nested, "--parallel data=2 --shard all --micro-batches 2"),
        (nested, "--parallel tensor=2"),
        (nested, "--parallel pipeline=2"),
        (by_shape, "--parallel pipeline=2"),
    ],
)
def test_on_ranks(model, layout):
    net, data, flags, expected = prepare(model, "adamw", X[:-1])
    assert_same_weights(train(net, data, f"{flags} --epochs 2 {layout}", 2).weights, expected)


def test_on_cuda(monkeypatch):
    net, data, flags, expected = prepare(nested, "adamw")
    run = train(net, data, f"{flags} --epochs 2 {flags_for('cuda', monkeypatch)}")
    assert_same_weights(run.weights, expected)


def test_the_counts_of_steps_survive_a_resume():
    net, data, flags, expected = prepare(nested, "adamw")
    save_inputs(net, data)
    command = f"train model.onnx --data data.npz --out run {flags} --checkpoint-every 1"
    weft(f"{command} --steps 4")
    weft(f"{command} --steps 12 --resume", ranks=2)
    assert_same_weights(weights_of("run/model.onnx"), expected)


def test_a_weight_that_both_branches_reach_needs_no_count():
    """A count would cost its update the launch that it shares with the others on a GPU."""
    net, data, flags, _ = prepare(feeds_by_shape, "adamw")
    run = train(net, data, f"{flags} --steps 1 --checkpoint-every 1")
    manifest = next(run.folder.glob("checkpoints/*/manifest")).read_bytes()
    assert b"outside@SKIPPED" in manifest
    assert b"always@SKIPPED" not in manifest


def test_a_checkpoint_without_those_counts_resumes():
    """The first release wrote it at step 2. That release updated every weight at every step."""
    net, data, flags, _ = prepare(nested, "adamw")
    shutil.copytree(Path(__file__).parent / "checkpoint_1_branches", ".", dirs_exist_ok=True)
    weft(f"train model.onnx --data data.npz --out run {flags} --steps 6 --resume")
    expected = as_pytorch(net, data, batches(range(24), 4), OPTIMIZERS["adamw"][0], whole_steps=2)
    assert_same_weights(weights_of("run/model.onnx"), expected)


def test_an_index_or_a_divisor_fails_only_in_the_branch_that_is_taken():
    looked_up = """ids = Cast<to = 7>(x)  quotients = Div(ids, ids)  shifted = Mul(ids, quotients)
        @ = Gather(table, shifted)"""
    body = f"{TESTS} y = {branches('first', looked_up, '@ = Neg(x)', 'out')}"
    net = network(ROWS, body, {"table": np.float32([5, 6, 7])})
    for x, y in ([1, 2], [6, 7]), ([-9, 0], [9, 0]):
        save_inputs(net, {"x": np.float32([x])})
        weft("run model.onnx --data data.npz --out y.npz")
        assert_close(np.load("y.npz")["y"], [y])
    save_inputs(net, {"x": np.float32([[9, 1]])})
    assert (
        "id 9 is out of range"
        in weft("run model.onnx --data data.npz --out z.npz", status=1).stderr
    )
