"""The batch scripts, under a real Slurm of two nodes."""

import os
import re
import signal
from pathlib import Path

import networks
from command import ROOT, Run, message_of, save_inputs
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
