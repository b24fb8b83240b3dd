"""NCCL on a single GPU, with each rank posing as a host. NCCL's own log shows that it carried the
exchanges. Without TEST_ON_GPU a few cases run on the test device and NCCL's stand-in."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import command
from command import train
from reference import assert_close, assert_same_weights
from test_cuda import ON_GPU, slow, workload
from test_streams import STAND_INS

pytestmark = pytest.mark.skipif(
    not (ON_GPU or (STAND_INS / "libnccl.so.2").exists()), reason="weft was built without NCCL"
)


@pytest.fixture(autouse=True)
def on_one_gpu(monkeypatch):
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0] if ON_GPU else "0"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", first)
    if not ON_GPU:
        monkeypatch.setattr(command, "PROGRAM", STAND_INS / "weft")


def train_on_hosts(name, flags, ranks, calls, monkeypatch):
    """Each rank must make all of NCCL's `calls`."""
    network, data, common = workload(name)
    with monkeypatch.context() as patch:
        patch.setattr(command, "RANK_WRAPPER", [Path(__file__).with_name("as-own-host.sh")])
        run = train(network, data, f"{common} --device cuda {flags}", ranks)
    assert "through the host" not in run.done.stderr
    for rank in range(ranks):
        log = Path(f"nccl-{rank}.log").read_text()
        assert set(calls.split()) <= set(re.findall(r"NCCL INFO (\w+): opCount", log)), log[-4000:]
    return run


def train_on_cpu(name):
    network, data, flags = workload(name)
    return train(network, data, f"{flags} --device cpu")


@pytest.mark.parametrize(
    ("name", "ranks", "spread", "calls"),
    [
        slow("gpt", 2, "data=2", "AllReduce"),
        slow("cnn", 3, "data=3", "AllReduce"),
        slow("gpt", 2, "data=2 --shard optimizer", "ReduceScatter AllGather"),
        ("gpt", 2, "data=2 --shard all --micro-batches 2", "ReduceScatter AllGather"),
        slow("mlp", 3, "data=3 --shard all", "Reduce Broadcast"),  # the shares are unequal
        slow("gpt", 2, "tensor=2", "AllReduce"),
        ("gpt", 2, "pipeline=2 --micro-batches 4", "Send Recv"),
        slow("gpt", 4, "data=2,pipeline=2 --micro-batches 2", "AllReduce Send Recv"),
        slow("dlrm", 2, "data=2 --shard none", "AllReduce"),
        slow("dlrm", 2, "data=2 --shard all", "ReduceScatter AllGather"),
    ],
)
def test_trains_as_on_the_cpu(name, ranks, spread, calls, monkeypatch):
    expected = train_on_cpu(name)
    run = train_on_hosts(name, f"--parallel {spread}", ranks, calls, monkeypatch)
    assert_close(run.column("loss"), expected.column("loss"), "losses")
    assert_same_weights(run.weights, expected.weights)


@pytest.mark.parametrize(
    ("spread", "calls"), [slow("data=2 --shard all", "AllGather"), slow("tensor=2", "AllReduce")]
)
def test_bf16(spread, calls, monkeypatch):
    run = train_on_hosts("gpt", f"--precision bf16 --parallel {spread}", 2, calls, monkeypatch)
    np.testing.assert_allclose(run.column("loss"), train_on_cpu("gpt").column("loss"), rtol=0.05)


def test_ranks_that_nccl_refuses_go_through_the_host():
    network, data, flags = workload("mlp")
    run = train(network, data, f"{flags} --device cuda --parallel data=2", 2)
    assert re.search("through the host.*2 ranks share a card: NCCL: ", run.done.stderr)
    assert_same_weights(run.weights, train_on_cpu("mlp").weights)
