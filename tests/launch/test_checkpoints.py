"""A run that is stopped, in whatever way, and resumed, is the run that was never stopped."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import networks
from command import (
    BUILD,
    ROOT,
    Run,
    assert_refused,
    command_line,
    message_of,
    save_inputs,
    weft,
    weights_of,
)
from mishaps import run_ranks, started, wait_for
from networks import classes, normal

# Five steps an epoch, of which the last is short.
TRAIN = "train model.onnx --data data.npz --loss cross-entropy --batch 5 --lr 0.01 --seed 3"
ENDLESS = "--steps 1000000000"


def network(batch_norm=True, seed=0):
    nodes = [
        make_node("MatMul", ["x", "first"], ["sum"]),
        networks.norm_node("sum", "even", True)
        if batch_norm
        else make_node("Identity", ["sum"], ["even"]),
        make_node("Tanh", ["even"], ["hidden"]),
        networks.constant("ratio", np.float32(0.25)),
        networks.constant("training", True),
        make_node("Dropout", ["hidden", "ratio", "training"], ["thinned"]),
        make_node("MatMul", ["thinned", "second"], ["y"]),
    ]
    weights = {"first": normal(4, 18, seed=seed) / 2, "second": normal(18, 3) / 4}
    return networks.assemble(
        nodes, [4], [3], weights | (networks.norm_weights(18) if batch_norm else {})
    )


@pytest.fixture(autouse=True)
def files(in_own_folder):
    save_inputs(network(), classes(23))


def train(out, flags, ranks=None, status=0):
    return Run(Path(out), weft(f"{TRAIN} --out {out} {flags}", ranks, status))


def checkpoints_in(out="out"):
    return sorted(path.name for path in Path(out, "checkpoints").iterdir())


def newest_step():
    return int(checkpoints_in()[-1].removeprefix("step-"))


def assert_same_run(run, expected):
    assert (run.folder / "model.onnx").read_bytes() == (expected.folder / "model.onnx").read_bytes()
    for key in ("loss", "lr", "samples"):
        assert run.column(key) == expected.column(key)
    steps = [record["step"] for record in run.records("loss")]
    assert steps == list(range(1, len(steps) + 1))
    assert run.column("seconds") == sorted(run.column("seconds"))


def assert_close_run(run, expected):
    np.testing.assert_allclose(run.column("loss"), expected.column("loss"), atol=1e-4, rtol=0)
    for name, weights in expected.weights.items():
        np.testing.assert_allclose(run.weights[name], weights, atol=1e-4, rtol=0)


def go_back_to(step, source="whole"):
    """As if the run had been killed in the middle of its later checkpoints, and of a record."""
    shutil.copytree(source, "out", ignore=shutil.ignore_patterns("model.onnx"))
    for name in checkpoints_in():
        if name > f"step-{step:08}":
            Path("out/checkpoints", name).rename(f"out/checkpoints/{name}.partial")
    with Path("out/metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 13, "ep')


@pytest.mark.parametrize(
    ("ranks", "layout"), [(None, ""), (4, "--parallel data=2,pipeline=2 --shard all")]
)
def test_the_same_bits_twice_and_after_a_resume(ranks, layout):
    flags = f"--steps 12 --schedule cosine --warmup 2 --val-data data.npz {layout}"
    whole = train("whole", f"{flags} --checkpoint-every 7", ranks)
    assert checkpoints_in("whole") == ["step-00000007", "step-00000012"]
    assert_same_run(train("again", f"{flags} --resume", ranks), whole)
    go_back_to(7)
    resumed = train("out", f"{flags} --resume", ranks)
    assert "resuming from the checkpoint of step 7" in resumed.done.stderr
    assert_same_run(resumed, whole)
    assert resumed.records("val_loss") == whole.records("val_loss")


def test_each_stretch_of_a_run_on_another_layout():
    save_inputs(network(batch_norm=False), classes(23))
    layouts = [
        (3, "--parallel data=3 --shard all"),
        (2, "--parallel pipeline=2 --micro-batches 2"),
        (4, "--parallel data=2,tensor=2 --shard optimizer"),
        (None, "--kernels portable"),
        (2, "--parallel tensor=2"),
    ]
    for stretch, (ranks, flags) in enumerate(layouts, 1):
        run = train("out", f"--resume --steps {3 * stretch} {flags}", ranks)
    assert_close_run(run, train("whole", f"--steps {3 * len(layouts)}"))


def test_each_rank_writes_and_reads_only_its_own_optimizer_state():
    """The weight is one piece, so two parts have a shard of Adam's state and nothing else."""
    weights = {"w": normal(4, 3000) / 2}
    wide = networks.assemble([make_node("MatMul", ["x", "w"], ["y"])], [4], [3000], weights)
    save_inputs(wide, classes(23))
    flags = "--optimizer adam --eps 0.1 --parallel data=3 --threads 1"
    train("out", f"{flags} --steps 2", 3)
    parts = sorted(Path("out/checkpoints/step-00000002").glob("part-*"))
    sizes = [part.stat().st_size for part in parts]
    assert sorted(sizes) == [32000, 32000, 32000 + 48000]

    # A message names the lowest rank that failed, and no lower one reads this rank's state.
    rank = sizes.index(32000, 1)
    shutil.copytree("out", "damaged")
    Path("damaged", *parts[rank].parts[1:]).write_bytes(b"")
    said = train("damaged", f"{flags} --steps 4 --resume", 3, status=2).done.stderr
    assert f"passed over: rank {rank} on" in said

    fewer = flags.replace("data=3", "data=2")
    resumed = train("out", f"{fewer} --steps 4 --resume", 2)
    assert_close_run(resumed, train("whole", "--optimizer adam --eps 0.1 --steps 4"))


def test_which_checkpoints_are_kept():
    train("out", "--steps 9 --checkpoint-every 2 --keep 3")
    assert checkpoints_in() == ["step-00000006", "step-00000008", "step-00000009"]
    Path("out/metrics.jsonl").unlink()
    Path("out/model.onnx").unlink()
    assert_refused(f"{TRAIN} --out out", ["already holds a run", "--resume"])
    train("out", "--steps 3 --overwrite")
    assert checkpoints_in() == ["step-00000003"]


def test_resuming_a_finished_run_only_saves_its_model():
    whole = train("whole", "--steps 4")
    go_back_to(4)
    Path("out/best.onnx").write_text("the user's own")
    assert_same_run(train("out", "--steps 4 --resume"), whole)
    assert Path("out/best.onnx").read_text() == "the user's own"
    assert_refused(f"{TRAIN} --out out --steps 3 --resume", ["ends before that, at step 3"])


def test_the_best_model_outlives_a_resume_that_does_worse():
    flags = "--val-data data.npz --keep-best --resume"
    train("out", f"{flags} --steps 5")
    best = Path("out/best.onnx").read_bytes()
    run = train("out", f"{flags} --steps 10 --lr 5")
    assert "--lr was 0.01, and is now 5" in run.done.stderr
    assert run.column("val_loss")[1] > run.column("val_loss")[0]
    assert Path("out/best.onnx").read_bytes() == best
    np.savez("other.npz", **classes(5))
    assert_refused(f"{TRAIN} --out out --steps 11 --resume --val-data other.npz", ["--val-data"])


def test_a_resume_of_another_run_is_refused():
    train("out", "--steps 2")
    resume = f"{TRAIN} --out out --steps 4 --resume"
    assert_refused(f"{resume} --batch 6", ["--batch was 5, and is now 6"], ranks=2)
    flags = ["--optimizer adamw", "--betas 0.8,0.9", "--seed 4", "--no-shuffle", "--freeze first"]
    flags += ["--normalize x=0,2", "--batch-norm frozen"]
    assert_refused(f"{resume} {' '.join(flags)}", [flag.split()[0] for flag in flags])
    data = classes(23)
    data["x"][17, 2] += 1
    save_inputs(network(), data)
    assert_refused(resume, ["--data (data.npz) has changed"])
    save_inputs(network(seed=1), classes(23))
    assert_refused(resume, ["the model (model.onnx) has changed"])
    assert_refused("export model.onnx --checkpoint out --out y.onnx", ["the model"])

    onnx.save(network().model, "moved.onnx")
    weft(resume.replace("model.onnx", "moved.onnx"))


@pytest.mark.parametrize("fault", ["missing", "different"])
def test_a_data_file_that_one_rank_sees_otherwise(fault):
    Path("elsewhere").mkdir()
    if fault == "different":
        np.savez("elsewhere/data.npz", **classes(23, seed=2))
    done = run_ranks(f"{TRAIN} --out out", 2, 'test "$OMPI_COMM_WORLD_RANK" = 0 || cd elsewhere')
    assert done.returncode == 2
    assert message_of(done).startswith(f"weft: rank 1 on {os.uname().nodename}: data.npz")
    assert not Path("out").exists()


def test_a_folder_that_one_rank_does_not_see():
    Path("elsewhere").mkdir()
    shutil.copy("data.npz", "elsewhere")
    done = run_ranks(f"{TRAIN} --out out", 2, 'test "$OMPI_COMM_WORLD_RANK" = 0 || cd elsewhere')
    assert done.returncode == 2
    assert "rank 1 on" in message_of(done)
    assert "that all share" in message_of(done)


def flip_a_byte(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.write_bytes(contents)


def put_an_older_one_in_its_place(path):
    shutil.copytree("out/checkpoints/step-00000004", path.parent, dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        ("part-0", flip_a_byte),
        ("manifest", flip_a_byte),
        ("part-0", Path.unlink),
        ("manifest", put_an_older_one_in_its_place),
    ],
)
def test_a_damaged_checkpoint_is_passed_over(name, harm):
    whole = train("whole", "--steps 12 --checkpoint-every 4 --keep 3")
    go_back_to(8)
    harm(Path("out/checkpoints/step-00000008", name))
    resumed = train("out", "--steps 12 --resume --checkpoint-every 4")
    assert "step 8 is damaged" in resumed.done.stderr
    assert name in resumed.done.stderr
    assert "resuming from the checkpoint of step 4" in resumed.done.stderr
    assert_same_run(resumed, whole)
    assert checkpoints_in() == ["step-00000008", "step-00000008.damaged", "step-00000012"]


def test_a_run_is_not_started_again_because_all_its_checkpoints_are_damaged():
    before = train("out", "--steps 2").column("loss")
    Path("out/checkpoints/step-00000002/part-0").write_bytes(bytes(4096))
    run = train("out", "--steps 4 --resume", status=2)
    assert "every checkpoint" in message_of(run.done)
    assert run.column("loss") == before
    weft("export model.onnx --checkpoint out --out y.onnx", status=2)
    assert not Path("y.onnx").exists()


def test_a_full_disk_leaves_the_previous_checkpoint():
    """A limit on the size of files stands in for it, which the metrics stay below."""
    train("out", "--steps 2")
    size = Path("out/checkpoints/step-00000002/part-0").stat().st_size
    done = subprocess.run(
        command_line(f"{TRAIN} --out out --steps 4 --resume", None),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size - 1, size - 1)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "checkpoint of step 4: cannot write" in message_of(done)
    assert "the checkpoint of step 2 is kept" in message_of(done)
    assert checkpoints_in() == ["step-00000002"]
    assert_same_run(train("out", "--steps 4 --resume"), train("whole", "--steps 4"))


@pytest.mark.parametrize(("every", "ranks"), [(2, None), (1, 2)])
def test_divergence_keeps_the_last_good_checkpoint(every, ranks):
    """Step 3 has a finite loss and ruins the weights, as the root's slope at 0 is infinite."""
    nodes = [make_node("Mul", ["x", "w"], ["product"]), make_node("Sqrt", ["product"], ["y"])]
    x = np.ones((20, 3))
    x[10:15] = 0
    weights = {"w": np.ones(3, np.float32)}
    save_inputs(networks.assemble(nodes, [3], [3], weights), {"x": x, "label": normal(20, 3)})
    run = train("out", f"--loss mse --no-shuffle --checkpoint-every {every} --keep 1", ranks, 1)
    words = "checkpoint of step 3: " if every == 1 else "the loss is NaN at step 4"
    assert words in message_of(run.done)
    assert "the checkpoint of step 2 is kept" in message_of(run.done)
    assert checkpoints_in() == ["step-00000002"]
    weft("export model.onnx --checkpoint out --out y.onnx")
    assert np.isfinite(weights_of("y.onnx")["w"]).all()


def test_infinities_that_the_model_came_with_are_no_divergence():
    weights = {"w": normal(4, 3), "mask": np.array([0, 0, -np.inf], np.float32)}
    nodes = [make_node("MatMul", ["x", "w"], ["sum"]), make_node("Add", ["sum", "mask"], ["y"])]
    data = {"x": normal(5, 4), "label": np.array([0, 1, 0, 1, 1])}
    save_inputs(networks.assemble(nodes, [4], [3], weights), data)
    assert train("out", "--train mask").weights["mask"][2] == -np.inf


def test_a_checkpoint_becomes_the_model_of_its_step():
    flags = "--freeze second --checkpoint-every 3"
    train("out", f"--steps 5 {flags}")
    train("short", f"--steps 3 {flags}")
    for checkpoint, run, step in [("out", "out", 5), ("out/checkpoints/step-00000003", "short", 3)]:
        done = weft(f"export model.onnx --checkpoint {checkpoint} --out y.onnx")
        assert f"step {step}" in done.stdout
        assert Path("y.onnx").read_bytes() == Path(run, "model.onnx").read_bytes()


def test_a_large_frozen_weight_is_saved_though_its_file_is_written_over():
    weights = {"frozen": normal(4, 20000) / 2, "w": normal(20000, 3) / 100}
    nodes = [
        make_node("MatMul", ["x", "frozen"], ["wide"]),
        make_node("MatMul", ["wide", "w"], ["y"]),
    ]
    save_inputs(networks.assemble(nodes, [4], [3], weights), classes(23))
    flags = "--freeze frozen --lr 1e-5 --val-data data.npz --keep-best"
    with under_way(flags) as (job, (pid,)):
        os.kill(pid, signal.SIGSTOP)
        Path("model.onnx").write_bytes(b"")
        Path("out/best.onnx").unlink(missing_ok=True)
        os.kill(pid, signal.SIGCONT)
        wait_for(job, Path("out/best.onnx"))
    np.testing.assert_array_equal(weights_of("out/best.onnx")["frozen"], weights["frozen"])


def under_way(flags, ranks=None):
    """Gives the job and its ranks' process ids, once it has taken a step."""
    return started(f"{TRAIN} --out out {ENDLESS} {flags}", "out/metrics.jsonl", ranks)


def assert_stopped_and_resumes(ranks, more=""):
    step = newest_step()
    assert len(checkpoints_in()) == 1
    assert not Path("out/model.onnx").exists()
    assert Run(Path("out"), None).records("loss")[-1]["step"] == step
    flags = f"--steps {step + 3} {more}"
    assert_same_run(train("out", f"{flags} --resume", ranks), train("whole", flags, ranks))


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_one_process_at_a_checkpoint(number):
    with under_way("") as (job, (pid,)):
        os.kill(pid, number)
        assert "stopped on request" in job.communicate()[1]
    assert job.returncode == 75
    assert Run(Path("out"), None).records("loss")[-1]["step"] == newest_step()


def test_a_log_that_is_gone_does_not_end_the_run():
    """As when Ctrl-C ends `tee` first. Each validation prints a line."""
    with under_way("--val-data data.npz --val-every 1") as (job, (pid,)):
        job.stderr.close()
        os.kill(pid, signal.SIGINT)
        assert job.wait() == 75
    assert Run(Path("out"), None).records("loss")[-1]["step"] == newest_step()


def test_ranks_stop_at_one_step_though_the_signal_reaches_only_one_by_then():
    with under_way("", ranks=3) as (job, pids):
        os.kill(pids[2], signal.SIGUSR1)
        assert job.communicate()[1].count("stopped on request") == 1
    assert job.returncode == 75
    assert_stopped_and_resumes(3)


def test_a_time_limit_stops_the_run():
    run = train("out", f"{ENDLESS} --max-time 0m0.05s", status=75)
    assert "--max-time" in message_of(run.done)
    assert_stopped_and_resumes(None, "--max-time 1-00:00:00")


def test_a_second_job_is_refused_but_a_killed_one_leaves_no_lock():
    with under_way("") as (job, (pid,)):
        os.kill(pid, signal.SIGSTOP)
        try:
            assert_refused(f"{TRAIN} --out out --resume", ["in use by another job"])
        finally:
            os.kill(pid, signal.SIGKILL)
        job.wait()
    assert_same_run(train("out", "--resume"), train("whole", ""))


def test_a_few_kills():
    script = [sys.executable, ROOT / "bench/kills.py", "--build", BUILD]
    subprocess.run([*script, "--rounds", "2", "--ranks", "2", "--width", "64"], check=True)
