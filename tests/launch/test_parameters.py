"""What trains: by the exporter's record, by names, and where the weights are Constant nodes."""

import subprocess

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.helper import make_node

import exports
from command import assert_refused, message_of, save_inputs, weft
from exports import DATA, STEP, X, assert_training_refused, exported, inspect, moved, slope, step
from networks import constant, normal
from reference import assert_close

W, B = normal(3, 3), normal(3)
LINEAR = {"fc.weight": W, "fc.bias": B}


def scaled(name, value, producer="pytorch"):
    net = exported('h = Mul(x, s) y = Gemm(h, "fc.weight", "fc.bias")', LINEAR, producer)
    net.model.graph.node[0].input[1] = name
    net.model.graph.initializer.append(numpy_helper.from_array(value, name))
    net.weights = {**LINEAR, name: value}
    return net


@pytest.mark.parametrize(
    ("name", "value", "producer"),
    [
        ("spread", normal(3), "pytorch"),
        ("warmth", np.array(0.5, np.float32), "pytorch"),
        ("onnx::Mul_5", normal(3), "pytorch"),
        ("fc.weight_mask", normal(3), "pytorch"),
        ("loss.pos_weight", normal(3), "pytorch"),
        ("normalization/mean:0", normal(3), "tf2onnx"),
    ],
)
def test_what_may_be_a_parameter_or_a_buffer_needs_a_flag(name, value, producer):
    net = scaled(name, value, producer)
    assert_training_refused(net, [f"--train {name}", f"--freeze {name}"])
    assert moved(net, f"--freeze {name}") == set(LINEAR)
    assert moved(net, f"--train {name}") == {name, *LINEAR}


@pytest.mark.parametrize("name", ["fc.mask", "fc.running_var"])
def test_a_glob_that_chooses_a_module_leaves_its_buffers_fixed(name):
    net = scaled(name, normal(3))
    if name == "fc.mask":
        exports.record(net, LINEAR, [name])
    assert moved(net, "--freeze '*' --train 'fc.*'") == set(LINEAR)
    assert moved(net, f"--train '{name}*'") == {name, *LINEAR}


def test_the_flags_can_be_pasted_into_a_shell():
    name = "it's $(a) [b]"
    net = scaled(name, normal(3))
    save_inputs(net, DATA)
    message = message_of(weft(f"train model.onnx --data data.npz --out out {STEP}", status=2))
    flags = message[message.index("--freeze") :]
    words = subprocess.run(f"printf '%s\\n' {flags}", shell=True, capture_output=True, text=True)
    assert words.stdout.splitlines() == ["--freeze", name]
    assert moved(net, flags) == set(LINEAR)


@pytest.mark.parametrize(
    "name",
    [
        "norm.weight",
        "rnn.weight_hh_l12_reverse",
        "cell.bias_ih",
        "attention.in_proj_bias",
        "fc.weight_g",
        "fc.parametrizations.weight.original0",
    ],
)
def test_a_layers_name_trains_even_one_number(name):
    assert moved(scaled(name, normal(1))) == {name, *LINEAR}


def test_folded_weights_of_layers_train():
    weights = {"onnx::MatMul_1": W, "onnx::Add_2": B}
    weights |= {"onnx::Mul_3": normal(3, seed=2), "onnx::Add_4": normal(3, seed=3)}
    body = """p = MatMul(x, "onnx::MatMul_1") h = Add("onnx::Add_2", p)
        groups = Constant<value_ints = [0, 1, -1]>() rows = Constant<value_ints = [0, 3]>()
        one = Constant<value_floats = [1.0]>() zero = Constant<value_floats = [0.0]>()
        g = Reshape(h, groups) n = InstanceNormalization(g, one, zero) r = Reshape(n, rows)
        s = Mul(r, "onnx::Mul_3") y = Add(s, "onnx::Add_4")"""
    net = exported(body, weights)
    assert moved(net) == set(weights)
    assert {entry["name"] for entry in inspect(net)["initializers"]} == set(weights)


def test_no_doubt_is_raised_that_cannot_change_the_result():
    fixed = {
        "mask": np.float32([0, 0, -np.inf]),
        "threshold": normal(3, seed=2),
        "norm.running_mean": normal(3, seed=3),
        "unread": normal(3, seed=4),
        "aside": normal(3, seed=5),
    }
    body = """a = Sub(x, "norm.running_mean") h = Gemm(a, "fc.weight", "fc.bias")
        big = Greater(x, threshold) w = Where(big, h, x) m = Add(w, mask) y = Tanh(m)
        z = Mul(x, aside)"""
    net = exported(body, LINEAR | fixed, ports="(float[n, 3] x) => (float[n, 3] y, float[n, 3] z)")
    assert moved(net, "--output y") == set(LINEAR)
    assert_training_refused(net, ["--train aside"], "--output z")


def test_inspect_gives_the_source_of_each_use():
    weights = (
        LINEAR
        | {name: normal(3, seed=i) for i, name in enumerate("ab")}
        | {"onnx::MatMul_1": normal(3, 3, seed=5)}
    )
    body = """m = Mul(x, a) s = Add(m, b) h = MatMul(s, "onnx::MatMul_1")
        y = Gemm(h, "fc.weight", "fc.bias")"""
    net = exported(body, weights)

    def sources(flags=""):
        return {t["name"]: (t["use"], t["source"]) for t in inspect(net, flags)["initializers"]}

    assert sources("--freeze a --freeze fc.bias") == {
        "fc.weight": ("parameter", "name"),
        "fc.bias": ("frozen", "flag"),
        "a": ("frozen", "flag"),
        "b": ("undecided", None),
        "onnx::MatMul_1": ("parameter", "structure"),
    }
    assert "float32 [3, 3]  (by name)\n" in weft("inspect model.onnx").stdout
    exports.record(net, ["a"], ["b"])
    assert sources()["a"] == ("parameter", "exporter's record")
    assert sources()["b"] == ("constant", "exporter's record")


def test_the_record_of_pytorch_2_7_is_read():
    net = scaled("spread", normal(3))
    spec = "InputSpec(kind=<InputKind.{}>, arg=TensorArgument(name='{}'), target={}, persistent={})"
    specs = [
        spec.format("PARAMETER: 2", "p_spread", "'spread'", None),
        spec.format("BUFFER: 3", "b_fc_bias", "'fc.bias'", True),
        spec.format("USER_INPUT: 1", "x", None, None),
        spec.format("PARAMETER: 2", "p_fc_weight", "'fc.weight'", None),
    ]
    outputs = (
        "OutputSpec(kind=<OutputKind.USER_OUTPUT: 1>, arg=TensorArgument(name='y'), target=None)"
    )
    text = f"ExportGraphSignature(input_specs=[{', '.join(specs)}], output_specs=[{outputs}])"
    exports.set_signature(net, text)
    assert moved(net) == {"spread", "fc.weight"}


def test_a_checkpoint_is_exported_without_the_flags_and_resumed_only_with_them():
    run = step(scaled("spread", normal(3)), "--train spread")
    weft(f"export model.onnx --checkpoint {run.folder} --out again.onnx")
    assert onnx.load("again.onnx") == onnx.load(run.folder / "model.onnx")
    resume = f"train model.onnx --data data.npz --out {run.folder} {STEP} --resume"
    assert_refused(f"{resume} --freeze spread", ["--freeze"])
    weft(f"{resume} --train spread")


def constants_of(graph):
    """Each Constant node's floats, by its output."""
    found = {}
    for node in exports.nodes_of(graph):
        if node.op_type == "Constant":
            value = node.attribute[0]
            found[node.output[0]] = value.floats or numpy_helper.to_array(value.t)
    return found


def with_constants(body, producer="tests", **constants):
    net = exported(body, {}, producer)
    for name, value in constants.items():
        net.model.graph.node.insert(0, constant(name, value))
    return net


@pytest.mark.parametrize(("producer", "ranks"), [("tests", None), ("tests", 3), ("pytorch", None)])
def test_a_layers_weights_in_constant_nodes_train_and_other_constants_do_not(producer, ranks):
    scale, shift = normal(3, seed=2), normal(3, seed=3)
    body = "s = Mul(x, scale) t = Transpose(w) p = MatMul(s, t) h = Add(p, b) y = Add(h, shift)"
    net = with_constants(body, producer, w=W, scale=scale, shift=shift)
    net.model.graph.node.insert(0, make_node("Constant", [], ["b"], value_floats=B.tolist()))
    run = step(net, ranks=ranks)
    saved = onnx.load(run.folder / "model.onnx")
    onnx.checker.check_model(saved)
    found, gradient = constants_of(saved.graph), slope(X * scale @ W.T + B + shift)
    assert not saved.graph.initializer
    assert_close(found["w"], W - gradient.T @ (X * scale))
    assert_close(np.array(found["b"]), B - gradient.sum(0))
    assert np.array_equal(found["scale"], scale)
    assert np.array_equal(found["shift"], shift)
    weft(f"export model.onnx --checkpoint {run.folder} --out again.onnx")
    assert onnx.load("again.onnx") == saved

    found = constants_of(onnx.load(step(net, "--train '*' --freeze w").folder / "model.onnx").graph)
    assert np.array_equal(found["scale"], scale)
    found = constants_of(onnx.load(step(net, "--freeze w").folder / "model.onnx").graph)
    assert np.array_equal(found["w"], W)


def test_weights_in_a_subgraphs_constant_are_saved_in_place():
    body = """yes = Constant<value = bool {1}>() y = If(yes)<
        then_branch = a () => (float[n, 3] p) { p = MatMul(x, w) },
        else_branch = b () => (float[n, 3] q) { q = Identity(x) }>"""
    net = exported(body, {}, "tests")
    net.model.graph.node[1].attribute[0].g.node.insert(0, constant("w", W))
    saved = onnx.load(step(net).folder / "model.onnx")
    assert_close(constants_of(saved.graph)["w"], W - X.T @ slope(X @ W))


def test_a_functions_constant_is_one_weight_for_all_its_calls():
    functions = '<domain: "local", opset_import: ["": 18]> layer (a) => (b) { b = MatMul(a, w) }'
    net = exported("h = local.layer(x) y = local.layer(h)", {}, "tests", functions=functions)
    net.model.functions[0].node.insert(0, constant("w", W))
    saved, gradient = onnx.load(step(net).folder / "model.onnx"), slope(X @ W @ W)
    expected = W - (X @ W).T @ gradient - X.T @ gradient @ W.T
    assert_close(constants_of(saved.functions[0])["w"], expected)


def test_pytorchs_constants_beside_parameters_stay_fixed():
    net = exported('h = MatMul(x, basis) y = Gemm(h, "fc.weight", "fc.bias")', LINEAR)
    net.model.graph.node.insert(0, constant("basis", normal(3, 3, seed=2)))
    saved = onnx.load(step(net).folder / "model.onnx")
    assert np.array_equal(constants_of(saved.graph)["basis"], normal(3, 3, seed=2))
