"""Pipelines, tensor splits, shards and micro-batches, through the command."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node

import networks
import reference
import test_tables
from command import assert_refused, message_of, save_inputs, train, weft
from networks import normal
from reference import SGD_FLAGS, Optimizer, assert_close, assert_trained_as, batches

CLASSIFY = "--loss cross-entropy --no-shuffle"
PLAN = "plan model.onnx --data data.npz --loss cross-entropy --batch 8"


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [
        (3, "--parallel pipeline=3"),
        (4, "--parallel data=2,tensor=2 --shard all --micro-batches 2"),
        (3, "--parallel data=3 --shard optimizer --micro-batches 3"),
    ],
)
def test_training_validation_and_a_short_last_batch(ranks, layout):
    network, data = networks.perceptron(), networks.classes(9)
    adamw = Optimizer("adamw", 0.1, decay=0.1)
    flags = "--optimizer adamw --lr 0.1 --weight-decay 0.1 --clip-norm 0.5 --val-data data.npz"
    run = train(network, data, f"{CLASSIFY} --batch 4 {flags} {layout}", ranks)
    expected = reference.train(network, data, batches(range(9), 4), optimizer=adamw, clip=0.5)
    assert_trained_as(run, expected)
    logits = network.forward(expected.weights[-1], data["x"], {})
    assert_close(run.column("val_loss"), [reference.cross_entropy(logits, data["label"])])


def test_micro_batches_divide_by_the_whole_batch_s_labels():
    network, data = networks.perceptron(), networks.classes(200)
    data["label"] = np.arange(200) % 3
    data["label"][1:101] = reference.IGNORED
    run = train(network, data, f"{CLASSIFY} --batch 200 --micro-batches 2 {SGD_FLAGS}")
    assert_trained_as(run, reference.train(network, data, [range(200)]))


@pytest.mark.parametrize("ranks", [None, 3])
def test_batch_statistics_span_each_micro_batch(ranks):
    whole, data = networks.normalized(), networks.classes(7)
    forward = whole.forward

    def in_turn(w, x, statistics):
        return np.concatenate(
            [forward(w | statistics, part, statistics) for part in (x[:4], x[4:])]
        )

    network = networks.Network(whole.model, whole.weights, in_turn)
    run = train(network, data, f"{CLASSIFY} --batch 7 --micro-batches 2 {SGD_FLAGS}", ranks)
    assert_trained_as(run, reference.train(network, data, [range(7)]))


def test_a_weight_of_the_first_and_the_last_stage_keeps_one_value():
    nodes = [
        make_node("MatMul", ["x", "tied"], ["a"]),
        make_node("Tanh", ["a"], ["b"]),
        make_node("MatMul", ["b", "middle"], ["c"]),
        make_node("Add", ["c", "a"], ["d"]),
        make_node("MatMul", ["d", "tied"], ["y"]),
    ]

    def forward(w, x, _):
        a = x @ w["tied"]
        return (np.tanh(a) @ w["middle"] + a) @ w["tied"]

    weights = {"tied": normal(4, 4) / 2, "middle": normal(4, 4, seed=1) / 2}
    network, data = networks.assemble(nodes, [4], [4], weights, forward), networks.classes(12)
    flags = f"{CLASSIFY} --batch 4 {SGD_FLAGS} --parallel pipeline=2,data=2 --micro-batches 2"
    run = train(network, data, flags, 4)
    assert_trained_as(run, reference.train(network, data, batches(range(12), 4)))


def test_a_table_is_sharded_by_row():
    network, data = test_tables.lookup(), test_tables.targets(test_tables.IDS)
    data["x"][0, 0] = -1
    adam = Optimizer("adam", 0.1)
    flags = f"{test_tables.flags_of(adam)} --parallel data=3 --shard all"
    expected = reference.train(network, data, test_tables.STEPS, "mse", adam)
    assert_trained_as(train(network, data, flags, 3), expected)
    data["x"][5, 1] = test_tables.HEIGHT
    save_inputs(network, data)
    done = weft(f"train model.onnx --data data.npz --out bad {flags}", 3, status=1)
    assert re.search("/embed/Gather.* id 40 .* height 40", message_of(done))


def test_inference_over_stages_and_splits():
    network, data = networks.perceptron(), networks.classes(5)
    save_inputs(network, data)
    weft("run model.onnx --data data.npz --out y.npz --batch 3 --parallel pipeline=2,tensor=2", 4)
    found = np.load("y.npz")
    assert_close(found["y"], network.forward(network.weights, data["x"], {}))
    assert_close(found["hidden"], networks.hidden_layer(network.weights, data["x"]))


def test_what_would_change_the_result_or_not_fit_is_refused():
    nodes = [
        make_node("MatMul", ["x", "w"], ["a"]),
        make_node("Softmax", ["a"], ["y"], axis=0, name="/across"),
    ]
    save_inputs(networks.assemble(nodes, [4], [3], {"w": normal(4, 3)}), networks.classes(8))
    command = "train model.onnx --data data.npz --loss cross-entropy --out out"
    assert_refused(f"{command} --micro-batches 2", ["/across", "--micro-batches 1"])
    assert_refused(f"{command} --memory-limit 1M", ["--memory-limit 1 MiB", "would do"])
    assert_refused(f"{command} --memory-limit much", ["much", "512M"])
    assert_refused(f"{command} --parallel pipeline=2,tensor=3", ["6 ranks", "has 1"])
    chosen = json.loads(weft(f"{PLAN} --parallel pipeline=2 --json").stdout)["chosen"]
    assert chosen["micro_batches"] == 1
    save_inputs(networks.normalized(), networks.classes(4))
    assert_refused(f"{command} --micro-batches 4", ["more than one value per channel"])


def test_plan_explains_draws_and_saves():
    network = networks.perceptron()
    network.model.graph.initializer[0].name = network.model.graph.node[0].input[1] = 'a"]\\'
    save_inputs(network, networks.classes(8))
    found = json.loads(weft(f"{PLAN} --ranks 4 --device cpu --threads 1 --json").stdout)
    assert found["chosen"]["flags"] == "--parallel data=4"
    assert {each["tensor"] for each in found["runners_up"]} == {1, 2, 4}
    assert found["replicated"] == []
    # Adam's two moments of each matrix are sharded, in whole cache lines of 16 floats.
    weights, moments = 5 * 4 + 5 + 3 * 5 + 3, 16 + 5 + 15 + 3
    assert found["stages"][0]["variable_bytes"] == 4 * (weights + 2 * moments)

    text = weft(f"{PLAN} --parallel pipeline=2,tensor=2 --dot plan.dot --save plan.json").stdout
    assert "ranks 2 to 3" in text
    drawing = Path("plan.dot").read_text()
    assert drawing.count("subgraph") == 2
    assert r'\na\"]\\\n[5, 4], axis 0 over tensor"' in drawing
    assert weft(f"{PLAN} --plan plan.json").stdout.splitlines()[3] == text.splitlines()[3]
    assert_refused(f"{PLAN} --plan data.npz", ["data.npz", "not a plan"])
    assert_refused(f"{PLAN} --save model.onnx", ["model.onnx", "lost"])
