"""A mistake gets one message and exit 2, from one rank or many, and changes no file."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import networks
from command import assert_refused, save_inputs, weft
from networks import classes, normal

TRAIN = "train model.onnx --loss cross-entropy --out out"
GOOD = f"{TRAIN} --data data.npz"


@pytest.fixture(autouse=True)
def files(in_own_folder):
    data = classes(10)
    save_inputs(networks.perceptron(), data)
    for whole in map(Path, ["model.onnx", "data.npz"]):
        whole.with_stem("cut").write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
    Path("text.onnx").write_text("not a model\n")
    Path("y.npz").write_text("earlier predictions")
    onnx.save(networks.unsupported().model, "unsupported.onnx")
    np.savez("square.npz", x=normal(10, 2, 2), label=normal(10))
    np.savez("wide.npz", x=normal(10, 7), label=data["label"])
    np.savez("unlabelled.npz", x=data["x"])
    np.savez("fewer.npz", x=data["x"], label=data["label"][:9])
    np.savez("empty.npz", **classes(0))
    for name, label in [("high", 3), ("negative", -1), ("fraction", 1.5)]:
        np.savez(name, x=data["x"], label=np.where(np.arange(10) == 8, label, data["label"]))


BAD_USAGE = {
    "": ["no command"],
    "fit": ['"fit" (did you mean "train"?)', "--help"],
    "insepct model.onnx": ['did you mean "inspect"?'],
    "bake": ['"bake"; see'],
    "train": ["no model"],
    "devices extra": ['"extra"'],
    "run model.onnx": ["--out"],
    "run model.onnx --out y.npz --lr 1": ["--lr", "a flag of `weft train`"],
    TRAIN: ["--data"],
    "train model.onnx --data data.npz --out out": ["--loss"],
    "train model.onnx --data data.npz --loss mse": ["--out"],
    f"{GOOD} --out ''": ["--out"],
    f"{GOOD} --seed 1 other.onnx": ['"other.onnx"'],
    f"{GOOD} other.onnx": ["other.onnx"],
    f"{GOOD} --freeze a.txt b.txt": ['"b.txt"', "--freeze", "quote"],
    "run --data data.npz wide.npz model.onnx": ['model "wide.npz"', "put the model before"],
    f"{GOOD} --bacth 4": ["--bacth", "did you mean --batch?"],
    f"{GOOD} --batch_size=4": ["did you mean --batch?"],
    f"{GOOD} -epochs 4": ["did you mean --epochs?"],
    f"{GOOD} --colour": ["--colour: unknown option; see"],
    f"{GOOD} --loss CrossEntropy": ['did you mean "cross-entropy"?'],
    f"{GOOD} --batch": ["--batch", "missing"],
    f"{GOOD} --overwrite=no": ["--overwrite"],
    f"{GOOD} --batch 4x": ["--batch", '"4x"'],
    f"{GOOD} --batch 0": ["--batch", '"0"'],
    f"{GOOD} --batch 1e3": ["--batch", '"1e3"'],
    f"{GOOD} --epochs 0": ["--epochs", '"0"'],
    f"{GOOD} --seed -1": ["--seed", '"-1"'],
    f"{GOOD} --steps 99999999999999999999": ["--steps"],
    f"{GOOD} --threads 4294967297": ["--threads"],
    f"{GOOD} --lr nan": ["--lr", '"nan"'],
    f"{GOOD} --lr 0,1": ["--lr", '"0,1"'],
    f"{GOOD} --lr ''": ["--lr"],
    f"{GOOD} --betas 0.9": ["--betas"],
    f"{GOOD} --betas 0.9,0.9,0.9": ["--betas"],
    f"{GOOD} --optimizer ada": ['"ada"', "sgd|adam|adamw|adagrad"],
    f"{GOOD} --optimizer 'a\nb\033'": ['"a?b?"'],
    f"{GOOD} --sparse-update sometimes": ['"sometimes"', "exact|lazy"],
    f"{GOOD} --loss output:": ["--loss"],
    f"{GOOD} --loss output:y --output hidden": ["output:y", "hidden"],
    f"{GOOD} --parallel 2": ["--parallel"],
    f"{GOOD} --parallel data=0": ["--parallel"],
    f"{GOOD} --parallel data=1,": ["--parallel"],
    f"{GOOD} --parallel data=1,data=1": ["--parallel"],
    f"{GOOD} --lr -1": ["-1"],
    f"{GOOD} --betas 0.9,1.5": ["1.5"],
    f"{GOOD} --clip-norm -2": ["-2"],
    f"{GOOD} --max-time 0s": ["--max-time"],
    f"{GOOD} --max-time 1h30": ["--max-time", '"1h30"'],
    f"{GOOD} --max-time 1-30:00": ["--max-time"],
    f"{GOOD} --resume --overwrite": ["--resume", "--overwrite"],
    "export model.onnx --checkpoint absent --out y.onnx": ["no whole checkpoint in absent"],
    f"{GOOD} --keep-best": ["--val-data"],
    f"{GOOD} --normalize x=0,0": ["x=0,0"],
    f"{GOOD} --normalize z=0,1": ["z"],
    f"{GOOD} --freeze third.*": ["third.*"],
    f"{GOOD} --output absent": ['"absent"', '"y"'],
    f"{GOOD} --device cuda": ["cuda"],
    "run model.onnx --data data.npz --out y.csv": ["y.csv", ".npz"],
    "inspect model.onnx --shape z=1,4": ["z"],
}

BAD_INPUT = {
    f"{GOOD} --bacth 4": ["--bacth"],
    f"{GOOD} --parallel data=5": ["5"],
    f"{GOOD} --out data.npz": ["data.npz"],
    "train absent.onnx --data data.npz --loss mse --out out": ["absent.onnx"],
    "train cut.onnx --data data.npz --loss mse --out out": ["cut.onnx"],
    "train unsupported.onnx --data square.npz --loss mse --out out": ["NonZero", "Mystery"],
    f"{TRAIN} --data absent.npz": ["absent.npz"],
    f"{TRAIN} --data cut.npz": ["cut.npz"],
    f"{TRAIN} --data empty.npz": ["empty.npz"],
    f"{TRAIN} --data wide.npz": ["wide.npz", "7", "4"],
    f"{TRAIN} --data unlabelled.npz": ["label"],
    f"{TRAIN} --data fewer.npz": ["9", "10"],
    f"{TRAIN} --data high.npz": ["high.npz", "3", "row 8", "0 to 2"],
    f"{TRAIN} --data negative.npz": ["negative.npz", "-1", "row 8"],
    f"{TRAIN} --data fraction.npz": ["fraction.npz", "1.5", "row 8"],
    f"{GOOD} --val-data high.npz": ["high.npz", "row 8"],
    f"{GOOD} --val-data wide.npz": ["wide.npz"],
    f"{GOOD} --loss mse": ["label", "3"],
    "run model.onnx --out y.npz": ['"x"'],
    "run model.onnx --data wide.npz --out y.npz": ["wide.npz", "7", "4"],
    "run unsupported.onnx --data square.npz --out y.npz": ["NonZero", "/head/NonZero"],
    "inspect text.onnx": ["text.onnx"],
}


@pytest.mark.parametrize("arguments", BAD_USAGE)
def test_bad_usage(arguments):
    assert_refused(arguments, BAD_USAGE[arguments])


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize("arguments", BAD_INPUT)
def test_bad_input(arguments, ranks):
    assert_refused(arguments, BAD_INPUT[arguments], ranks)


def test_bf16_where_the_cpu_or_the_build_lacks_it(monkeypatch):
    bf16 = f"{GOOD} --device cpu --precision bf16"
    assert_refused(f"{bf16} --kernels portable", ["bf16", "CPU", "f32"])
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX512_CORE_VNNI")
    cpu = json.loads(weft("devices --json").stdout)["cpu"]
    assert not cpu["bf16"]
    assert "oneDNN" in cpu["bf16_problem"]
    assert f"no bf16 on the cpu: {cpu['bf16_problem']}" in weft("devices").stdout
    assert_refused(bf16, ["bf16", cpu["bf16_problem"]])


@pytest.mark.parametrize("ranks", [None, 3])
def test_folder_that_holds_a_run(ranks):
    weft(f"{GOOD} --shard none --precision f32 --sparse-update exact --parallel auto")
    assert_refused(GOOD, ["out", "--overwrite"], ranks)
    assert_refused(f"{TRAIN} --data high.npz --overwrite", ["high.npz"], ranks)
