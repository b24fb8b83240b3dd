"""Commands in a Slurm step of several tasks. tests/cluster has the same under a real Slurm."""

import pytest

import networks
from command import save_inputs, weft


@pytest.mark.parametrize("command", ["--version", "train --help", "inspect model.onnx", "devices"])
def test_commands_that_need_no_ranks_work_in_any_slurm_step(command, monkeypatch):
    save_inputs(networks.perceptron(), {})
    expected = weft(command).stdout
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setenv("SLURM_PROCID", "0")
    assert weft(command).stdout == expected != ""
