"""What PyTorch's recorded calls say beyond the operators: detach, and dropped arguments."""

import numpy as np
import pytest

from command import save_inputs, train, weft
from exports import (
    DATA,
    LABEL,
    X,
    assert_training_refused,
    exported,
    inspect,
    moved,
    record,
    slope,
    step,
)
from networks import normal
from reference import assert_close
from written import softmax

W, V = normal(3, 3), normal(3, 3, seed=2)
LINEAR = {"h": "linear = linear.default(%x, %p_w)"}
DETACH = "detach = detach.default(%linear,)"
BRANCH = """yes = Constant<value = bool {1}>() d = If(yes)<
    then_branch = a () => (float[n, 3] inner) { inner = Identity(h) },
    else_branch = b () => (float[n, 3] q) { q = Identity(x) }>"""


@pytest.mark.parametrize(
    ("detach", "output", "ranks"),
    [
        ("d = Identity(h)", "d", None),
        ("d = Identity(h)", "d", 3),
        ("d = local.aten_detach(h)", "d", None),
        (BRANCH, "inner", None),
    ],
)
def test_the_gradient_stops_at_a_detach(detach, output, ranks):
    functions = (
        '<domain: "local", opset_import: ["": 18]> aten_detach (a) => (b) { b = Identity(a) }'
    )
    net = exported(f"h = MatMul(x, w) {detach} y = Mul(h, d)", {"w": W}, functions=functions)
    record(net, ["w"], calls=LINEAR | {output: DETACH})
    h = X @ W
    assert_close(step(net, ranks=ranks).weights["w"], W - X.T @ (slope(h * h) * h))
    assert "stops the gradient" in [entry["answer"] for entry in inspect(net)["decisions"]]


def test_a_parameter_behind_a_detach_does_not_even_decay():
    net = exported("d = Identity(v) h = MatMul(x, w) y = MatMul(h, d)", {"w": W, "v": V})
    record(net, ["w", "v"], calls={"d": "detach = detach.default(%p_v,)"})
    assert moved(net, "--weight-decay 0.1") == {"w"}


def test_a_block_that_may_be_no_grad_is_refused_if_a_gradient_would_pass_it():
    net = record(exported("h = MatMul(x, w) y = MatMul(h, v)", {"w": W, "v": V}), ["w", "v"])
    generated = (
        'File "<eval_with_key>.4", line 5, in forward\n    h = torch.ops.aten.mm.default(x, w)'
    )
    for node, stack in zip(net.model.graph.node, [generated, 'File "net.py", line 7'], strict=True):
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=stack)
    assert_training_refused(net, ["no_grad", "--train h"])
    assert moved(net, "--freeze w") == {"v"}
    assert moved(net, "--train h") == {"w", "v"}


def test_a_folded_detach_of_a_weight_does_not_train():
    net = exported("h = MatMul(x, w) y = MatMul(h, val_1)", {"w": W, "val_1": V})
    assert moved(record(net, ["w", "v"], folded={"val_1": ["detach_1", "v"]})) == {"w"}
    net = exported("h = MatMul(x, w) y = MatMul(h, val_1)", {"w": W, "val_1": W.T.copy()})
    record(net, ["w"], folded={"val_1": ["detach", "w"]})
    assert_training_refused(net, ["would drift apart", "optimize=False"])


def test_a_detach_that_the_optimizer_removed_is_refused_if_it_matters():
    net = exported("h = MatMul(x, w) y = Mul(h, h)", {"w": W})
    record(net, ["w"], calls=LINEAR | {"y": "mul = mul.Tensor(%linear, %detach)"})
    assert_training_refused(net, ["removed a detach", "optimize=False"])
    net = exported("h = MatMul(x, w) y = Mul(h, x)", {"w": W})
    record(net, ["w"], calls=LINEAR | {"y": "mul = mul.Tensor(%linear, %detach)"})
    assert moved(net) == {"w"}


def test_a_detach_that_was_removed_with_its_reader_shows_in_the_source():
    def cloned(source):
        net = exported("h = MatMul(x, w) y = Mul(h, h)", {"w": W})
        stack = f'File "net.py", line 7, in forward\n    return {source} * h'
        net.model.graph.node[1].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=stack)
        return record(net, ["w"], calls=LINEAR | {"y": "mul = mul.Tensor(%clone, %linear)"})

    assert_training_refused(cloned("h.detach().clone()"), ["removed a detach", "optimize=False"])
    assert moved(cloned("h.clone()")) == {"w"}


@pytest.mark.parametrize(
    "formula",
    ["d = Sub(q, h) y = Add(h, d)", "d = Sub(q, h) y = Add(d, h)", "d = Sub(h, q) y = Sub(h, d)"],
)
def test_a_straight_through_estimator_shows_without_its_detach(formula):
    net = exported(f"h = MatMul(x, weight) q = Round(h) {formula}", {"weight": W})
    assert_close(step(net).weights["weight"], W - X.T @ slope(np.round(X @ W)))
    net = exported(f"h = MatMul(x, weight) q = Tanh(h) {formula}", {"weight": W})
    assert_training_refused(net, ["straight-through", "optimize=False"])


@pytest.mark.parametrize(
    ("weighted", "arguments", "ranks"),
    [(False, "None, 1, 1, 0.25", None), (True, "%p_c, 1, 1; label_smoothing: 0.25", 3)],
)
def test_label_smoothing_is_followed(weighted, arguments, ranks):
    classes = np.float32([0.5, 1, 2]) if weighted else np.ones(3, np.float32)
    body = f"h = MatMul(x, w) y = SoftmaxCrossEntropyLoss<ignore_index = 1>(h, t{', c' * weighted})"
    net = exported(body, {"w": W, "c": classes}, ports="(float[n, 3] x, int64[n] t) => (float y)")
    record(net, ["w"], ["c"], {"y": f"loss = cross_entropy_loss.default(%linear, %t, {arguments})"})
    t = np.arange(8) % 3
    targets = (
        (0.75 * np.eye(3)[t] + 0.25 / 3) * classes * (t != 1)[:, None] / classes[t][t != 1].sum()
    )

    def loss(w):
        return -(targets * np.log(softmax(X @ w))).sum()

    flags = "--loss output:y --optimizer sgd --lr 0.5 --steps 1 --batch 8 --val-data data.npz"
    run = train(net, {"x": X, "t": t}, flags, ranks)
    trained = W - 0.5 * X.T @ (softmax(X @ W) * targets.sum(1, keepdims=True) - targets)
    assert_close(run.column("loss"), [loss(W)])
    assert_close(run.weights["w"], trained)
    assert_close(run.column("val_loss"), [loss(trained)])
    weft(f"run {run.folder}/model.onnx --data data.npz --out y.npz")
    assert_close(np.load("y.npz")["y"], loss(trained))


def test_scale_grad_by_freq_is_refused_while_the_table_trains():
    body = "e = Gather(table, x) y = MatMul(e, w)"
    net = exported(body, {"table": V, "w": W}, ports="(int64[n] x) => (float[n, 3] y)")
    record(
        net, ["table", "w"], calls={"e": "embedding = embedding.default(%p_table, %x, -1, True)"}
    )
    data = {"x": np.arange(8) % 3, "label": LABEL}
    assert_training_refused(net, ["scale_grad_by_freq"], data=data)
    assert np.array_equal(train(net, data, "--loss mse --freeze table").weights["table"], V)


@pytest.mark.parametrize(
    ("dropout", "recorded"),
    [("d = Dropout(s, half)", True), ("", True), ("d = Dropout(s, half)", False)],
)
def test_attentions_dropout_is_on_in_training_only(dropout, recorded):
    """A softmax of one score is 1, so the output is w's ones where nothing is dropped, and
    otherwise 0 or 2. Either is off the label by 1."""
    body = f"half = Constant<value_float = 0.5>() s = Softmax(x) {dropout}"
    body += f" y = MatMul({'d' if dropout else 's'}, weight)"
    ones = np.ones((8, 3), np.float32)
    net = exported(body, {"weight": ones[:1]}, ports="(float[n, 1] x) => (float[n, 3] y)")
    call = "attention = scaled_dot_product_attention.default(%x, %x, %p_weight, None, 0.5)"
    if recorded:
        record(net, ["weight"], calls=dict.fromkeys("sdy", call))
    run = train(net, {"x": X[:, :1], "label": ones}, "--loss mse --lr 0 --val-data data.npz")
    assert_close(run.column("loss"), [1])
    assert run.column("val_loss") == [0]
    assert "eval mode" not in run.done.stderr


def normalized(attributes, producer="pytorch"):
    ones = np.ones(3, np.float32)
    weights = {
        "n.weight": ones,
        "n.bias": 0 * ones,
        "n.running_mean": 0 * ones,
        "n.running_var": ones,
    }
    names = ", ".join(f'"{name}"' for name in weights)
    return exported(f"y = BatchNormalization<{attributes}>(x, {names})", weights, producer)


def test_a_batch_norm_that_trained_in_pytorch_trains_though_written_in_eval_mode():
    net = normalized("momentum = 0.75")
    call = "norm = _native_batch_norm_legit_functional.default(%x, %p_n_weight, %p_n_bias, "
    call += "%p_n_running_mean, %p_n_running_var, True, 0.25, 1e-05)"
    statistics = ["n.running_mean", "n.running_var"]
    record(net, ["n.weight", "n.bias"], statistics, {"y": call}, mutated=statistics)
    assert_close(step(net).weights["n.running_mean"], 0.25 * X.mean(0))


@pytest.mark.parametrize("batches", [1, 3, 939])
def test_a_batch_norm_without_a_momentum_is_refused(batches):
    net = normalized(f"training_mode = 1, momentum = {1 - 1 / batches:.10f}")
    assert_training_refused(net, ["momentum=None", "--batch-norm frozen"])
    assert moved(net, "--batch-norm frozen") == {"n.weight", "n.bias"}


@pytest.mark.parametrize("momentum", [0.1, 0.01, 0.5, 0.125, 0.0003])
def test_a_chosen_momentum_is_followed(momentum):
    net = normalized(f"training_mode = 1, momentum = {1 - momentum}")
    assert_close(step(net).weights["n.running_mean"], momentum * X.mean(0))


def test_a_batch_norm_without_a_momentum_in_eval_mode_cannot_be_made_to_train():
    net = normalized("momentum = 1.0")
    assert_training_refused(net, ["momentum=None"], "--batch-norm train")
    assert moved(net) == {"n.weight", "n.bias"}


def test_a_converted_batch_norm_draws_no_warning_about_an_exporter():
    net = normalized("momentum = 0.9", "tf2onnx")
    assert "export" not in step(net).done.stderr
    save_inputs(normalized("momentum = 0.9"), DATA)
    assert "export with dynamo=False" in weft("inspect model.onnx").stdout
