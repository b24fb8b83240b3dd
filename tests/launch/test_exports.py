"""What exports are like: fixed and open sizes, outputs beside the loss's, and weights to keep."""

import json
from pathlib import Path

import numpy as np
import pytest

from command import assert_refused, save_inputs, train, weft
from networks import normal
from written import assert_runs, assert_trains, ints, network, softmax


def attention_with_a_class_token(batch):
    """As nn.MultiheadAttention is traced: positions first, and samples merged with them or with
    the 2 heads. The mask has been expanded to the batch."""
    body = f"""
        {ints("token_shape", batch, 1, 4)} {ints("rows", 3 * batch, 4)}
        {ints("heads", 3, 2 * batch, 2)} {ints("mask_shape", 2 * batch, 3, 3)}
        {ints("apart", 3, batch, 4)} {ints("flat", batch, -1)}
        tokens = Expand(token, token_shape)
        joined = Concat<axis = 1>(tokens, x)
        turned = Transpose<perm = [1, 0, 2]>(joined)
        merged = Reshape(turned, rows)
        projected = MatMul(merged, w)
        again = Reshape(projected, apart)
        split = Reshape(again, heads)
        q = Transpose<perm = [1, 0, 2]>(split)
        k = Transpose<perm = [1, 2, 0]>(split)
        scores = MatMul(q, k)
        mask = Expand(bias, mask_shape)
        masked = Add(scores, mask)
        p = Softmax(masked)
        mixed = MatMul(p, q)
        back = Transpose<perm = [1, 0, 2]>(mixed)
        whole = Reshape(back, apart)
        samples = Transpose<perm = [1, 0, 2]>(whole)
        y = Reshape(samples, flat)"""

    def forward(w, x):
        joined = np.concatenate([np.broadcast_to(w["token"], (len(x), 1, 4)), x], 1)
        q = (joined @ w["w"]).reshape(-1, 3, 2, 2).swapaxes(1, 2)
        return (softmax(q @ q.swapaxes(2, 3) + w["bias"]) @ q).swapaxes(1, 2).reshape(-1, 12)

    weights = {"token": normal(1, 1, 4), "w": normal(4, 4) / 2, "bias": normal(3, 3)}
    return network(f"(float[{batch}, 2, 4] x) => (float[{batch}, 12] y)", body, weights, forward)


@pytest.mark.parametrize(("exported", "batch", "ranks"), [(1, 3, 2), (8, 3, None), (2, 4, None)])
def test_a_fixed_batch_size_is_freed(exported, batch, ranks):
    """The last batch has one sample."""
    assert_trains(attention_with_a_class_token(exported), normal(batch + 1, 2, 4), batch, ranks)


def test_a_first_state_of_state_for_each_exported_sample_is_freed():
    """TorchScript expands it to the batch, and the default exporter multiplies it as it is."""
    body = """state = Constant<value = float[2, 3] {1, 2, 3, 1, 2, 3}>()
        shape = Shape(x)  wide = Expand(state, shape)  product = MatMul(state, w)
        y = Sum(x, wide, product)"""
    row = np.float32([1, 2, 3])
    signature = "(float[2, 3] x) => (float[2, 3] y)"
    net = network(signature, body, {"w": normal(3, 3)}, lambda w, x: x + row + row @ w["w"])
    assert_trains(net, normal(4, 3))


# At size 1 the samples could lie on either side of the 2 rows. weft puts them inside, and the
# softmax would then span them.
GUESSED = f"""{ints("steps", 2, 1, 3)} {ints("rows", 2, 3)} {ints("back", 1, 2, 3)}
    t = Transpose<perm = [1, 0, 2]>(x)  r = Reshape(t, rows)  s = Softmax<axis = 0>(r)
    u = Reshape(s, steps)  y = Transpose<perm = [1, 0, 2]>(u)"""
HIDDEN = f"""yes = Constant<value = bool {{1}}>()  {ints("rows", 8, -1)} {ints("back", -1, 2, 3)}
    y = If(yes) <else_branch = b() => (float[8, 2, 3] x) {{ }}, then_branch = a()
        => (float[8, 2, 3] u) {{ r = Reshape(x, rows)  s = Softmax(r)  u = Reshape(s, back) }}>"""


@pytest.mark.parametrize(
    ("exported", "body", "pin"),
    [
        (1, GUESSED, "Softmax node s"),
        (8, HIDDEN, "If node y"),
        (8, "y = Add(x, each)", "Add node y"),
        (8, f"{ints('first', 0)} m = ReduceMean(x, first)  y = Sub(x, m)", "ReduceMean node m"),
    ],
    ids=["a wrong guess", "in a subgraph", "a weight for each sample", "a mean over samples"],
)
def test_a_node_that_pins_the_batch_size_is_named(exported, body, pin):
    signature = f"(float[{exported}, 2, 3] x) => (float[{exported}, 2, 3] y)"
    save_inputs(network(signature, body, {"each": normal(8, 2, 3)}), {"x": normal(16, 2, 3)})
    assert_refused("run model.onnx --data data.npz --out y.npz", [f"{pin} pins the batch size"])
    assert f"{pin} pins the batch size" in weft("inspect model.onnx").stdout


def test_open_axes_take_their_sizes_from_the_data():
    body = f"{ints('axis', 1)} h = MatMul(x, w)  y = ReduceMax<keepdims = 0>(h, axis)"
    signature = "(float[N, T, 2] x) => (float[N, 3] y)"
    net = network(signature, body, {"w": normal(2, 3)}, lambda w, x: (x @ w["w"]).max(1))
    assert_trains(net, normal(4, 5, 2))
    assert_runs(net, normal(4, 7, 2), "--batch 3")


def test_frozen_layers_get_no_gradients_and_no_updates():
    """Of three layers only the last trains: three products forward, and one backward."""
    body = "a = MatMul(x, u)  b = Tanh(a)  c = MatMul(b, v)  d = Tanh(c)  y = MatMul(d, w)"
    weights = {name: normal(2, 2, seed=seed) for seed, name in enumerate("uvw")}
    net = network("(float[N, 2] x) => (float[N, 2] y)", body, weights)
    flags = "--loss output:y --optimizer adamw --freeze [uv] --trace trace.json"
    run = train(net, {"x": normal(4, 2)}, flags)
    names = [event["name"] for event in json.loads(Path("trace.json").read_text())["traceEvents"]]
    assert [names.count(name) for name in ("matmul", "unary_grad", "update")] == [4, 0, 1]
    assert [(run.weights[name] == weights[name]).all() for name in "uvw"] == [True, True, False]


def test_attention_is_recognised_in_old_opsets():
    """Before opset 13 a Softmax flattens its input."""
    body = """k = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, k)  p = Softmax<axis = 2>(s)
        y = MatMul(p, x)"""
    signature = "(float[N, 3, 2] x) => (float[N, 3, 2] y)"
    net = network(signature, body, {}, lambda w, x: softmax(x @ x.swapaxes(1, 2)) @ x, opset=11)
    assert_runs(net, normal(2, 3, 2), "--trace trace.json")
    assert '"name":"attention"' in Path("trace.json").read_text()


@pytest.mark.parametrize(
    ("exported", "length", "reverse"),
    [(3, 3000, False), (3, 3000, True), (1, 5, False), (2, 5, False)],
)
def test_a_lookup_of_each_samples_own_row_is_a_reshape(exported, length, reverse):
    """transformers' mask[arange(batch), arange(length)]. The long one is too large to fold."""
    rows = np.arange(exported).reshape(-1, 1, 1, 1)[:: -1 if reverse else 1]
    body = f"""{ints("shape", exported, 1, length, 1)}
        i = Expand(rows, shape)  j = Expand(columns, shape)  ids = Concat<axis = 3>(i, j)
        y = GatherND(x, ids)"""
    weights = {"rows": rows, "columns": np.arange(length).reshape(-1, 1)}
    signature = f"(float[{exported}, {length}] x) => (float[{exported}, 1, {length}] y)"
    net = network(signature, body, weights, lambda w, x: x[:: -1 if reverse else 1, None])
    assert_runs(net, normal(3, length), "--trace trace.json")
    assert ('"name":"gather"' in Path("trace.json").read_text()) == reverse


def test_a_dropout_that_is_off_within_a_subgraph_draws_a_warning():
    body = """yes = Constant<value = bool {1}>()  y = If(yes) <
        else_branch = b() => (float[N, 2] x) { }, then_branch = a() => (float[N, 2] kept) {
            no = Constant<value = bool {0}>()  kept = Dropout(x, "", no) }>"""
    save_inputs(network("(float[N, 2] x) => (float[N, 2] y)", body, {}), {})
    assert "Dropout is in eval mode, first at node kept" in weft("inspect model.onnx").stdout


def test_outputs_that_the_loss_does_not_need_may_be_unsupported():
    body = "y = MatMul(x, w)  cache = local.Mystery(y, other)"
    weights = {"w": normal(2, 3), "other": normal(2)}
    signature = "(float[N, 2] x) => (float[N, 3] y, string[N] cache)"
    net = network(signature, body, weights, lambda w, x: x @ w["w"])
    assert 'does not use "other"' in assert_trains(net, normal(4, 2)).done.stderr
    found = json.loads(weft("inspect model.onnx --json").stdout)
    assert (found["runs"], found["trains"], found["training_problem"]) == (False, True, None)
    assert_refused("run model.onnx --data data.npz --out y.npz", ["local.Mystery (node cache)"])


@pytest.mark.parametrize(
    ("body", "flags", "problem"),
    [
        ("y = MatMul(x, w)", "--freeze w", "nothing to train"),
        ("h = MatMul(x, w)  i = ArgMax<axis = 1>(h)  y = Cast<to = 1>(i)", "", "ArgMax node i"),
    ],
)
def test_inspect_says_why_a_model_that_runs_does_not_train(body, flags, problem):
    save_inputs(network("(float[N, 2] x) => (float[N, 1] y)", body, {"w": normal(2, 1)}), {})
    lines = weft(f"inspect model.onnx {flags}").stdout.splitlines()
    assert lines[-2] == "weft can run this model"
    assert lines[-1].startswith(f"weft cannot train this model: model.onnx: {problem}")
