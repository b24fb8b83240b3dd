"""The files that `weft plan --save` writes and `--plan` reads."""

import json
from pathlib import Path

import pytest

import networks
from command import assert_refused, save_inputs, weft

PLAN = "plan model.onnx --data data.npz --loss cross-entropy --batch 8"
HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def inputs(in_own_folder):
    save_inputs(networks.perceptron(), networks.classes(8))


def flags_from(path):
    return json.loads(weft(f"{PLAN} --plan {path} --json").stdout)["chosen"]["flags"]


@pytest.mark.parametrize("name", ["plan-v1.bin", "plan-v2.json"])
def test_a_plan_of_each_version_opens(name):
    flags = "--parallel data=2,pipeline=2,tensor=2 --micro-batches 2 --shard all"
    assert flags_from(HERE / name) == flags


def test_version_1_has_its_mesh_in_the_order_data_tensor_pipeline():
    plan = (HERE / "plan-v1.bin").read_bytes()
    Path("plan.bin").write_bytes(plan.replace(b"\x12\x03\x02\x02\x02", b"\x12\x03\x04\x01\x02", 1))
    assert flags_from("plan.bin") == "--parallel data=4,pipeline=2 --micro-batches 2 --shard all"


def test_a_saved_plan_is_a_few_numbers():
    flags = "--parallel data=2,pipeline=3 --micro-batches 4 --shard optimizer"
    weft(f"{PLAN} {flags} --save plan.json")
    assert json.loads(Path("plan.json").read_text()) == {
        "version": 2,
        "data": 2,
        "pipeline": 3,
        "tensor": 1,
        "micro_batches": 4,
        "shard": "optimizer",
    }
    assert flags_from("plan.json") == flags
    assert_refused(f"{PLAN} --plan plan.json --shard all", ["leave out", "--shard"])


def test_a_field_may_be_left_out():
    Path("plan.json").write_text('{"version": 2, "tensor": 2}')
    assert flags_from("plan.json") == "--parallel tensor=2"


@pytest.mark.parametrize(
    ("contents", "naming"),
    [
        (b"", ["not a plan"]),
        (b"[2]", ["not a plan", '"version": 2']),
        (b'{"data": 2}', ['lacks "version": 2']),
        (b'{"version": 3, "sequence": 2}', ["version 3", "version 2"]),
        (b'{"version": 2,\n"data": 2,}', ["not valid JSON", "line 2"]),
        (b'{"version": 2, "data": 2, "data": 4}', ["duplicate", "data"]),
        (b'{"version": 2, "micro-batches": 2}', ['"micro-batches"', 'mean "micro_batches"']),
        (b'{"version": 2, "data": 0}', ['"data"', "from 1"]),
        (b'{"version": 2, "tensor": "2"}', ['"tensor"', "whole number"]),
        (b'{"version": 2, "pipeline": 4294967298}', ['"pipeline"', "to 1048576"]),
        (b'{"version": 2, "shard": "zero"}', ['"shard"', '"optimizer"']),
        pytest.param((HERE / "plan-v1.bin").read_bytes()[:-2], ["damaged"], id="cut short"),
    ],
)
def test_a_bad_plan_is_refused_with_the_cause(contents, naming):
    Path("edited").write_bytes(contents)
    assert_refused(f"{PLAN} --plan edited", ["edited", *naming])
