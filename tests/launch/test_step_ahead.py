"""`weft train` launches a GPU's next step before it reads this one's loss, and traces its nodes.
The device is that of test_streams.py, which does no work until the host waits for it."""

import os
import re
import signal
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import networks
from command import Run, message_of, save_inputs, train, weft, weights_of
from mishaps import started, wait_until
from networks import normal
from reference import assert_close, assert_same_weights
from test_streams import DENSE, column, images, needs_nccl, on_test_device, train_as_on_cpu
from test_timing import intervals_of

__all__ = ["on_test_device"]

TRAIN = "train model.onnx --data data.npz"
LINEAR = "--loss mse --optimizer sgd --lr 0.01 --no-shuffle"
with_ranks = pytest.mark.parametrize("ranks", [None, pytest.param(2, marks=needs_nccl)])


def checkpoints(folder):
    return sorted(int(path.name[5:]) for path in Path(folder, "checkpoints").glob("step-*"))


@with_ranks
def test_the_device_is_never_left_without_work(ranks):
    """Not at an epoch's end either, nor at its short batch."""
    flags = f"{DENSE} --parallel data={ranks or 1}"
    short, long = (train(*images(), f"{flags} --steps {n}", ranks) for n in (3, 10))
    assert column(long, "idles") == column(short, "idles")
    assert column(long, "host_waits")[0] == column(short, "host_waits")[0] + 7
    assert long.column("seconds") == sorted(set(long.column("seconds")))


def test_checkpoints_hold_their_own_steps():
    flags = f"{DENSE} --checkpoint-every 3 --keep 9 --schedule cosine"
    run = train_as_on_cpu(*images(), flags)
    assert checkpoints(run.folder) == [3, 6, 9, 10]
    assert run.column("lr") == Run(Path("run0"), None).column("lr")
    for folder in "run0", "run1":
        weft(
            f"export model.onnx --checkpoint {folder}/checkpoints/step-00000006 --out {folder}.onnx"
        )
    assert_same_weights(weights_of("run1.onnx"), weights_of("run0.onnx"))


def test_a_stop_saves_the_step_that_it_names():
    """The signal comes while a step is under way behind the one that the host waits for."""
    save_inputs(networks.linear(normal(3, 2)), {"x": normal(40, 3), "label": normal(40, 2)})
    flags = "--loss mse --optimizer sgd --lr 1e-5 --batch 4"
    metrics = Path("out/metrics.jsonl")
    with started(f"{TRAIN} --out out {flags} --epochs 99999999", once=metrics) as (job, (pid,)):
        wait_until(job, lambda: metrics.read_text().count("\n") > 3)
        os.kill(pid, signal.SIGTERM)
        step = int(re.search(r"checkpoint of step (\d+)", job.communicate()[1])[1])
    assert job.returncode == 75
    assert Run(Path("out"), None).records("loss")[-1]["step"] == step
    weft(f"{TRAIN} --out out {flags} --steps {step + 1} --resume")
    weft(f"{TRAIN} --out whole {flags} --steps {step + 1}")
    found, expected = (Run(Path(folder), None).weights for folder in ("out", "whole"))
    assert all(np.array_equal(found[name], expected[name]) for name in expected)


@with_ranks
def test_a_bad_loss_names_its_step(ranks):
    data = {"x": normal(40, 3), "label": normal(40, 2)}
    data["label"][15] = 1e30
    save_inputs(networks.linear(normal(3, 2)), data)
    done = weft(f"{TRAIN} --out out {LINEAR} --batch 4 --parallel data={ranks or 1}", ranks, 1)
    assert "the loss is infinite at step 4" in message_of(done)
    assert len(Run(Path("out"), done).column("loss")) == 3


@pytest.mark.parametrize(
    ("ranks", "diverges"),
    [(None, False), *(pytest.param(2, each, marks=needs_nccl) for each in (False, True))],
)
def test_a_bad_value_waits_for_its_step(ranks, diverges):
    """The array is too large to be checked at the start. Only the last rank reads the value, and a
    bad loss in the step before comes first."""
    data = {"x": np.zeros((4100, 4096), np.float32), "label": normal(4100, 1)}
    data["x"][19, 0] = np.nan
    data["label"][15] = 1e30 if diverges else 0
    save_inputs(networks.linear(normal(4096, 1)), data)
    flags = f"{LINEAR} --batch 4 --parallel data={ranks or 1} --timeout 20"
    done = weft(f"{TRAIN} --out out {flags}", ranks, status=1)
    said = "loss is infinite at step 4" if diverges else 'step 5: .*"x" holds nan at row 19'
    assert re.search(said, message_of(done))
    assert len(Run(Path("out"), done).column("loss")) == 4 - diverges


@pytest.mark.parametrize("order", ["", "--no-shuffle"])
def test_a_large_input_is_read_by_several_threads(order):
    """The batch of x is more than 4 MiB, so it is also copied apart from the small inputs."""
    data = {"x": normal(900, 4096) / 64, "label": normal(900, 1)}
    flags = f"--loss mse --optimizer sgd --lr 0.5 --batch 260 --threads 3 {order}"
    train_as_on_cpu(networks.linear(normal(4096, 1)), data, flags)


@with_ranks
def test_a_trace_has_the_nodes_of_every_step(ranks):
    flags = f"{DENSE} --steps 4 --parallel data={ranks or 1}"
    plain = train(*images(), flags, ranks)
    run = train(*images(), f"{flags} --trace t.json", ranks)
    assert_close(run.column("loss"), plain.column("loss"), "losses")
    assert column(run, "replays") == column(plain, "replays")

    events = [event for event in intervals_of("t.json") if event["pid"] == 0]
    nodes = [e for e in events if e["tid"] == 1 and "node" in e["args"]]
    counts = Counter(node["name"] for node in nodes)
    assert counts["conv"] > 0
    assert all(count % 4 == 0 for count in counts.values())
    assert all(0 <= a["dur"] <= b["ts"] - a["ts"] + 1e-6 for a, b in pairwise(nodes))
    if ranks:
        exchanges = [e["args"]["bytes"] for e in events if e["tid"] == 2 * ranks + 1]
        assert len(exchanges) == counts["all_reduce"] > 0
        assert sum(exchanges) == sum(run.column("exchanged_bytes"))
