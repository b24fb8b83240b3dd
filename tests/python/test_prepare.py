"""`weft prepare`: the command, the folder that it writes, and pictures."""

import dataclasses
import fcntl
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from prepared import arrays_of, library, record_of, refusal, write_tokenizer

import networks
import weft
from command import weft as command
from weft.preparing.command import run
from weft.preparing.options import Options, flag_of

Image = library("PIL.Image")
library("pyarrow")
library("tokenizers")

VERSION_1 = Path(__file__).with_name("prepared_version_1.json")


def save(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    is_image = isinstance(pixels, Image.Image)
    (pixels if is_image else Image.fromarray(np.uint8(pixels))).save(path, **options)


def write_table(path="t.csv", rows=20):
    lines = [f"{i},{i / 4},{-i},{i % 3},{'abc'[i % 3]}\n" for i in range(rows)]
    Path(path).write_text("".join(["f0,f1,f2,f3,kind\n", *lines]))


def test_the_command_prepares_once_for_all_ranks_and_prints_a_line_that_trains(monkeypatch):
    monkeypatch.setenv("WEFT_PYTHON", sys.executable)
    write_table()
    nodes = [onnx.helper.make_node("MatMul", ["x", "w"], ["y"])]
    onnx.save(networks.assemble(nodes, [4], [3], {"w": networks.normal(4, 3)}).model, "model.onnx")
    line = "prepare t.csv --array x=f* --array label=kind --val-share 0.2 --out d"
    printed = command(line, ranks=2).stdout
    assert printed.count("wrote d") == 1
    command(printed.splitlines()[-1].removeprefix("  weft "))
    assert "val_accuracy" in Path("runs/a/metrics.jsonl").read_text()
    assert "add --overwrite" in command(line, status=2).stderr


def test_the_help_has_all_flags_and_its_examples_run(capsys):
    text = command("prepare --help").stdout.replace("\\\n", "")
    flags = [flag_of(field.name) for field in dataclasses.fields(Options)[1:]]
    assert re.findall(r"^  (--[a-z0-9-]+)", text, re.MULTILINE) == [*flags, "--help"]
    write_table("train.csv"), write_table("test.csv"), write_tokenizer()
    save("photos/cat/1.png", [[1, 2]])
    Path("book.txt").write_text("a cat")
    examples = re.findall(r"^  weft prepare (.*)", text, re.MULTILINE)
    assert [run(shlex.split(example)) for example in examples] == [0] * 4
    for line, message in {
        "train.csv --out d --val-shar 0.1": 'did you mean "--val-share"',
        "train.csv --out d --val-share 10": "expected a share",
        "train.csv --out d --seed 1": "needs --val-share",
        "train.csv --out d --size 3": "--size does not apply to a table",
        "train.csv --out d": '"f3", "kind"; say which',
        "train.csv --out d --array ../x=f0": "no slash",
        "train.csv --out d --like data/train --array x=f0": "--array is set by --like",
        "train.csv --out d --like photos": "cannot read prepared.json",
        "train.csv photos --out d": "mix",
        "train.csv": "needs --out DIR",
        "book.txt --out d": "give --tokenizer",
        "none.csv --out d": "no such file",
    }.items():
        assert run(line.split()) == 2
        assert message in capsys.readouterr().err
    assert not Path("d").exists()
    assert run(["train.csv", "--array", "label=f3", "--out", "d"]) == 0
    assert "add --classes f3" in capsys.readouterr().out


def test_a_python_without_the_libraries_says_what_to_install():
    script = Path(weft.__file__).parent / "preparing/__main__.py"
    write_table()
    line = [sys.executable, "-IS", "-B", script, "t.csv", "--out", "d"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert "-m pip install numpy pyarrow" in done.stderr


def test_only_prepared_data_is_replaced_and_only_by_whole_data():
    write_table()
    weft.prepare("t.csv", array={"x": "f*", "old": "f0"}, val_share=0.5, out="d")
    Path("d/mine.npy").write_text("mine")
    before = {path: path.read_bytes() for path in Path("d").rglob("*.*")}
    Path("bad.csv").write_text("f0\n1\nnan\n")
    assert "row 3" in refusal("bad.csv", array="x=f0", overwrite=True)
    assert "mine.npy is not of the" in refusal("t.csv", array="mine=f0", overwrite=True)
    assert before == {path: path.read_bytes() for path in Path("d").rglob("*.*")}

    Path("d/.weft-partial").mkdir()
    with Path("d/.weft-partial/lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another" in refusal("t.csv", array="x=f0", overwrite=True)
    weft.prepare("t.csv", array="x=f0", overwrite=True, out="d")  # as after a kill
    assert {path.name for path in Path("d").iterdir()} == {"mine.npy", "prepared.json", "x.npy"}
    Path("d/prepared.json").unlink()
    assert "holds other files" in refusal("t.csv", array="x=f0", overwrite=True)


def test_a_folder_of_version_1_is_read_and_written_alike():
    Path("old").mkdir()
    Path("old/prepared.json").write_bytes(VERSION_1.read_bytes())
    Path("t.csv").write_text("Kind,f1,f0\nDOG,2,1\n")
    new = arrays_of("t.csv", like="old")
    assert (new["x"].dtype, new["x"].tolist(), new["label"].tolist()) == ("f4", [[1, 2]], [1])
    Path("t.csv").write_text("f0,f1,kind\n" + "0.5,1,dog\n1,2,cat\n" * 2)
    arrays_of("t.csv", array={"x": "f*", "label": "kind"}, val_share=0.25)
    assert record_of() == json.loads(VERSION_1.read_text())
    Path("old/prepared.json").write_text('{"version": 2}')
    assert "has version 2" in refusal("t.csv", like="old")


def test_pictures_of_every_kind():
    grey = np.array([[0, 10, 20], [30, 40, 250]])
    colour = np.stack([grey, 255 - grey, grey // 2], axis=2)
    save("p/a/1 grey.PNG", grey)
    save("p/a/2 deep.png", Image.fromarray(np.uint16(grey * 257)))
    turned = Image.Exif()
    turned[0x0112] = 6  # shown turned to the right
    save("p/a/more/3 turned.png", np.rot90(grey), exif=turned)
    save("p/B/4 palette.gif", Image.fromarray(np.uint8(colour)).quantize())
    save("p/B/5 alpha.png", np.dstack([colour, [[0, 255, 255], [255] * 3]]))
    for other in "p/a/._1.png", "p/a/Thumbs.db", "p/README":
        Path(other).write_text("no picture")
    clear = colour.copy()
    clear[0, 0] = 255
    expected = np.array([*[np.dstack([grey] * 3)] * 3, colour, clear])

    found = arrays_of("p")
    assert found["x"].dtype == np.uint8
    assert found["x"].tolist() == expected.transpose(0, 3, 1, 2).tolist()
    assert found["label"].tolist() == [0, 0, 0, 1, 1]
    assert json.loads(Path("d/files.json").read_text())[2] == "p/a/more/3 turned.png"
    entries = record_of()["arrays"]
    assert entries["label"]["classes"] == ["a", "B"]
    np.testing.assert_allclose(entries["x"]["mean"], expected.mean(axis=(0, 1, 2)))
    np.testing.assert_allclose(entries["x"]["std"], expected.std(axis=(0, 1, 2)))
    assert arrays_of("p", array="in=image", channels_last=True)["in"].tolist() == expected.tolist()

    weft.prepare("p", out="train")
    save("lower/b/1.png", grey)
    assert 'no class "b"' in refusal("lower", like="train", overwrite=True)
    save("q/B/1.png", grey)
    found = arrays_of("q", like="train")
    assert (found["x"].shape, found["label"].tolist()) == ((1, 3, 2, 3), [1])
    assert list(arrays_of("q/B", like="train")) == ["x"]
    assert arrays_of("q")["x"].tolist() == [[grey.tolist()]]
    save("q/c/wide.png", [[0, 9, 9, 0]] * 2)
    assert 'no class "c"' in refusal("q", like="train", overwrite=True)
    assert re.search(r"wide.png is 2x4 .*1.png is 2x3; give --size", refusal("q", overwrite=True))
    assert arrays_of("q", size=2)["x"][1].tolist() == [[[9, 9], [9, 9]]]
    Path("q/c/wide.png").write_bytes(Path("q/B/1.png").read_bytes()[:45])
    assert "cannot read the picture q/c/wide.png" in refusal("q", overwrite=True)
    save("all/train/a/1.png", grey)
    assert "holds the splits" in refusal("all", overwrite=True)
    for path in "seg_train/a/1.png", "seg_train/b/1.png", "seg_test/a/1.png":
        save(f"kaggle/{path}", grey)
    assert "holds the splits" in refusal("kaggle", overwrite=True)
    Path("kaggle/seg_test").rename("seg_test")
    assert "the only class" in refusal("kaggle", overwrite=True)
    save("things/bullet train/1.png", grey), save("things/test tube/1.png", grey)
    assert arrays_of("things")["label"].tolist() == [0, 1]
