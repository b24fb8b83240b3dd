"""RNN, GRU, LSTM, Attention and RotaryEmbedding, against the specification's formulas."""

import numpy as np
import pytest

from command import assert_refused, save_inputs
from networks import normal
from written import assert_trains, ints, network, sigmoid, softmax

SIZE, STEPS = 2, 3


def rnn(x, h, c, r, r_bias, peepholes):
    return np.maximum(sums := x + h @ r.T + r_bias, 0.5 * sums), c


def gru(linear_before_reset):
    def step(x, h, c, r, r_bias, peepholes):
        recurrent = h @ r.T + r_bias
        update, reset = np.split(sigmoid((x + recurrent)[: 2 * SIZE]), 2)
        kept = reset * recurrent[-SIZE:]
        if not linear_before_reset:
            kept = (reset * h) @ r[-SIZE:].T + r_bias[-SIZE:]
        return (1 - update) * np.tanh(x[-SIZE:] + kept) + update * h, c

    return step


def lstm(x, h, c, r, r_bias, peepholes):
    i, o, f, candidate = np.split(x + h @ r.T + r_bias, 4)
    i_peep, o_peep, f_peep = np.split(peepholes, 3)
    c = sigmoid(f + f_peep * c) * c + sigmoid(i + i_peep * c) * np.tanh(candidate)
    return sigmoid(o + o_peep * c) * np.tanh(c), c


LEAKY = 'activations = ["LeakyRelu", "LeakyRelu"], activation_alpha = [0.5, 0.5]'


@pytest.mark.parametrize(
    ("operator", "attribute", "gates", "step", "ranks"),
    [
        ("RNN", LEAKY, 1, rnn, None),
        ("GRU", "linear_before_reset = 0", 3, gru(False), None),
        ("GRU", "linear_before_reset = 1", 3, gru(True), None),
        ("LSTM", "input_forget = 0", 4, lstm, 2),
    ],
    ids=["RNN", "GRU", "GRU as in PyTorch", "LSTM"],
)
def test_both_directions_over_samples_of_several_lengths(operator, attribute, gates, step, ranks):
    """A sample's first number is its length. y adds each direction's last state to its outputs."""
    rows = gates * SIZE
    weights = {"w": normal(2, rows, 1), "r": normal(2, rows, SIZE), "b": normal(2, 2 * rows) / 2}
    more = ""
    if operator == "LSTM":
        weights["p"], more = normal(2, 3 * SIZE), ', "", "", p'
    body = f"""
        zero = Constant<value = int64 {{0}}>()  {ints("shape", -1)}
        first = Gather<axis = 1>(x, zero)
        flat = Reshape(first, shape)
        lengths = Cast<to = 6>(flat)
        steps = Transpose<perm = [1, 0, 2]>(x)
        all, last = {operator}<hidden_size = {SIZE}, direction = "bidirectional", {attribute}>(
            steps, w, r, b, lengths{more})
        both = Add(all, last)
        y = Transpose<perm = [2, 0, 1, 3]>(both)"""

    def forward(w, x):
        y = np.zeros((len(x), STEPS, 2, SIZE))
        for n, way in np.ndindex(len(x), 2):
            h = c = np.zeros(SIZE)
            w_bias, r_bias = np.split(w["b"][way], 2)
            for t in range(int(x[n, 0, 0]))[:: -1 if way else 1]:
                product = x[n, t] @ w["w"][way].T + w_bias
                h, c = step(product, h, c, w["r"][way], r_bias, w.get("p", w["b"])[way])
                y[n, t, way] = h
            y[n, :, way] += h
        return y

    x = normal(5, STEPS, 1)
    x[:, 0, 0] = 3, 1, 2, 2, 3
    signature = "(float[N, T, 1] x) => (float[N, T, 2, 2] y)"
    assert_trains(network(signature, body, weights, forward), x, ranks=ranks)


def test_too_long_a_sequence_is_refused():
    weights = {"w": normal(1, 1, 1), "r": normal(1, 1, 1)}
    net = network("(float[T, N, 1] x) => (float[T, 1, N, 1] y)", "y = RNN(x, w, r)", weights)
    save_inputs(net, {"x": normal(8193, 1, 1)})
    assert_refused("run model.onnx --data data.npz --out y.npz", ["RNN node y", "shorter"])


@pytest.mark.parametrize("cap", [0.0, 2.0])
def test_causal_attention_with_turned_queries_and_shared_keys(cap):
    """Two heads of queries share one of keys. The cap must not let a query see ahead."""
    weights = {"wq": normal(2, 4), "wk": normal(2, 2), "bias": normal(3, 3)}
    weights |= {"cos": normal(1, 3, 1), "sin": normal(1, 3, 1, seed=1)}
    body = f"""
        straight = MatMul(x, wq)
        q = RotaryEmbedding<num_heads = 2>(straight, cos, sin)
        k = MatMul(x, wk)
        y = Attention<q_num_heads = 2, kv_num_heads = 1, is_causal = 1, softcap = {cap}>(
            q, k, x, bias)"""

    def forward(w, x):
        heads = []
        for q in np.split(x @ w["wq"], 2, -1):
            a, b = np.split(q, 2, -1)
            q = np.concatenate([a * w["cos"] - b * w["sin"], a * w["sin"] + b * w["cos"]], -1)
            scores = q @ (x @ w["wk"]).swapaxes(1, 2) / np.sqrt(2)
            scores = (cap * np.tanh(scores / cap) if cap else scores) + w["bias"]
            heads.append(softmax(np.where(np.tri(3), scores, -np.inf)) @ x)
        return np.concatenate(heads, -1)

    signature = "(float[N, 3, 2] x) => (float[N, 3, 4] y)"
    assert_trains(network(signature, body, weights, forward, opset=23), normal(5, 3, 2))
