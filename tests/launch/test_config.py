"""Settings from a file, and the file that each run keeps."""

import json
from pathlib import Path

import numpy as np
import pytest

import networks
import reference
from command import Run, assert_refused, save_inputs, weft
from networks import classes
from reference import SGD_FLAGS, assert_trained_as, batches

# As version 1 is written.
STORED = """{
  "version": 1,
  "model": "model.onnx",
  "data": [
    "data.npz"
  ],
  "loss": "cross-entropy",
  "betas": "0.8,0.9",
  "lr": 0.003,
  "eps": "1.2345678901234567e-8",
  "seed": 9007199254740993,
  "batch": 4,
  "no-shuffle": true,
  "normalize": [
    "x=0.5,2"
  ]
}
"""


@pytest.fixture(autouse=True)
def inputs(in_own_folder):
    save_inputs(networks.perceptron(), classes(10))


def kept(folder):
    return Path(folder, "weft-config.json").read_text()


def test_a_run_keeps_the_settings_that_repeat_it():
    flags = "--loss cross-entropy --betas 0.8,0.9 --lr 1 --lr 0.003 --eps 1.2345678901234567e-8"
    flags += " --seed 9007199254740993 --batch 4 --no-shuffle --normalize x=0.5,2"
    first = Run(Path("a"), weft(f"train model.onnx --data data.npz {flags} --out a --overwrite"))
    assert kept("a") == STORED
    again = Run(Path("b"), weft("train --config a/weft-config.json --out b"))
    assert again.column("loss") == first.column("loss")
    assert kept("b") == STORED
    assert_refused("train --config a/weft-config.json --out a", ["already holds a run"])

    weft("train --config a/weft-config.json --batch 5 --out a --overwrite")
    assert json.loads(kept("a")) == {**json.loads(STORED), "batch": 5}
    assert not Path("a/pending-run").exists()


def test_flags_replace_the_settings_of_a_file_as_people_save_it():
    settings = {
        "Model": "model.onnx",
        "data": ["absent.npz", "absent-too.npz"],
        "--loss": "cross-entropy",
        "no_shuffle": True,
        "keep-best": False,
        "steps": None,
        "batch": "4",
        "lr": 100,
        "out": "out",
    }
    Path("c.json").write_text(json.dumps(settings, indent=1), "utf-8-sig", newline="\r\n")
    run = Run(Path("out"), weft(f"train {SGD_FLAGS} --config c.json --data data.npz", ranks=2))
    expected = reference.train(networks.perceptron(), classes(10), batches(range(10), 4))
    assert_trained_as(run, expected)


def test_the_files_of_a_glob_are_not_taken_for_the_model():
    np.savez("more.npz", **classes(3, seed=1))
    Path("c.json").write_text('{"model": "model.onnx", "loss": "cross-entropy"}')
    done = weft("train --data data.npz more.npz --config c.json --out out")
    assert "on 13 samples" in done.stderr
    Path("model.onnx").rename("moved.onnx")
    assert "moved.onnx: ranks 1" in weft("plan --config c.json --data data.npz moved.onnx").stdout


@pytest.mark.parametrize(
    ("text", "naming"),
    [
        ("lr: 0.1", ["line 1", "expected JSON"]),
        ("[]", ["expected an object"]),
        ('{"epoch": 2}', ['"epoch" is no setting', 'did you mean "epochs"']),
        ('{"config": "c.json"}', ['"config" is no setting']),
        ('{"clip-norm": 1, "clip_norm": 2}', ['"clip-norm" is given twice']),
        ('{"betas": [0.9]}', ['--betas: found "0.9"']),
        ('{"lr": {"a": 1}}', ['"lr" must be a text or a number']),
        ('{"keep-best": "no"}', ["true or false"]),
        ('{"version": 2}', ['"version" is not 1']),
        (None, ["No such file"]),
    ],
)
def test_a_bad_file_is_refused_by_name(text, naming):
    if text:
        Path("c.json").write_text(text)
    line = "train model.onnx --data data.npz --loss cross-entropy --out out --config c.json"
    assert_refused(line, ["--config c.json: ", *naming])
