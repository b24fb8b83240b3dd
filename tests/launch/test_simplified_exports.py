"""Exports whose simplifications change how they train are refused, until a flag accepts them."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from command import assert_refused, save_inputs, weft, weights_of
from exports import DATA, X, assert_training_refused, exported, moved, record, slope, step
from networks import normal
from reference import assert_close

W, ONES = normal(3, 3), np.ones(3, np.float32)
TWO_NORMS = 'h = LayerNormalization(x, "a.weight") y = LayerNormalization(h, "{}")'
FIRST_NORM = {"h": "layer_norm = layer_norm.default(%x, [3], %p_a_weight)"}


def merged_norms(second):
    net = exported(TWO_NORMS.format("a.weight"), {"a.weight": ONES})
    call = f"layer_norm_1 = layer_norm.default(%layer_norm, [3], {second})"
    return record(net, ["a.weight", "b.weight"], calls=FIRST_NORM | {"y": call})


@pytest.mark.parametrize("ranks", [None, 3])
def test_merged_parameters_train_apart_and_are_saved_apart(ranks):
    net = exported("h = Mul(x, a) y = Add(h, a)", {"a": ONES})
    calls = {"h": "mul = mul.Tensor(%x, %p_a)", "y": "add = add.Tensor(%mul, %p_b)"}
    run = step(record(net, ["a", "b"], calls=calls), ranks=ranks)
    assert_close(run.weights["a"], 1 - (slope(X + 1) * X).sum(0))
    assert_close(run.weights["b"], 1 - slope(X + 1).sum(0))
    saved = onnx.load(run.folder / "model.onnx")
    assert [list(node.input) for node in saved.graph.node] == [["x", "a"], ["h", "b"]]
    assert np.array_equal(step(net, "--freeze b").weights["b"], ONES)


def test_a_model_whose_parameters_were_separated_trains_on_with_its_dropout():
    body = """rate = Constant<value_float = 0.5>()  mode = Constant<value = bool {1}>()
        h = Mul(x, a)  d = Dropout(h, rate, mode)  y = Add(d, a)"""
    calls = {"h": "mul = mul.Tensor(%x, %p_a)", "y": "add = add.Tensor(%dropout, %p_b)"}
    net = record(exported(body, {"a": ONES}), ["a", "b"], calls=calls)
    first = step(net, "--lr 0")
    net.model = onnx.load(first.folder / "model.onnx")
    assert step(net, "--lr 0").column("loss") == first.column("loss")


def test_a_checkpoint_in_which_merged_parameters_trained_as_one():
    """weft wrote it before it separated them, at step 2 of the command below."""
    shutil.copytree(Path(__file__).parent / "checkpoint_merged", ".", dirs_exist_ok=True)
    weft("export model.onnx --checkpoint out --out exported.onnx")
    before = weights_of("exported.onnx")
    assert np.array_equal(before["a.weight"], before["b.weight"])
    assert not np.array_equal(before["b.weight"], ONES)
    train = "train model.onnx --data data.npz --loss mse --optimizer adam --out out --steps 3"
    weft(f"{train} --resume --lr 0", ranks=2)
    assert_close(weights_of("out/model.onnx")["b.weight"], before["b.weight"])


def test_a_parameter_that_was_merged_with_a_constant():
    net = merged_norms("None")
    assert_training_refused(net, ["merged", "optimize=False", "--train a.weight"])
    assert_training_refused(net, ["merged"], "--train 'a.*'")
    assert moved(net, "--train a.weight") == {"a.weight"}


def test_a_tie_of_the_users_own_trains_as_one():
    assert set(step(merged_norms("%p_a_weight")).weights) == {"a.weight"}


def test_a_parameter_that_torchscript_merged():
    body = '"b.weight" = Identity("a.weight") ' + TWO_NORMS.format("b.weight")
    net = exported(
        body.replace("(x,", "(p,").replace(" h =", " p = MatMul(x, weight) h ="),
        {"a.weight": ONES, "weight": W},
    )
    assert_training_refused(net, ["merged", "do_constant_folding=False", "--train a.weight"])
    assert_training_refused(net, ["--freeze b.weight"], "--freeze a.weight")
    assert moved(net, "--freeze '?.weight'") == {"weight"}
    assert moved(net, "--train a.weight") == {"weight", "a.weight"}


@pytest.mark.parametrize(
    ("second", "same"), [("/layers.0/fc_1/MatMul", True), ("/layers.1/fc/MatMul", False)]
)
def test_a_layer_that_is_applied_twice_is_told_from_a_copy_of_it(second, same):
    body = """ "onnx::MatMul_2" = Identity("onnx::MatMul_1")
        h = MatMul(x, "onnx::MatMul_1") y = MatMul(h, "onnx::MatMul_2")"""
    net = exported(body, {"onnx::MatMul_1": W})
    net.model.graph.node[1].name, net.model.graph.node[2].name = "/layers.0/fc/MatMul", second
    if same:
        assert moved(net) == {"onnx::MatMul_1"}
    else:
        assert_training_refused(net, ["merged", "--train onnx::MatMul_1"])


def test_a_tied_weight_that_torchscript_transposed():
    body = 'h = Gemm(x, "fc.weight") y = MatMul(h, "onnx::MatMul_1")'
    net = exported(body, {"fc.weight": W, "onnx::MatMul_1": W.T.copy()})
    assert_training_refused(net, ["drift apart", "--train onnx::MatMul_1 --train fc.weight"])
    assert moved(net, "--train onnx::MatMul_1 --train fc.weight") == set(net.weights)


SIGNAL = "last = Constant<value_ints = [2]>() u = Unsqueeze(x, last) c = {} y = Squeeze(c, last)"
DIAGONAL = normal(3, 1, 1)


@pytest.mark.parametrize(
    ("body", "weight", "before", "ranks"),
    [
        ('y = Gemm<transB = 1>(x, "fc.weight")', W, X @ W.T, None),
        ('y = Gemm(x, "fc.weight")', W, X @ W, 3),
        (SIGNAL.format('Conv<group = 3>(u, "fc.weight")'), DIAGONAL, X * DIAGONAL.ravel(), None),
        (
            SIGNAL.format('ConvTranspose<group = 3>(u, "fc.weight")'),
            DIAGONAL,
            X * DIAGONAL.ravel(),
            None,
        ),
    ],
)
def test_a_zero_bias_that_the_optimizer_removed_trains_and_is_saved(body, weight, before, ranks):
    net = record(exported(body, {"fc.weight": weight}), ["fc.weight", "fc.bias"])
    run = step(net, ranks=ranks)
    assert_close(run.weights["fc.bias"], -slope(before).sum(0))
    saved = onnx.load(run.folder / "model.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert ["fc.weight", "fc.bias"] in [node.input[1:] for node in saved.graph.node]
    weft(f"export model.onnx --checkpoint {run.folder} --out again.onnx")
    assert onnx.load("again.onnx") == saved
    assert not step(net, "--freeze fc.bias").weights["fc.bias"].any()


def test_a_bias_that_the_module_did_not_pass_is_not_restored():
    net = exported('y = Gemm(x, "fc.weight")', {"fc.weight": W})
    record(net, ["fc.weight", "fc.bias"], calls={"y": "linear = linear.default(%x, %p_fc_weight)"})
    assert set(step(net).weights) == {"fc.weight"}


@pytest.mark.parametrize(
    ("lost", "last", "calls"),
    [
        ("fc.bias", 'Gemm(h, "fc.weight")', {}),
        ("scale", "Tanh(h)", {"y": "tanh = tanh.default(%mul_2,)"}),
    ],
)
def test_a_parameter_that_the_optimizer_removed(lost, last, calls):
    net = exported(f'h = Gemm(x, "fc.weight") y = {last}', {"fc.weight": W})
    record(net, ["fc.weight", lost], calls=calls)
    assert_training_refused(net, [f'removed the parameter "{lost}"', f"--freeze {lost}"])
    assert moved(net, f"--freeze {lost}") == {"fc.weight"}


@pytest.mark.parametrize(
    ("name", "sources", "computed"),
    [
        ("val_3", ["t_1", "val_2", "w"], False),
        ("exp", ["w"], True),
        ("val_3", ["mul_4", "w"], True),
    ],
)
def test_what_was_computed_from_a_parameter_does_not_train_in_its_place(name, sources, computed):
    net = record(exported(f"y = MatMul(x, {name})", {name: W}), ["w"], folded={name: sources})
    if computed:
        assert_training_refused(net, ["computed", f"--train {name}"])
    assert moved(net, f"--train {name}" * computed) == {name}


def test_a_buffer_that_the_forward_pass_changes():
    net = exported("h = Mul(x, u) y = MatMul(h, w)", {"u": normal(3), "w": W})
    record(net, ["w"], ["u"], mutated=["u"])
    assert_training_refused(net, ['changes "u"', "--freeze u"])
    assert moved(net, "--freeze u") == {"w"}


def test_a_folded_batch_norm_is_refused_while_its_layer_trains():
    weights = {"onnx::Conv_1": normal(1, 1, 1), "onnx::Conv_2": normal(1), "weight": W}
    body = """one = Constant<value_ints = [1]>() u = Unsqueeze(x, one)
        c = Conv(u, "onnx::Conv_1", "onnx::Conv_2") h = Squeeze(c, one) y = MatMul(h, weight)"""
    net = exported(body, weights)
    assert_training_refused(net, ["folded a BatchNorm", "--batch-norm frozen"])
    assert moved(net, "--batch-norm frozen") == set(weights)
    assert moved(net, "--freeze 'onnx::*'") == {"weight"}


@pytest.mark.parametrize("hidden_by", ["the output", "a clone"])
def test_a_removed_scale_that_no_call_reads(hidden_by):
    """`fc(x) * scale` is the module's result, or goes through a dropout of 0."""
    net = exported('h = Gemm(x, "fc.weight") y = Tanh(h)', {"fc.weight": W})
    calls = {"y": "tanh = tanh.default(%clone,)"} if hidden_by == "a clone" else {}
    record(net, ["fc.weight", "scale"], calls=calls, result="tanh" if calls else "mul_2")
    assert_training_refused(net, ['removed the parameter "scale"', "--freeze scale"])
    assert moved(net, "--freeze scale") == {"fc.weight"}


def test_an_unused_parameter_needs_no_flag():
    net = exported('y = Gemm(x, "fc.weight")', {"fc.weight": W})
    calls = {"y": "mm = mm.default(%x, %p_fc_weight)"}
    assert moved(record(net, ["fc.weight", "spare"], calls=calls, result="mm")) == {"fc.weight"}


def test_a_freeze_that_train_takes_back_does_not_accept_a_removed_parameter():
    net = exported('h = Gemm(x, "head.weight") y = Tanh(h)', {"head.weight": W})
    record(net, ["head.weight", "head.scale"], calls={"y": "tanh = tanh.default(%mul_2,)"})
    head = "--freeze '*' --train 'head.*'"
    assert_training_refused(net, ["--freeze head.scale"], head)
    assert moved(net, f"{head} --freeze head.scale") == {"head.weight"}
    assert moved(net, "--freeze '*' --train head.weight") == {"head.weight"}


def test_a_folded_tensor_that_would_not_follow_its_parameter():
    """Of `weight + (round(4 * weight) - weight).detach()`."""
    body = 'q = Round("onnx::Round_1") d = Sub(q, weight) w = Add(weight, d) y = MatMul(x, w)'
    net = exported(body, {"weight": W, "onnx::Round_1": 4 * W})
    assert_training_refused(net, ["would not follow", "--freeze onnx::Round_1"])
    assert moved(net, "--freeze onnx::Round_1") == {"weight"}


def test_one_refusal_has_all_the_flags():
    body = 'h = Gemm(x, "fc.weight") s = Mul(h, gain) y = MatMul(s, "onnx::MatMul_1")'
    net = exported(body, {"fc.weight": W, "onnx::MatMul_1": W.T.copy(), "gain": normal(3)})
    tied = "--train onnx::MatMul_1 --train fc.weight"
    assert_training_refused(net, [tied, "--train gain", "--freeze gain"])
    assert moved(net, f"{tied} --freeze gain") == {"fc.weight", "onnx::MatMul_1"}


def test_a_parameter_that_was_expanded_over_a_fixed_batch_is_blamed_on_the_exporter():
    ports = "(float[4, 3] x) => (float[4, 3] y)"
    net = exported("y = Add(x, expand)", {"expand": normal(4, 3)}, ports=ports)
    save_inputs(record(net, ["token"], folded={"expand": ["token"]}), DATA)
    line = "train model.onnx --data data.npz --out out --loss mse --batch 4"
    assert_refused(line, ['"token"', "optimize=False"])
