"""The batch scripts and interactive shells, under a real Slurm of two nodes."""

import os
import pty
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

import networks
from command import BUILD, ROOT, SECONDS, Run, message_of, save_inputs
from jobs import TRAIN, call, has_begun, ranks, until
from networks import classes
from reference import assert_close

FLAGS = f"{TRAIN} --optimizer sgd --lr 0.01 --steps 5000"


def submit(script, options="", flags=FLAGS):
    save_inputs(networks.perceptron(), classes(64))
    command = f"sbatch --parsable --output log {options} {ROOT}/launch/{script} {flags} --out run"
    return call(command).stdout.strip()


def facts_of(job):
    words = call(f"scontrol show job {job}").stdout.split()
    return dict(word.split("=", 1) for word in words if "=" in word)


def settled(job):
    def ended():
        facts = facts_of(job)
        busy = facts["JobState"] in ("RUNNING", "COMPLETING", "CONFIGURING")
        return not busy and (facts["JobState"] != "PENDING" or facts["Restarts"] != "0") and facts

    return until(ended)


def is_pending(process, number):
    mask = re.search(r"ShdPnd:\s+(\w+)", Path(f"/proc/{process}/status").read_text())[1]
    return int(mask, 16) >> (number - 1) & 1


def test_job_is_signalled_requeues_resumes_and_finishes():
    job = submit("slurm-cpu.sh")
    until(lambda: has_begun("run"))
    held = ranks()[1]  # so that the run cannot finish before the signal comes
    os.kill(held, signal.SIGSTOP)
    call(f"scancel --signal=USR1 {job}")
    until(lambda: is_pending(held, signal.SIGUSR1))
    os.kill(held, signal.SIGCONT)
    assert settled(job)["JobState"] == "PENDING", Path("log").read_text()
    run = Run(Path("run"), None)
    assert 0 < len(run.column("loss")) < 5000

    # Slurm would wait two minutes. Within the same second it would fail the job.
    call(f"scontrol update job={job} StartTime=now+2")
    alone = Run(Path("alone"), call(f"weft train {FLAGS} --out alone"))
    until(lambda: facts_of(job)["JobState"] != "PENDING")
    facts = settled(job)
    assert (facts["JobState"], facts["Restarts"]) == ("COMPLETED", "1"), Path("log").read_text()
    assert Path("log").read_text().count("2 ranks") == 2
    assert [record["step"] for record in run.records("loss")] == list(range(1, 5001))
    assert_close(run.column("loss"), alone.column("loss"))


def test_gpu_script_asks_for_gpus_and_a_refusal_is_not_requeued():
    """The nodes only claim to have GPUs. Where there are real ones, the data is what is refused."""
    options = "--gpus-per-node=2 --ntasks-per-node=2 --cpus-per-task=1"
    job = submit("slurm-gpu.sh", options, f"{FLAGS} --val-data absent.npz")
    facts = settled(job)
    log = Path("log").read_text()
    assert (facts["JobState"], facts["ExitCode"], facts["NumTasks"]) == ("FAILED", "2:0", "4"), log
    assert log.count("weft: ") == 1
    assert "--device cuda" in log or "absent.npz" in log


def test_srun_without_pmix_is_refused_once():
    save_inputs(networks.perceptron(), classes(64))
    done = call(f"srun --nodes 2 --ntasks 4 weft train {FLAGS} --out run", status=2)
    assert "--mpi=pmix" in message_of(done)
    assert not Path("run").exists()


def typed(launcher, *lines):
    """Types the lines into the shell that the launcher opens, and returns the last one's status."""
    terminal, other_end = pty.openpty()
    shell = f"setsid --ctty timeout --foreground {SECONDS} {launcher} bash --norc".split()
    with subprocess.Popen(shell, stdin=other_end, stdout=other_end, stderr=other_end):
        os.close(other_end)
        shown = b""
        while not re.search(rb"bash-\S+ $", shown):
            shown += os.read(terminal, 4096)
        os.write(terminal, f"{' && '.join(lines)}; echo $? >status; exit\n".encode())
        with suppress(OSError):  # how a terminal says that it has ended
            while text := os.read(terminal, 4096):
                print(text.decode(errors="replace"), end="")
    os.close(terminal)
    return int(Path("status").read_text())


@pytest.mark.parametrize(
    "launcher",
    [
        "salloc -n 4",
        "salloc -n 4 srun --interactive --preserve-env --pty",
        "srun -n 4 --pty",
        "srun -n 4 --mpi=pmix --pty",
    ],
)
def test_commands_work_in_an_interactive_shell(launcher):
    save_inputs(networks.perceptron(), classes(64))
    commands = ["--version", "inspect model.onnx", f"train {TRAIN} --out run"]
    commands.append("run run/model.onnx --data data.npz --out y.npz")
    assert typed(launcher, *(f"weft {command}" for command in commands)) == 0
    assert Path("y.npz").exists()


@pytest.mark.parametrize("wrapper", ["", "sh wrapper.sh"])
def test_srun_without_pmix_is_refused_in_an_interactive_shell_too(wrapper):
    save_inputs(networks.perceptron(), classes(64))
    Path("wrapper.sh").write_text('timeout 60 "$@" || exit\n')
    line = f"srun --overlap -n 4 {wrapper} weft train {TRAIN} --out run"
    assert typed("srun -n 4 --pty", line) == 2
    assert not Path("run").exists()


@pytest.mark.parametrize("launcher", ["salloc -n 1", "srun -n 1", "srun -n 1 --mpi=pmix"])
def test_gpus_starts_its_ranks_in_a_job_of_one_task(launcher, monkeypatch):
    """On the stand-in for a GPU."""
    save_inputs(networks.perceptron(), classes(64))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2")
    done = call(
        f"{launcher} {BUILD}/tests/streams/weft train {TRAIN} --out run --gpus 3 --transport mpi"
    )
    assert "3 ranks" in done.stderr
