"""Checkpoints of every version of the format still resume and export. None may be written anew."""

import shutil
from pathlib import Path

import pytest

from command import Run, assert_refused, weft
from test_checkpoints import TRAIN, assert_close_run, train
from test_normalization import metadata_of

HERE = Path(__file__).parent
ALL_SETTINGS = (
    "--steps 12 --val-data data.npz --no-shuffle --normalize x=0.5,2 --output-holds logits "
    "--class-axis -1 --eval-random off --freeze first --optimizer adamw --betas 0.8,0.99 "
    "--weight-decay 0.1 --eps 1e-6 --sparse-update lazy --clip-norm 1.5 --warmup 2 "
    "--schedule cosine"
)
in_each_version = pytest.mark.parametrize("version", ["checkpoint_1", "checkpoint_2"])


def copy_run(folder):
    """All these runs had checkpoint_1's model, which has BatchNorm and dropout, and its data."""
    for name in ("model.onnx", "data.npz"):
        shutil.copy(HERE / "checkpoint_1" / name, ".")
    shutil.copytree(HERE / folder, "out")


@pytest.mark.parametrize(
    ("folder", "flags", "ranks"),
    [
        # The first release wrote these: on three ranks, and with the layout of the last of them.
        ("checkpoint_1/out", "--steps 12", None),
        ("checkpoint_1/sharded_pipeline", "--steps 12", None),
        (
            "checkpoint_1/sharded_pipeline",
            "--steps 12 --parallel data=2,pipeline=2 --shard optimizer",
            4,
        ),
        # The last weft to write version 1, which had more settings, wrote this one.
        ("checkpoint_1/all_settings", ALL_SETTINGS, None),
        ("checkpoint_2/all_settings", ALL_SETTINGS, None),
    ],
)
def test_a_run_resumes(folder, flags, ranks):
    copy_run(folder)
    resumed = train("out", f"{flags} --resume", ranks)
    assert "resuming from the checkpoint of step 7" in resumed.done.stderr
    assert "since that checkpoint" not in resumed.done.stderr
    assert_close_run(resumed, train("whole", flags, ranks))


def test_a_sharded_table_of_version_1_resumes():
    """The first release wrote it at step 4, on three ranks with --shard optimizer."""
    shutil.copytree(HERE / "checkpoint_1_table", ".", dirs_exist_ok=True)
    command = "train model.onnx --data data.npz --loss mse --batch 4 --lr 0.1 --steps 8"
    resumed = weft(f"{command} --out out --resume --shard optimizer", ranks=2)
    assert "resuming from the checkpoint of step 4" in resumed.stderr
    whole = weft(f"{command} --out whole")
    assert_close_run(Run(Path("out"), resumed), Run(Path("whole"), whole))


@in_each_version
def test_a_changed_setting_is_named(version):
    copy_run(f"{version}/all_settings")
    flags = ALL_SETTINGS.replace("x=0.5,2", "x=1,2").replace("--no-shuffle", "")
    assert_refused(
        f"{TRAIN} --out out {flags} --resume --optimizer adam --betas 0.5,0.6",
        [
            "--no-shuffle was given, and is now left out",
            "--normalize was x=0.5,2, and is now x=1,2",
            "--optimizer was adamw, and is now adam",
            "--betas was 0.8,0.99, and is now 0.5,0.6",
        ],
    )
    flags = ALL_SETTINGS.replace("x=0.5,2", "x=.50,2.0")  # the same numbers
    said = train("out", f"{flags} --resume --steps 9").done.stderr
    assert "since that checkpoint: the schedule's length was 12 steps, and is now 9 steps" in said


@in_each_version
def test_an_export_keeps_how_the_run_fed_and_evaluated_the_model(version):
    copy_run(f"{version}/all_settings")
    weft("export model.onnx --checkpoint out --out exported.onnx")
    metadata = metadata_of("exported.onnx")
    assert metadata["weft.normalize.v1.x"] == "0.5,2"
    assert metadata["weft.eval_random.v1"] == "off"


def test_what_trained_in_version_1_must_still_train():
    copy_run("checkpoint_1/out")
    resume = f"{TRAIN} --out out --steps 12 --resume --freeze first"
    assert_refused(resume, ['"first" trained in that run', "--train"])
