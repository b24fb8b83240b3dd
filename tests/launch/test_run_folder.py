"""No resume, overwrite, kill or passing error costs a folder its models or its checkpoints."""

import errno
import itertools
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import networks
from command import Run, assert_refused, files_here, message_of, save_inputs, weft, weights_of
from mishaps import fault, run_ranks, started

# One step an epoch takes w from 0 a fifth of the way to 2: 0.4, 0.72, 0.976, 1.1808, 1.34464.
TRAIN = "train model.onnx --data data.npz --loss mse --optimizer sgd --lr 0.1 --out out"
BEST = "--val-data held.npz --keep-best"  # for which w = 1 is best
ONES = np.ones((4, 1), np.float32)


@pytest.fixture(autouse=True)
def files(in_own_folder):
    save_inputs(networks.linear(np.zeros((1, 1))), {"x": ONES, "label": 2 * ONES})
    np.savez("held.npz", x=ONES, label=ONES)


def weight(name):
    return pytest.approx(weights_of(f"out/{name}.onnx")["w"].item(), abs=1e-5)


def run_in_out():
    return {
        path: contents
        for path, contents in files_here().items()
        if path.parts[0] == "out"
        and "pending-run" not in path.parts
        and ".partial" not in str(path)
    }


def is_killed(flags, path, count):
    done = run_ranks(f"{TRAIN} {flags}", None, fault("kill", path, count=count))
    assert done.returncode in (0, -9, 137), done.stderr
    return done.returncode != 0


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_resume_without_checkpoints_keeps_a_finished_model(ranks):
    weft(f"{TRAIN} --steps 5")
    shutil.rmtree("out/checkpoints")
    Path("out/checkpoints").mkdir()
    assert_refused(f"{TRAIN} --steps 2 --resume", ["model.onnx", "--overwrite"], ranks)


def test_a_resume_keeps_a_model_that_is_past_its_end_and_its_checkpoints():
    weft(f"{TRAIN} --steps 5 --checkpoint-every 2")
    shutil.rmtree("out/checkpoints/step-00000005")
    assert_refused(f"{TRAIN} --steps 4 --resume", ["step 5", "model.onnx", "--overwrite"])
    weft(f"{TRAIN} --steps 5 --resume")
    assert weight("model") == 1.34464


def test_a_job_killed_before_its_first_checkpoint_starts_again():
    assert is_killed(f"--steps 5 {BEST} --resume", "/checkpoints/step", 1)
    assert weight("best") == 0.976
    assert_refused(f"{TRAIN} {BEST} --resume --seed 9", ["best.onnx", "--overwrite"])
    assert_refused(f"{TRAIN} --resume --keep-best --val-data data.npz", ["--val-data"])
    run = Run(Path("out"), weft(f"{TRAIN} --steps 2 {BEST} --resume"))
    assert [record["step"] for record in run.records("loss")] == [1, 2]
    assert (weight("model"), weight("best")) == (0.72, 0.976)


def test_a_resume_keeps_a_best_model_of_unknown_origin():
    Path("out/checkpoints").mkdir(parents=True)
    Path("out/metrics.jsonl").touch()
    shutil.copy("model.onnx", "out/best.onnx")
    assert_refused(f"{TRAIN} {BEST} --resume", ["best.onnx", "--overwrite"])


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_resume_from_before_the_best_step_does_not_save_a_worse_model(ranks):
    weft(f"{TRAIN} --steps 1 {BEST}")
    assert is_killed(f"--steps 5 {BEST} --resume", "/checkpoints/step", 1)
    weft(f"{TRAIN} --steps 3 {BEST} --resume --lr 0.01", ranks)
    assert weight("best") == 0.976


def test_a_best_model_that_a_kill_prevented_is_saved_by_the_resume():
    assert is_killed(f"--steps 5 {BEST}", "out/best.onnx", 3)
    assert weight("best") == 0.72
    weft(f"{TRAIN} --steps 5 {BEST} --resume")
    assert weight("best") == 0.976


@pytest.mark.parametrize("ranks", [None, 2])
def test_an_overwrite_that_fails_leaves_the_old_run(ranks):
    weft(f"{TRAIN} --steps 4 {BEST} --checkpoint-every 2")
    old = run_in_out()
    done = weft(f"{TRAIN} --steps 900 {BEST} --overwrite --lr 1e4 --keep 1", ranks, status=1)
    assert "the run that was in out is kept" in message_of(done)
    assert run_in_out() == old
    assert Path("out/pending-run/best.onnx").exists()
    run = Run(Path("out"), weft(f"{TRAIN} --steps 5 {BEST} --resume"))
    assert "--resume applies to the older run" in run.done.stderr
    assert run.column("lr") == [0.1] * 5
    assert (weight("model"), weight("best")) == (1.34464, 0.976)


@pytest.mark.parametrize("best", [BEST, ""])
def test_an_overwrite_that_is_killed_at_any_point_leaves_one_run_or_the_other(best):
    """The new run halves the distance to 2: 1, 1.5."""
    weft(f"{TRAIN} --steps 3 {BEST} --checkpoint-every 2")
    old = run_in_out()
    Path("out").rename("old")
    flags, outcomes = f"--steps 2 --lr 0.25 --seed 1 {best}", []
    for count in itertools.count(1):
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("old", "out")
        killed = is_killed(f"{flags} --overwrite", "out/", count)
        outcomes.append("old" if run_in_out() == old else "new")
        if outcomes[-1] == "new":
            run = Run(Path("out"), weft(f"{TRAIN} {flags} --resume"))
            assert run.column("lr") == [0.25] * 2
            assert weight("model") == 1.5
            assert weight("best") == 1 if best else not Path("out/best.onnx").exists()
            assert [path.name for path in Path("out/checkpoints").iterdir()] == ["step-00000002"]
            assert Path("out/report.html").read_bytes() != old[Path("out/report.html")]
            assert not Path("out/pending-run").exists()
        if not killed:
            break
    assert outcomes == sorted(outcomes, reverse=True)
    assert outcomes.count("old") > 2 < outcomes.count("new")


def test_an_overwrite_does_not_clear_away_the_model_that_it_reads():
    weft(f"{TRAIN} --steps 1")
    weft(f"{TRAIN} --steps 900 {BEST} --overwrite --lr 1e4", status=1)
    line = TRAIN.replace("model.onnx", "out/pending-run/best.onnx")
    assert_refused(f"{line} --overwrite", ["would overwrite the model being read"])


def test_an_overwrite_leaves_the_data_file_of_the_model_that_it_reads():
    Path("out").mkdir()
    external = {"save_as_external_data": True, "location": "best.onnx.1.data", "size_threshold": 0}
    onnx.save(onnx.load("model.onnx"), "out/start.onnx", **external)
    shutil.copy("out/start.onnx", "out/best.onnx")
    weft(f"{TRAIN.replace('model.onnx', 'out/start.onnx')} {BEST} --overwrite")
    assert (weight("start"), weight("best")) == (0, 0.4)


@pytest.mark.parametrize(
    ("kind", "path", "number", "words", "ranks"),
    [
        ("read-error", "step-00000004/part", errno.ESTALE, "Stale file handle", None),
        ("read-error", "step-00000004/part", errno.EIO, "Input/output error", 2),
        ("read-error", "step-00000004/manifest", errno.EIO, "Input/output error", None),
        ("list-error", "checkpoints", errno.ESTALE, "Stale file handle", None),
    ],
)
def test_a_passing_error_is_no_damage(kind, path, number, words, ranks):
    weft(f"{TRAIN} --steps 4 --checkpoint-every 2")
    before = run_in_out()
    last_rank = f'test "${{OMPI_COMM_WORLD_RANK:-1}}" = 0 || {fault(kind, path, number)}'
    done = run_ranks(f"{TRAIN} --steps 5 --resume", ranks, last_rank)
    assert done.returncode == 1
    assert words in message_of(done)
    assert run_in_out() == before


def test_a_second_job_is_refused_where_flock_is_local_to_a_host():
    local = fault("local-flock")
    with started(f"{TRAIN} --steps 1000000000", "out/metrics.jsonl", prelude=local):
        done = run_ranks(f"{TRAIN} --resume", None, local)
    assert done.returncode == 2
    assert "in use by another job" in message_of(done)


def test_a_folder_stays_locked_when_a_run_takes_it_over():
    weft(f"{TRAIN} --steps 1")
    flags = "--steps 1000000000 --overwrite --checkpoint-every 100 --keep 1000000"
    with started(f"{TRAIN} {flags}", "out/checkpoints/step-00000100/manifest"):
        assert "in use by another job" in message_of(weft(f"{TRAIN} --resume", status=2))
    assert len(Run(Path("out"), None).records("loss")) >= 100
