"""The masks, outputs and caches of Attention and LinearAttention, against their formulas."""

import numpy as np
import pytest
from onnx import helper, load, numpy_helper

from command import save_inputs, weft
from networks import normal
from reference import assert_close
from written import assert_trains, ints, network, sigmoid, softmax


def run(body, inputs, outputs, opset):
    """`outputs` gives each one's rank."""

    def port(name, dtype, shape):
        return f"{dtype}[{','.join(map(str, shape))}] {name}"

    types = {"f": "float", "i": "int64", "b": "bool"}
    given = [port(name, types[x.dtype.kind], x.shape) for name, x in inputs.items()]
    made = [port(name, "float", "?" * rank) for name, rank in outputs.items()]
    save_inputs(
        network(f"({','.join(given)}) => ({','.join(made)})", body, {}, opset=opset), inputs
    )
    weft("run model.onnx --data data.npz --out out.npz")
    return np.load("out.npz")


def weights_of(scores, seen):
    """Zeros for a query that sees no key."""
    some = seen.any(-1, keepdims=True)
    return some * softmax(np.where(seen | ~some, scores, -np.inf))


def queries_keys_and_values():
    return {"q": normal(2, 2, 3, 4), "k": normal(2, 2, 5, 4, seed=1), "v": normal(2, 2, 5, 2)}


@pytest.mark.parametrize("mode", range(4))
def test_the_cap_comes_before_the_mask_and_each_stage_can_be_shown(mode):
    x = queries_keys_and_values() | {"mask": normal(3, 5, seed=2)}
    x["mask"][0] = x["mask"][1, 2] = -np.inf
    body = f'y, "", "", s = Attention<softcap = 0.5, qk_matmul_output_mode = {mode}>(q, k, v, mask)'
    found = run(body, x, {"y": 4, "s": 4}, 23)
    scaled = x["q"] @ x["k"].swapaxes(2, 3) / 2
    capped = 0.5 * np.tanh(scaled / 0.5)
    seen = np.isfinite(x["mask"])
    weights = weights_of(capped + np.where(seen, x["mask"], 0), seen)
    stages = [scaled, capped, capped + x["mask"], weights]
    np.testing.assert_allclose(found["s"], stages[mode], atol=1e-5)
    assert_close(found["y"], weights @ x["v"])


@pytest.mark.parametrize(
    ("attributes", "before", "after"),
    [
        ("is_causal = 1", 9, 0),
        ("is_causal = 1, left_window_size = 1, right_window_size = 2", 1, 0),
        ("left_window_size = 0, right_window_size = 1", 0, 1),
    ],
)
def test_queries_are_the_last_of_each_samples_counted_keys(attributes, before, after):
    x = queries_keys_and_values() | {"counts": np.array([5, 2])}
    found = run(f'y = Attention<{attributes}>(q, k, v, "", "", "", counts)', x, {"y": 4}, 25)
    counts, keys = x["counts"].reshape(2, 1, 1, 1), np.arange(5)
    places = counts - 3 + np.arange(3)[:, None]
    seen = (keys < counts) & (places - before <= keys) & (keys <= places + after)
    assert_close(found["y"], weights_of(x["q"] @ x["k"].swapaxes(2, 3) / 2, seen) @ x["v"])


def test_a_query_of_nan_is_not_taken_for_one_that_sees_no_key():
    x = queries_keys_and_values() | {"mask": np.tri(3, 5, -1, dtype=bool)}
    x["q"][:, :, 2] = np.nan
    y = run("y = Attention(q, k, v, mask)", x, {"y": 4}, 23)["y"]
    assert (y[:, :, 0] == 0).all()
    assert np.isfinite(y[:, :, 1]).all()
    assert np.isnan(y[:, :, 2]).all()


@pytest.mark.parametrize("fill", [-np.inf, -1e9])
@pytest.mark.parametrize("spoiled", [np.nan, np.inf, 1e20])
def test_a_where_replaces_any_score_of_a_hidden_key(fill, spoiled):
    x = queries_keys_and_values() | {"seen": np.arange(5) != 1}
    x["k"][:, :, 1] = spoiled
    body = f"""
        fill = Constant<value: tensor = float {{{fill}}}>()
        turned = Transpose<perm = [0, 1, 3, 2]>(k)
        scores = MatMul(q, turned)
        masked = Where(seen, scores, fill)
        weights = Softmax(masked)
        y = MatMul(weights, v)"""
    k, v = x["k"][:, :, x["seen"]], x["v"][:, :, x["seen"]]
    assert_close(run(body, x, {"y": 4}, 18)["y"], softmax(x["q"] @ k.swapaxes(2, 3)) @ v)


def decoder(heads, groups):
    """Rotary, causal and grouped, with a stored triangle that is too large to be a constant."""
    length, width = 5, 2
    weights = {
        "wq": normal(2, heads * width),
        "wk": normal(2, groups * width, seed=1),
        "wv": normal(2, groups * width, seed=2),
        "wo": normal(heads * width, 1, seed=3) / 4,
    }
    angles = np.arange(length) * 0.7
    body = (
        ints("zeros", 0, 0)
        + ints("corner", length, length)
        + f"""
        angles = Constant<value: tensor = float[1, {length}, 1] {{{",".join(map(str, angles))}}}>()
        cos = Cos(angles)
        sin = Sin(angles)
        seen = Slice(triangle, zeros, corner)
        q = MatMul(x, wq)
        k = MatMul(x, wk)
        v = MatMul(x, wv)
        tq = RotaryEmbedding<num_heads = {heads}>(q, cos, sin)
        tk = RotaryEmbedding<num_heads = {groups}>(k, cos, sin)
        a = Attention<q_num_heads = {heads}, kv_num_heads = {groups}>(tq, tk, v, seen)
        y = MatMul(a, wo)"""
    )

    def forward(w, x):
        q, k, v = ((x @ w[name]).reshape(len(x), length, -1, width) for name in ("wq", "wk", "wv"))
        q, k = (np.exp(1j * angles)[:, None] * (a[..., 0] + 1j * a[..., 1]) for a in (q, k))
        k, v = (a.repeat(heads // groups, 2) for a in (k, v))
        scores = np.einsum("nih,njh->nhij", q, k.conj()).real / np.sqrt(width)
        mixed = np.einsum("nhij,njhd->nihd", weights_of(scores, np.tri(length, dtype=bool)), v)
        return mixed.reshape(len(x), length, -1) @ w["wo"]

    net = network("(float[N, 5, 2] x) => (float[N, 5, 1] y)", body, weights, forward, opset=23)
    net.model.graph.initializer.append(numpy_helper.from_array(np.tri(70, dtype=bool), "triangle"))
    return net


@pytest.mark.parametrize(("groups", "layout"), [(2, "data=2"), (2, "tensor=2"), (1, "tensor=2")])
def test_a_decoder_with_grouped_heads_trains_on_two_ranks(groups, layout):
    assert_trains(decoder(4, groups), normal(5, 5, 2), ranks=2, flags=f"--parallel {layout}")


def test_fixed_rows_of_a_transpose_train():
    body = """
        first = Constant<value_int: int = 0>()
        third = Constant<value_int: int = 2>()
        packed = MatMul(x, w)
        parts = Transpose<perm = [2, 0, 1]>(packed)
        a = Gather(parts, first)
        b = Gather(parts, third)
        y = Mul(a, b)"""

    def forward(w, x):
        return (x @ w["w"])[..., 0] * (x @ w["w"])[..., 2]

    net = network("(float[N, 4, 2] x) => (float[N, 4] y)", body, {"w": normal(2, 3)}, forward)
    assert_trains(net, normal(5, 4, 2) / 2, ranks=2)


def linear_attention(q, k, v, state, decay, rate):
    """Of [batch, length, heads, width], with as many heads in each. Returns all the states too."""
    states = []
    for t in range(q.shape[1]):
        key, update = k[:, t], v[:, t]
        if decay is not None:
            state = state * np.exp(decay[:, t])[..., None]
        if rate is not None:
            update = rate[:, t] * (update - np.einsum("nhk,nhkv->nhv", key, state))
        states.append(state := state + key[..., None] * update[..., None, :])
    states = np.stack(states, 1)
    y = np.einsum("nthk,nthkv->nthv", q, states) / np.sqrt(q.shape[3])
    return y.reshape(*y.shape[:2], -1), states


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
def test_linear_attention_with_more_heads_of_values_than_of_keys(rule):
    q, k, v = normal(2, 3, 2, 3), normal(2, 3, 2, 3, seed=1), normal(2, 3, 4, 2, seed=2)
    decay = -abs(normal(2, 3, 4, 3, seed=3)) if "gated" in rule else None
    rate = sigmoid(normal(2, 3, 4, 1, seed=4)) if "delta" in rule else None
    given = {"q": q, "k": k, "v": v, "decay": decay, "rate": rate}
    x = {name: a.reshape(2, 3, -1) for name, a in given.items() if a is not None}
    x["past"] = normal(2, 4, 3, 2, seed=5)
    gates = ", ".join(name if name in x else '""' for name in ("decay", "rate"))
    body = f"""y, last, states = LinearAttention<
        q_num_heads = 2, kv_num_heads = 2, v_num_heads = 4, update_rule = "{rule}"
    >(q, k, v, past, {gates})"""
    found = run(body, x, {"y": 3, "last": 4, "states": 5}, 29)
    y, states = linear_attention(q.repeat(2, 2), k.repeat(2, 2), v, x["past"], decay, rate)
    assert_close(found["y"], y)
    assert_close(found["states"], states)
    assert_close(found["last"], states[:, -1])


def test_linear_attention_and_experts_train_on_two_ranks():
    weights = {"wq": normal(2, 4), "taps": normal(3, 1, 2), "experts": normal(3, 12, 2) / 4}
    weights["biases"] = normal(3, 2, seed=1)
    body = """
        c = CausalConvWithState(x, taps)
        q = MatMul(c, wq)
        a = LinearAttention<q_num_heads = 2, kv_num_heads = 1, update_rule = "linear">(q, x, c)
        rows = Flatten(a)
        best = ArgMax<axis = 1, keepdims = 0>(x)
        y = GroupedMatMul(rows, experts, best, biases)"""

    def forward(w, x):
        c = x * w["taps"][..., 1] + np.pad(x, [(0, 0), (0, 0), (1, 0)])[..., :2] * w["taps"][..., 0]
        q = (c @ w["wq"]).reshape(-1, 3, 2, 2)
        k, v = (a[:, :, None].repeat(2, 2) for a in (x, c))
        rows = linear_attention(q, k, v, 0, None, None)[0].reshape(len(x), -1)
        best = x.argmax(1)
        return np.einsum("nk,nskj->nsj", rows, w["experts"][best]) + w["biases"][best]

    net = network("(float[N, 3, 2] x) => (float[N, 2, 2] y)", body, weights, forward, opset=29)
    assert_trains(net, normal(5, 3, 2) / 2, ranks=2)


def test_weights_of_causal_convolutions_and_experts_train_in_constant_nodes():
    weights = {"taps": normal(3, 1, 2), "b": normal(3), "experts": normal(3, 6, 2)}
    weights["biases"] = normal(3, 2)
    body = """
        c = CausalConvWithState(x, taps, b)
        rows = Flatten(c)
        best = ArgMax<axis = 1, keepdims = 0>(x)
        y = GroupedMatMul(rows, experts, best, biases)"""
    net = network("(float[N, 3, 2] x) => (float[N, 2, 2] y)", body, weights, opset=29)
    graph = net.model.graph
    while graph.initializer:
        tensor = graph.initializer.pop()
        graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
    save_inputs(net, {"x": normal(4, 3, 2), "label": normal(4, 2, 2)})
    weft("train model.onnx --data data.npz --loss mse --batch 4 --out trained")
    saved = {node.output[0]: node for node in load("trained/model.onnx").graph.node}
    for name, before in weights.items():
        assert (numpy_helper.to_array(saved[name].attribute[0].t) != before).any(), name
