"""Runs pretrained models against ONNX Runtime, and fine-tunes them against PyTorch.

Downloads about 1 GB from the Hugging Face Hub. Exports and references are kept in the folder;
remove it to make them anew.
"""

import argparse
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("WEFT_BUILD", ROOT / "build")).resolve()
STEPS, TOLERANCE, SECONDS = 5, 1e-3, 1800
EXAMPLE, EXAMPLE_TOLERANCE = "distilbert", 1e-5
LAYOUTS = ["one", "data=2", "pipeline=2"]
# A step that still runs one of these has a layer that was not recognised. A sum of gradients
# may bear any node's name.
SPELLED_OUT = ("Softmax ", "Erf ", "Tanh ", "Sqrt ", "Pow ", "ReduceMean ")


@dataclass
class Case:
    name: str
    task: str
    batch: int
    attention_layers: int
    rate: float = 2e-5


CASES = {
    "classifier": Case("a small perceptron", "pytorch", 6, 0, 1e-3),
    "minilm": Case("Xenova/all-MiniLM-L6-v2", "published", 3, 6),
    "distilgpt2": Case("distilbert/distilgpt2", "causal-lm", 4, 6),
    "t5-small": Case("google-t5/t5-small", "seq2seq-lm", 4, 18),
    "vit": Case("google/vit-base-patch16-224", "image-classification", 2, 12, 2e-6),
    "resnet18": Case("timm/resnet18.a1_in1k", "timm", 6, 0),
}


class Mismatch(Exception):
    pass


def references():
    return importlib.import_module("references")


def prepare(case, folder):
    """Makes the export, the batch and the references, unless they were kept."""
    if (folder / "expected.npz").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    if changed := references().export(case, folder / "model.onnx"):
        raise Mismatch(f"the export of {case.name} has changed {changed}")
    batch = references().make_batch(case, case.batch)  # of other sizes than the export's
    np.savez(folder / "data.npz", **batch)
    if "label" in batch:
        np.save(folder / "losses.npy", references().pytorch_losses(case, batch, STEPS))
    np.savez(folder / "expected.npz", **references().runtime_outputs(folder / "model.onnx", batch))


def launch(folder, program, ranks):
    """Returns what the program prints."""
    mpirun = [ROOT / "scripts/one-machine.sh", BUILD / "bin/mpirun", "-np", ranks]
    command = [*(mpirun if ranks > 1 else []), *program]
    command = ["timeout", str(SECONDS), *map(str, command)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise Mismatch(f"exit {done.returncode} in {folder} of {' '.join(command)}\n{done.stderr}")
    return done.stdout


def weft(folder, arguments, ranks=1):
    launch(folder, [BUILD / "bin/weft", *arguments.split()], ranks)


def check_trace(case, path, passes):
    """`passes` counts the forward passes through each layer."""
    events = [e for e in json.loads(path.read_text())["traceEvents"] if e["ph"] == "X"]
    counts = Counter(event["name"] for event in events)
    origins = {event["args"].get("node", "") for event in events if event["name"] != "sum"}
    nodes = {node for origin in origins for node in origin.split("; ")}  # a chain has several
    if left := sorted(node for node in nodes if node.startswith(SPELLED_OUT)):
        raise Mismatch(f"{len(left)} nodes were not recognised, such as {left[0]}")
    if counts["attention"] != case.attention_layers * passes:
        raise Mismatch(f"attention ran {counts['attention']} times in {passes} passes")
    if gathers := [name for name in counts if "all_gather" in name or "reduce_scatter" in name]:
        raise Mismatch(f"ranks exchange activations: {gathers}")


def check_outputs(case, folder):
    weft(folder, "run model.onnx --data data.npz --out found.npz --trace run.json")
    expected, found = np.load(folder / "expected.npz"), np.load(folder / "found.npz")
    error = max(
        abs(found[name] - array).max() / abs(array).max() for name, array in expected.items()
    )
    if not error < TOLERANCE:
        raise Mismatch(f"outputs differ from ONNX Runtime's by {error:.1e} of the largest")
    check_trace(case, folder / "run.json", 1)
    return f"within {error:.1e} of ONNX Runtime's largest output"


def check_training(case, folder, layout):
    # BatchNorm sees a micro-batch at a time, so only one gives PyTorch's numbers.
    micro_batches = 2 if layout == "pipeline=2" and case.task != "timm" else 1
    weft(
        folder,
        f"train model.onnx --data data.npz --loss cross-entropy --optimizer adamw --lr {case.rate} "
        f"--batch {case.batch} --steps {STEPS} --no-shuffle --out run --overwrite "
        f"--trace train.json --micro-batches {micro_batches} "
        + ("" if layout == "one" else f"--parallel {layout}"),
        ranks=1 if layout == "one" else 2,
    )
    records = map(json.loads, (folder / "run/metrics.jsonl").read_text().splitlines())
    losses = [record["loss"] for record in records if "loss" in record]
    batch = dict(np.load(folder / "data.npz"))
    losses.append(references().loss_after_loading_back(case, folder / "run/model.onnx", batch))
    expected = np.load(folder / "losses.npy")
    error = abs(losses - expected).max()
    if not error < TOLERANCE:
        raise Mismatch(f"losses {losses}, but PyTorch's are {expected.tolist()}")
    check_trace(case, folder / "train.json", STEPS * (2 if layout == "data=2" else micro_batches))
    shutil.rmtree(folder / "run")
    return f"loss {losses[0]:.4f} to {losses[-1]:.4f}, within {error:.1e} of PyTorch's"


def check_example(folder):
    """The example's folder, opened by from_pretrained, gives the loss that the example printed."""
    shutil.rmtree(folder / "runs", ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    printed = launch(folder, [sys.executable, ROOT / "examples/fine_tune/distilbert.py"], ranks=2)
    first = float(re.findall(r"^loss ([\d.]+)", printed, re.MULTILINE)[0])
    last = float(re.findall(r"validation loss ([\d.]+)", printed)[-1])
    expected = references().loss_of_saved_distilbert(folder / "runs/distilbert")
    result = f"loss {first:.4f} at first, {last:.6f} in validation, {expected:.6f} in PyTorch"
    if not (abs(last - expected) < EXAMPLE_TOLERANCE and last < 0.75 * first):
        raise Mismatch(result)
    shutil.rmtree(folder / "runs")
    return result


def report(name, layout, check, *arguments):
    """Returns whether the check has passed."""
    try:
        result, passed = check(*arguments), True
    except Mismatch as mismatch:
        result, passed = f"FAILED: {mismatch}", False
    print(f"{name:<11} {layout:<11} {result}", flush=True)
    return passed


def check_model(name, folder, layouts):
    case = CASES[name]
    prepare(case, folder)
    yield report(name, "run", check_outputs, case, folder)
    for layout in layouts if case.task != "published" else []:
        yield report(name, layout, check_training, case, folder, layout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=BUILD / "pretrained")
    models = [*CASES, EXAMPLE]
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--layouts", nargs="*", choices=LAYOUTS, default=LAYOUTS)
    arguments = parser.parse_args()
    passed = []
    for name in arguments.models:
        folder = arguments.folder / name
        if name == EXAMPLE:
            passed.append(report(name, "example", check_example, folder))
        else:
            passed += check_model(name, folder, arguments.layouts)
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
