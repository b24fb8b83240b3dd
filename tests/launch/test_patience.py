"""--patience ends a run, whose count of validations lasts across resumes."""

from pathlib import Path

import numpy as np

import networks
from command import Run, save_inputs, weft
from networks import classes

LINE = "train model.onnx --data data.npz --loss cross-entropy --out out --resume"


def steps_validated(flags, ranks=None):
    run = Run(Path("out"), weft(f"{LINE} {flags}", ranks))
    return [record["step"] for record in run.records("val_loss")], run


def test_the_count_lasts_across_resumes_on_the_same_validation_data():
    save_inputs(networks.perceptron(), classes(10))
    np.savez("other.npz", **classes(10, seed=5))
    # Nothing is learned, so only the first validation is a best.
    still = "--lr 0 --val-data data.npz"
    assert steps_validated(f"{still} --epochs 3")[0] == [1, 2, 3]

    steps, run = steps_validated(f"{still} --epochs 50 --patience 3", ranks=2)
    assert steps == [1, 2, 3, 4]
    assert "ending at step 4: the validation loss has not fallen in 3" in run.done.stderr

    Path("out/model.onnx").unlink()
    report = Path("out/report.html").read_text()
    assert steps_validated(f"{still} --epochs 50 --patience 3")[0] == [1, 2, 3, 4]
    assert Path("out/report.html").read_text() == report  # of the two ranks that trained
    assert Path("out/model.onnx").exists()
    assert steps_validated(f"{still} --epochs 50 --patience 4")[0] == [1, 2, 3, 4, 5]
    assert steps_validated("--lr 0 --val-data other.npz --epochs 50 --patience 2")[0][-1] == 8


def test_a_new_best_starts_the_count_again():
    save_inputs(networks.perceptron(), classes(10))
    flags = "--optimizer sgd --val-data data.npz --patience 3"
    steps_validated(f"{flags} --lr 0 --epochs 3")
    steps_validated(f"{flags} --lr 0.01 --epochs 4")  # a small step down the gradient
    assert steps_validated(f"{flags} --lr 0 --epochs 50")[0][-1] == 7
