"""What a container does to a job: a small /dev/shm, and limits on memory and CPU time."""

import json
from pathlib import Path

import pytest

import networks
from command import Run, save_inputs
from jobs import TRAIN, call
from networks import classes
from reference import assert_close

FLAGS = f"{TRAIN} --optimizer sgd --steps 20"


def contained(setting_up, command):
    """Runs the command with mounts of its own."""
    Path("container.sh").write_text(f"set -e\n{setting_up}\nexec {command}\n")
    return call("unshare --mount sh container.sh")


@pytest.mark.parametrize("size", ["64k", "600k", "5m", "20m"])
def test_small_shared_memory(size, monkeypatch):
    """With weft's own choice of Open MPI's transports, which leaves one host without TCP."""
    save_inputs(networks.perceptron(), classes(64))
    alone = Run(Path("alone"), call(f"weft train {FLAGS} --out alone"))
    monkeypatch.delenv("OMPI_MCA_btl")
    mount = f"mount -t tmpfs -o size={size} none /dev/shm"
    done = contained(mount, f"mpirun --host first:3 --bind-to none weft train {FLAGS} --out run")
    assert "3 ranks" in done.stderr
    assert_close(Run(Path("run"), done).column("loss"), alone.column("loss"))


def limits(memory):
    """Stand-ins for this machine's control groups, of either version, which stay as they are."""
    files = {"memory.max": memory, "memory.limit_in_bytes": memory, "cpu.max": "1000 1000"}
    files |= {"cpu.cfs_quota_us": 1000, "cpu.cfs_period_us": 1000}
    mounts = Path("/proc/self/mountinfo").read_text().splitlines()
    lines = ["mount -t tmpfs none /sys/fs/cgroup"]
    for point in (line.split()[4] for line in mounts if " - cgroup" in line):
        if point.startswith("/sys/fs/cgroup"):
            lines.append(f"mkdir -p {point}")
            lines += [f"echo {text} >{point}/{name}" for name, text in files.items()]
    return "\n".join(lines)


def test_plan_and_train_keep_to_the_same_limits():
    save_inputs(networks.perceptron(), classes(200_000))
    job = "model.onnx --data data.npz --loss cross-entropy --batch 200000"
    free = json.loads(call(f"weft plan {job} --json").stdout)["chosen"]
    memory = free["memory_bytes"] - 1
    plan = json.loads(contained(limits(memory), f"weft plan {job} --json").stdout)
    assert plan["memory_limit_bytes"] == memory
    assert plan["chosen"]["micro_batches"] > free["micro_batches"]
    done = contained(limits(memory), f"weft train {job} --out run")
    assert f"layout: {plan['chosen']['flags']}\n" in done.stderr
    assert "1 rank of 1 thread," in done.stderr
