"""Models with weft's record: hand-built ones against NumPy, and those that are damaged."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import records
from command import (
    BUILD,
    ROOT,
    SECONDS,
    assert_refused,
    client_environment,
    train,
    weft,
    weights_of,
)
from records import FLOAT, constant, mark, node, seal

VERSION_1 = ROOT / "tests/fuzz/seeds/record-v1.onnx"
FLAGS = "--loss cross-entropy --optimizer sgd --lr 0.5 --batch 5 --no-shuffle"
TRAIN = f"train model.onnx --data data.npz --out run {FLAGS}"
DATA = records.draw(0, x=(13, 3), noise=(13, 4), shift=(13, 4))
DATA |= {"ids": np.arange(13) % 5, "label": np.arange(13) % 3}
BATCHES = [{name: array[at : at + 5] for name, array in DATA.items()} for at in (0, 5, 10)]


def trained(model, flags="", ranks=None, data=DATA):
    return train(SimpleNamespace(model=model), data, f"{FLAGS} {flags}", ranks)


def save(model, data=DATA):
    onnx.save(model, "model.onnx")
    np.savez("data.npz", **data)


def assert_state(found, expected, tolerance=2e-5):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, tolerance, tolerance, err_msg=name)


def stateful_reference(batches, parameters="w1 table w2"):
    forward = records.stateful_training
    return records.sgd(records.stateful(), forward, parameters.split(), batches, 0.5)


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [
        (None, ""),
        (2, "--parallel data=2 --shard all --micro-batches 2"),
        (2, "--parallel pipeline=2 --micro-batches 2"),
        (2, "--parallel tensor=2 --output-holds logits"),  # which is true only of training
    ],
)
def test_each_graph_serves_its_purpose_and_buffers_follow_their_bindings(ranks, layout):
    run = trained(onnx.load(VERSION_1), f"--epochs 1 --val-data data.npz {layout}", ranks)
    _, state = stateful_reference(BATCHES)
    assert_state(run.weights, state)
    expected = records.cross_entropy(records.stateful_logits(state, DATA), DATA["label"])
    assert run.column("val_loss") == pytest.approx([expected], rel=1e-5)


@pytest.mark.parametrize(("cumulative", "ranks"), [(False, None), (True, None), (True, 2)])
def test_batch_norm_counts_its_calls_and_modes_are_as_written(cumulative, ranks):
    model = records.normalizing(cumulative)
    run = trained(model, "--epochs 1 --lr 0.1", ranks)

    def forward(state, _, batch):
        return records.normalizing_training(state, batch, cumulative)

    _, state = records.sgd(model, forward, ["w"], BATCHES, 0.1)
    assert_state(run.weights, state, 2e-4)
    assert "eval mode" not in run.done.stderr
    if ranks or cumulative:
        return
    weft(f"run {run.folder}/model.onnx --data data.npz --out y.npz")
    y, dropped = np.load("y.npz")["y"], np.load("y.npz")["dropped"]
    np.testing.assert_allclose(y, records.normalized(DATA["x"] @ state["w"]), atol=2e-4)
    assert set((dropped / y).ravel()) == {0, 2}


def test_what_the_loss_does_not_reach_is_as_in_pytorch():
    """A BatchNorm that nothing reads keeps its statistics. A parameter behind an ArgMax is left
    alone, even by weight decay, and the run resumes."""
    tensors = {
        "parameter": records.draw(7, router=(3, 3), table=(3, 3)),
        "buffer": {"mean": np.zeros(3, "f4"), "variance": np.ones(3, "f4"), "count": np.array(0.0)},
    }

    def lookup(p):
        scores = node("MatMul", "x router", f"{p}scores")
        choice = node("ArgMax", f"{p}scores", f"{p}choice", axis=1, keepdims=0)
        return [scores, choice, node("Gather", f"table {p}choice", f"{p}y")]

    marks, trains = {"batch_count": "count"}, {"training_mode": 1, "momentum": 0.0}
    norm = node("BatchNormalization", "x ones ones mean variance", "unread m v", marks, **trains)
    training = [*lookup("t."), constant("ones", [1, 1, 1]), norm]
    ports = [("x", FLOAT, ["N", 3])], [("y", FLOAT, ["N", 3])]
    save(records.recorded(*ports, tensors, lookup(""), training, {"y": "t.y"}))
    weft(f"{TRAIN} --weight-decay 0.1 --steps 1")
    weft(f"{TRAIN} --weight-decay 0.1 --steps 2 --resume")

    router, table = tensors["parameter"].values()
    for batch in BATCHES[:2]:
        choices = np.eye(3)[(batch["x"] @ router).argmax(1)]
        odds = np.exp(choices @ table)
        errors = odds / odds.sum(1, keepdims=True) - np.eye(3)[batch["label"]]
        table = table - 0.5 * (choices.T @ errors / 5 + 0.1 * table)
    x = BATCHES[1]["x"]
    statistics = {"mean": x.mean(0), "variance": x.var(0, ddof=1), "count": 2}
    assert_state(weights_of("run/model.onnx"), {"router": router, "table": table} | statistics)


def test_a_checkpoint_is_refused_if_only_the_training_graph_has_changed():
    """`weft export` knows a file of over 64 MiB by samples of its bytes. The padding puts the
    training graph's nodes after the first sample, of 256 KiB, and before the second, at 512 KiB."""
    model = records.stateful()
    model.graph.doc_string, algorithm(model).doc_string = " " * (300 << 10), " " * (64 << 20)
    save(model)
    weft(f"{TRAIN} --steps 1")
    training_node(model, "t.h").op_type = "Relu"  # as long as Tanh
    save(model)
    for command in (
        f"{TRAIN} --steps 2 --resume",
        "export model.onnx --checkpoint run --out e.onnx",
    ):
        assert "the model (model.onnx) has changed" in weft(command, status=2).stderr


def test_the_saved_model_keeps_the_record_and_trains_on_as_a_resumed_run_does():
    save(records.stateful())
    weft(f"{TRAIN} --epochs 1")
    saved, original = onnx.load("run/model.onnx"), records.stateful()
    assert saved.training_info == original.training_info
    assert saved.graph.node == original.graph.node
    inputs = {port.name: DATA[port.name] for port in saved.graph.input}
    exponentials = np.exp(records.stateful_logits(stateful_reference(BATCHES)[1], DATA))
    expected = exponentials / exponentials.sum(1, keepdims=True)
    np.testing.assert_allclose(ReferenceEvaluator(saved).run(["y"], inputs)[0], expected, 1e-4)

    _, state = stateful_reference(BATCHES * 2)
    weft(f"train run/model.onnx --data data.npz --out again {FLAGS} --epochs 1")
    assert_state(weights_of("again/model.onnx"), state)
    weft(f"{TRAIN} --epochs 2 --resume --val-data data.npz")
    weft("export model.onnx --checkpoint run --out exported.onnx")
    assert_state(weights_of("exported.onnx"), state)


HANDLE = """
import numpy as np, weft
data = dict(np.load("data.npz"))
first, second = ({name: array[at : at + 5] for name, array in data.items()} for at in (0, 5))
with weft.Model("model.onnx", first, loss="cross-entropy", optimizer="sgd", lr=0.5) as model:
    model.step(first)
    model.gradients(second)
    for call in (
        lambda: model.step(second | {"ids": second["ids"] + 9}),
        lambda: model.step(second | {"x": np.full((5, 3), 3e38, "f4")}),
        lambda: model.write("order", np.int64([0, 1, 2])),
    ):
        try:
            call()
        except Exception as error:
            print(error)
    model.write("seen", model.read("seen") + 100)
    model.step(second)
    np.savez("state.npz", **model.state_dict())
"""


def test_the_handle_gives_every_role_and_only_a_successful_step_changes_buffers():
    model = records.stateful()
    # An infinite x * x makes the loss NaN.
    nodes = model.training_info[0].algorithm.node
    nodes.append(node("ReduceSum", "t.squares", "t.all"))
    nodes.extend([node("Sub", "t.all t.all", "t.none"), node("Add", "t.y t.none", "t.last")])
    model.training_info[0].algorithm.output[0].name = "t.last"
    save(model)
    paths = {"PYTHONPATH": str(ROOT / "python"), "WEFT_HOME": str(BUILD)}
    done = subprocess.run(
        [sys.executable, "-c", HANDLE],
        env=client_environment() | paths,
        capture_output=True,
        text=True,
        timeout=SECONDS,
    )
    assert done.returncode == 0, done.stderr
    bad_id, bad_loss, constant_buffer = done.stdout.splitlines()
    assert "Gather node t.e" in bad_id
    assert "nan" in bad_loss.lower()
    assert '"order" is constant' in constant_buffer
    _, state = stateful_reference(BATCHES[:2])
    del state["half"]
    found = dict(np.load("state.npz"))
    assert_state(found, state | {"seen": 110})
    assert (found["order"].dtype, found["mask"].dtype) == (np.int64, bool)


def test_flags_match_aliases_and_wake_frozen_tensors():
    run = trained(records.stateful(), "--epochs 1 --freeze 'tied.*' --train 'w[13]'")
    assert_state(run.weights, stateful_reference(BATCHES, "w1 table w3")[1])
    found = json.loads(weft("inspect model.onnx --json").stdout)
    uses = {entry["name"]: entry["use"] for entry in found["initializers"]}
    expected = {"w1": "parameter", "w3": "frozen", "seen": "statistic", "order": "constant"}
    assert expected.items() <= uses.items()
    assert {entry["source"] for entry in found["initializers"]} == {"weft's record"}
    assert (found["runs"], found["trains"], found["warnings"]) == (True, True, [])
    assert_refused(f"{TRAIN} --train centre", ["no initializer that can train"])
    assert_refused(f"{TRAIN} --eval-random off", ["--eval-random", "leave it out"])
    assert_refused(f"{TRAIN} --output h", ['"h" exists only in evaluation'])


def test_an_updated_buffer_may_be_the_weight_of_a_convolution():
    """A kernel may keep it in a layout of its own."""
    arrays = records.draw(6, w=(16, 16, 3, 3), teacher=(16, 16, 3, 3), x=(5, 16, 3, 3))
    evaluation = [node("Conv", "x teacher", "c"), node("Flatten", "c", "y")]
    training = [node("Conv", "x teacher", "a"), node("Conv", "x w", "b"), node("Add", "a b", "s")]
    training += [node("Flatten", "s", "t"), node("Mean", "teacher w", "next")]
    tensors = {"parameter": {"w": arrays["w"]}, "buffer": {"teacher": arrays["teacher"]}}
    ports = [("x", FLOAT, ["N", 16, 3, 3])], [("y", FLOAT, ["N", 16])]
    model = records.recorded(*ports, tensors, evaluation, training, {"y": "t"}, {"teacher": "next"})
    run = trained(model, "--steps 1", data={"x": arrays["x"], "label": np.arange(5)})
    np.testing.assert_allclose(run.weights["teacher"], (arrays["teacher"] + arrays["w"]) / 2, 1e-6)


def test_a_requirement_holds_for_the_whole_batch_of_its_own_graph():
    model = records.stateful(least_rows=4)
    # For fewer rows this fails too, with a message about shapes.
    nodes = model.training_info[0].algorithm.node
    nodes.insert(3, node("Sub", "t.rows t.least", "t.spare"))
    nodes.insert(4, node("ConstantOfShape", "t.spare", "t.zeros"))
    nodes.extend([node("ReduceSum", "t.zeros", "t.none"), node("Add", "t.y t.none", "t.last")])
    model.training_info[0].algorithm.output[0].name = "t.last"
    save(model)
    assert_refused(TRAIN, ['"x" is [3, 3]', "it needs 4 rows; pass more"])
    found = json.loads(weft("inspect model.onnx --json").stdout)
    assert (found["runs"], found["trains"]) == (True, None)

    model = records.stateful()
    limit = [constant("t.most", 1, np.int64), node("Equal", "t.rows t.most", "t.lone")]
    model.training_info[0].algorithm.node.extend([limit[0], mark(limit[1], requires="one row")])
    trained(model, "--batch 1 --steps 1")  # weft looks at it with two rows too


def test_an_unsupported_operator_blocks_only_its_own_graph():
    model = records.stateful()
    model.graph.node[-1].op_type = "Unheard"
    trained(seal(model), "--steps 1")
    assert_refused(f"{TRAIN} --val-data data.npz", ["Unheard"])
    model = records.stateful()
    model.training_info[0].algorithm.node[-1].op_type = "Unheard"
    save(model)
    assert_refused(TRAIN, ["Unheard"])
    weft("run model.onnx --data data.npz --out y.npz")


def test_a_cumulative_average_refuses_micro_batches():
    save(records.normalizing(cumulative=True), {name: x[:10] for name, x in DATA.items()})
    assert_refused(f"{TRAIN} --micro-batches 2", ['"mean"', "--micro-batches 1"])


def set_entry(entries, key, value):
    next(entry for entry in entries if entry.key == key).value = value


def training_node(model, name):
    return next(n for n in model.training_info[0].algorithm.node if n.name == name)


def rename(names, index, name):
    names[index] = name


def nested(depth):
    inner = nested(depth - 1) if depth else constant("z0", 1)
    branch = helper.make_graph([inner], "branch", [], [onnx.ValueInfoProto(name=inner.name)])
    return node("If", "t.fit", f"z{depth + 1}", then_branch=branch)


VOID = {
    "was edited": lambda m: m.graph.node.append(node("Shape", "x", "added")),
    "has version 2": lambda m: set_entry(m.metadata_props, "weft.record", "2"),
    "has been removed": lambda m: m.ClearField("training_info"),
}


@pytest.mark.parametrize("cause", VOID)
def test_a_record_that_no_longer_holds_runs_but_does_not_train(cause):
    model = records.stateful()
    VOID[cause](model)
    save(model)
    assert_refused(TRAIN, [cause, "export the model"])
    weft("run model.onnx --data data.npz --out y.npz")
    np.testing.assert_allclose(np.load("y.npz")["y"].sum(1), 1, 1e-6)


def bind(model, buffer, value):
    model.training_info[0].update_binding.add(key=buffer, value=value)


def rebind(model, buffer, value):
    set_entry(model.training_info[0].update_binding, buffer, value)


def algorithm(model):
    return model.training_info[0].algorithm


DAMAGE = {
    "not a version": lambda m: set_entry(m.metadata_props, "weft.record", "one"),
    "hex digits": lambda m: m.metadata_props.pop(),
    'role is "weight"': lambda m: mark(m.graph.initializer[-1], role="weight"),
    'alias "w1"': lambda m: mark(m.graph.initializer[1], aliases="w1"),
    "of its own": lambda m: algorithm(m).initializer.append(numpy_helper.from_array(DATA["x"])),
    'reads "h"': lambda m: rename(training_node(m, "t.c").input, 0, "h"),
    '"logits" is defined twice': lambda m: algorithm(m).node.append(constant("logits", 1)),
    'defines the output "t.gone"': lambda m: algorithm(m).output.add(name="t.gone"),
    '"z", which the model lacks': lambda m: mark(algorithm(m).output[1], output="z"),
    'stand for the output "y"': lambda m: mark(algorithm(m).output[1], output="y"),
    "is no initializer": lambda m: bind(m, "x", "t.y"),
    '"t.h", which is no output': lambda m: rebind(m, "centre", "t.h"),
    "role is not buffer": lambda m: bind(m, "w1", "t.average"),
    "in two ways": lambda m: bind(m, "left", "t.left"),
    "float32 or float64": lambda m: bind(m, "order", "t.aside"),
    "updates it to float32 [3]": lambda m: rebind(m, "centre", "t.aside"),
    "type Identity": lambda m: mark(training_node(m, "t.h"), stops_gradient=1),
    '"-1"': lambda m: set_entry(training_node(m, "t.e").metadata_props, "weft.padding_id", "-1"),
    "id 5": lambda m: set_entry(training_node(m, "t.e").metadata_props, "weft.padding_id", "5"),
    "follows from the inputs' shapes": lambda m: mark(training_node(m, "t.bad"), requires="no"),
    "nested more than": lambda m: algorithm(m).node.append(nested(17)),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_record_is_refused(cause):
    model = records.stateful()
    DAMAGE[cause](model)
    save(model)
    assert_refused(TRAIN, ["model.onnx", "weft's record", cause])
