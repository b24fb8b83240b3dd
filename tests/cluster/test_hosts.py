"""Two hosts over TCP: the result, and what becomes of a job when something breaks."""

import os
import re
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import networks
from command import BUILD, ROOT, Run, message_of, save_inputs
from jobs import MPIRUN, TRAIN, call, finish, has_begun, ranks, start, until
from networks import classes, normal
from reference import SGD_FLAGS, assert_close, assert_same_weights

TIMEOUT = 2
# Ranks take turns to report, and mpirun is given time to end by itself; the rest is for a busy CI.
WIND_UP = 8


def save_recommender():
    """Its dense layer is long enough to be summed in lanes, and its table is mostly untouched."""
    nodes = [
        make_node("Gather", ["table", "x"], ["rows"]),
        make_node("Flatten", ["rows"], ["flat"]),
        make_node("Gemm", ["flat", "w"], ["y"]),
    ]
    weights = {"table": normal(3000, 32), "w": normal(8 * 32, 100) / 16}
    network = networks.assemble(nodes, [8], [100], weights)
    network.model.graph.input[0].type.tensor_type.elem_type = TensorProto.INT64
    random = np.random.default_rng(0)
    data = {"x": random.zipf(1.1, (250, 8)) % 3000, "label": random.integers(100, size=250)}
    save_inputs(network, data)


def test_training_equals_one_rank_and_repeats_its_bits():
    save_recommender()
    flags = f"{TRAIN} {SGD_FLAGS} --batch 100 --epochs 2"
    alone = Run(Path("alone"), call(f"weft train {flags} --out alone"))
    runs = []
    for name, slots in {"pair": (1, 1), "four": (2, 2), "again": (2, 2)}.items():
        Path("hosts").write_text("first slots={}\nsecond slots={}\n".format(*slots))
        mesh = f"--parallel data={sum(slots)}"
        run = Run(Path(name), call(f"{ROOT}/launch/hosts.sh hosts {flags} {mesh} --out {name}"))
        assert f"{sum(slots)} ranks" in run.done.stderr
        assert_close(run.column("loss"), alone.column("loss"))
        assert_same_weights(run.weights, alone.weights)
        runs.append(run)
    assert runs[1].column("loss") == runs[2].column("loss")
    assert Path("four/model.onnx").read_bytes() == Path("again/model.onnx").read_bytes()


def test_collectives_on_unequal_hosts():
    done = call(f"{MPIRUN} --host first:3,second:2 {BUILD}/tests/test_comm_collectives")
    assert (done.stdout + done.stderr).count("PASSED") == 2 * 5


def test_messages_over_2_gib():
    done = call(f"{MPIRUN} --host first:2 {BUILD}/tests/test_comm_limits long_messages* 60")
    assert (done.stdout + done.stderr).count("OK ] long_messages") == 2


def test_a_rank_that_is_alive_but_stuck_is_not_called_silent():
    call(f"{MPIRUN} --host first,second {BUILD}/tests/test_comm_limits a_stuck* 0.3", status=42)


def disturb(hosts, act):
    """Trains without end, acts, and returns the job, which has left no rank behind."""
    save_inputs(networks.perceptron(), classes(64))
    flags = f"{TRAIN} --steps 1000000000 --timeout {TIMEOUT} --out run"
    job = start(f"{MPIRUN} --host {hosts} weft train {flags}")
    until(lambda: has_begun("run"))
    act()
    deadline = time.monotonic() + TIMEOUT + WIND_UP
    until(lambda: job.poll() is not None and not ranks())
    assert time.monotonic() < deadline
    return job


def test_a_killed_rank_ends_the_job():
    job = disturb("first,second", lambda: os.kill(ranks()[1], signal.SIGKILL))
    job.communicate()
    assert job.returncode > 0


@pytest.mark.parametrize(
    ("hosts", "stopped", "its_host", "reporter"),
    [("first:2,second:2", 3, "second", 0), ("first:3", 0, "first", 1)],
)
def test_a_stopped_rank_is_named_once(hosts, stopped, its_host, reporter):
    done = finish(disturb(hosts, lambda: os.kill(ranks()[stopped], signal.SIGSTOP)), status=1)
    where = rf"rank {reporter} on first: step \d+: .+"
    assert re.match(
        f"weft: {where}: rank {stopped} on {its_host} has been silent", message_of(done)
    )
    assert done.stderr.count("has been silent") == 1


def test_a_cut_link_ends_the_job_on_both_sides():
    try:
        job = disturb("first,second", lambda: call("on-second ip link set wire down"))
    finally:
        call("on-second ip link set wire up")
        call("ip neighbour flush dev wire")
    until(lambda: not has_daemon())
    assert job.returncode != 0
    assert "rank 1 on second has been silent" in message_of(finish(job, job.returncode))


def has_daemon():
    """The one that mpirun lost has its pipes, and ends when it finds the link back."""
    return any(name in call("ps -e -o comm=").stdout.split() for name in ("prted", "orted"))


@pytest.mark.parametrize("fault", ["missing", "different"])
def test_data_that_is_not_the_same_on_one_host_is_refused(fault):
    save_inputs(networks.perceptron(), classes(64))
    Path("there").mkdir()
    shutil.copy("model.onnx", "there")
    if fault == "different":
        np.savez("there/data.npz", **classes(64, seed=2))
    weft = f"weft train {TRAIN} --out run"
    there = f"-np 1 --host second --wdir {Path('there').resolve()} {weft}"
    message = message_of(call(f"{MPIRUN} -np 1 --host first {weft} : {there}", status=2))
    assert "rank 1 on second" in message
    assert "data.npz" in message
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("slots", "flags", "advice"),
    [
        (3, "", "fewer ranks would be faster"),
        (1, "--threads 3", "leave it out"),
        (1, "", "the ranks are bound to 1 of the"),
    ],
)
def test_more_ranks_or_threads_than_cores(slots, flags, advice):
    """Ranks that spun out their time slices would not be done within the jobs' limit."""
    save_inputs(networks.perceptron(), classes(64))
    pinned = f"taskset --cpu-list {min(os.sched_getaffinity(0))} weft"
    hosts = f"--host first:{slots},second:{slots}"
    done = call(f"{MPIRUN} {hosts} {pinned} train {TRAIN} {flags} --steps 1000 --out run")
    assert done.stderr.count(advice) == 1
