"""Where warnings about an export appear. tests/onnx/test_warnings.c has what draws them."""

import json

import pytest
from onnx.helper import make_node

import networks
from command import assert_refused, save_inputs, train, weft
from networks import classes

EVAL_MODE = "BatchNorm is in eval mode"


def test_inspect_lists_warnings_as_text():
    nodes = [
        networks.constant("off", False),
        make_node("Dropout", ["x", "", "off"], ["y"], name='a"\n\033[2J%s'),
    ]
    save_inputs(networks.assemble(nodes, [4], [4], {}), {})
    (warning,) = json.loads(weft("inspect model.onnx --json").stdout)["warnings"]
    assert warning.startswith('Dropout is in eval mode, first at node a"\n\033[2J%s, so')
    shown = warning.replace("\n", "?").replace("\033", "?")
    assert f"\nwarnings:\n  {shown}\n" in weft("inspect model.onnx").stdout


@pytest.mark.parametrize(("flags", "count"), [("", 1), ("--batch-norm frozen", 0)])
def test_training_warns_once_unless_the_mode_is_chosen(flags, count):
    network = networks.normalized(exported_training=False)
    run = train(network, classes(6), f"--loss cross-entropy {flags}", ranks=3)
    assert run.done.stderr.count(f"weft: {EVAL_MODE}") == count


def test_a_refusal_comes_without_warnings():
    save_inputs(networks.normalized(exported_training=False), {**classes(2), "label": [0, 3]})
    assert_refused("train model.onnx --data data.npz --loss cross-entropy --out run", ["label"])
