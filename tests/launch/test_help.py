"""The help and its examples, the man page and the completion."""

import functools
import re
import shlex
import subprocess

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import networks
from command import ROOT, weft
from networks import classes, normal

COMMANDS = ["", "train", "run", "prepare", "export", "plan", "inspect", "devices"]


@functools.cache
def output_of(arguments):
    return weft(arguments).stdout


def flags_of(command):
    return re.findall(r"^  (--[a-z0-9-]+)", output_of(f"{command} --help"), re.MULTILINE)


def examples_of(command):
    text = output_of(f"{command} --help").replace("\\\n", "")
    return re.findall(r"^  # .*\n  (.*)", text, re.MULTILINE)


def test_help_appears_once():
    assert weft("train --help", ranks=2).stdout == output_of("train --help")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_a_terminal_and_the_docs_have_its_flags(command):
    text = output_of(f"{command} --help")
    assert text.startswith(f"Usage: weft {command}")
    assert max(map(len, text.splitlines())) <= 80
    pages = ["command-line", "layouts", "checkpoints", "prepare"]
    docs = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages)
    assert set(flags_of(command)) <= set(re.findall(r"--[a-z0-9-]+", docs))


def test_every_example_runs():
    """In the order of the help, and each in one process."""
    nodes = [
        make_node("MatMul", ["x", "body.weight"], ["hidden"]),
        make_node("MatMul", ["hidden", "head.weight"], ["y"]),
    ]
    weights = {"body.weight": normal(4, 5), "head.weight": normal(5, 3)}
    onnx.save(networks.assemble(nodes, [4], [3], weights).model, "model.onnx")
    data = classes(8)
    np.savez("train.npz", **data)
    np.savez("test.npz", **data)
    np.save("x.npy", data["x"])
    np.save("y.npy", data["label"])
    assert re.findall(r"^  weft (\w+)  ", output_of(" --help"), re.MULTILINE) == COMMANDS[1:]
    assert all(map(examples_of, COMMANDS))
    commands = [c for c in COMMANDS if c != "prepare"]  # tests/python/test_prepare.py runs those
    for example in dict.fromkeys(line for command in commands for line in examples_of(command)):
        weft(re.sub(r"^(mpirun -np \d+ )?weft", "", example))


def test_the_man_page_has_each_commands_flags_and_examples():
    page = output_of("--generate man")
    for escape, plain in {r"\&": "", r"\-": "-", r"\(aq": "'", "\\e\n": "  "}.items():
        page = page.replace(escape, plain)
    for command, section in zip(COMMANDS, page.split(".SS weft "), strict=True):
        assert re.findall(r"^\\fB(--[a-z0-9-]+)", section, re.MULTILINE) == flags_of(command)
        assert re.findall(r"\.EX\n(.*)", section) == examples_of(command)


def completions(*words):
    """The words are split as bash splits them, and the cursor is at the end of the last."""
    script = f"""{output_of("--generate bash")}
        compopt() {{ echo "($2)"; }}
        COMP_WORDS=(weft {shlex.join(words)}) COMP_CWORD={len(words)}
        _weft && printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    lines = subprocess.check_output(["bash", "-c", script], text=True).splitlines()
    return list(filter(None, lines))


def test_completion(tmp_path):
    assert completions("") == COMMANDS[1:]
    for command in COMMANDS:
        assert completions(*command.split(), "--") == flags_of(command)
    assert completions("train", "--optimizer", "adam") == ["adam", "adamw"]
    assert completions("train", "--loss", "=") == ["cross-entropy", "bce", "mse", "l1", "huber"]
    assert completions("plan", "--shard", "=", "o") == ["optimizer"]
    assert completions("train", "--lr", "") == []
    assert completions("train", "--out", "") == ["(dirnames)"]
    assert completions("run", "--out", "") == ["(default)"]
    assert completions("run", "--data", "x", "=", "f") == ["(default)"]
    (tmp_path / "my model.onnx").touch()
    (tmp_path / "my data.npz").touch()
    assert completions("train", "--resume", "m") == ["(filenames)", "my model.onnx"]
