"""Pretrained models: their exports, one batch for each, and what ONNX Runtime and PyTorch give.

Importing this takes seconds, so check.py does so only for what it has not kept.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import from_pytorch
import from_transformers
import numpy as np
import onnx
import onnxruntime
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from load_back import load_back

IMAGE_SIDE = 64  # for a model that takes any

onnxruntime.set_default_logger_severity(3)
transformers.logging.disable_progress_bar()


def load(case):
    """Dropout is off, since PyTorch's masks are not weft's. BatchNorm trains."""
    if case.task == "pytorch":
        return from_pytorch.classifier()
    if case.task == "timm":
        return timm.create_model(case.name.removeprefix("timm/"), pretrained=True).train()
    return from_transformers.load(case.name, case.task).eval()


def export(case, path):
    """By the example scripts, as a user would."""
    if case.task == "published":
        shutil.copyfile(hf_hub_download(case.name, "onnx/model.onnx"), path)
        return
    script, *arguments = {
        "pytorch": ["from_pytorch.py", path],
        "timm": ["from_timm.py", case.name.removeprefix("timm/"), path, f"--size={IMAGE_SIDE}"],
    }.get(case.task, ["from_transformers.py", case.name, case.task, path, "--eval"])
    script = Path(from_pytorch.__file__).with_name(script)
    subprocess.run(
        [sys.executable, "-Wignore", script, *arguments], check=True, stdout=subprocess.DEVNULL
    )


def make_batch(case):
    """Its sizes are not the export's. Texts have several lengths, and padding has no label."""
    random = np.random.default_rng(0)
    if case.task == "pytorch":
        return {"x": random.random((case.batch, 20), np.float32), "label": np.arange(case.batch)}
    if case.task in ("timm", "image-classification"):
        name, side = ("x", IMAGE_SIDE) if case.task == "timm" else ("pixel_values", 224)
        images = random.normal(size=(case.batch, 3, side, side)).astype(np.float32)
        return {name: images, "label": random.integers(0, 1000, case.batch)}
    tokens, answers = random.integers(1000, 5000, (2, case.batch, 13))
    mask = (np.arange(12) < 12 - 2 * np.arange(case.batch)[:, None]).astype(np.int64)
    batch = {"input_ids": tokens[:, :-1], "attention_mask": mask}
    if case.task == "published":
        return batch | {"token_type_ids": np.zeros_like(mask)}
    if case.task == "seq2seq-lm":
        return batch | {"decoder_input_ids": answers[:, :9], "label": answers[:, 1:10]}
    return batch | {"label": np.where(mask, tokens[:, 1:], -100)}


def inputs_of(batch):
    return {name: array for name, array in batch.items() if name != "label"}


def runtime_outputs(path, batch):
    """`weft run` takes a BatchNorm out of training mode, and ONNX Runtime does not."""
    model = onnx.load(path)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "training_mode":
                attribute.i = 0
                del node.output[1:]
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs_of(batch)), strict=True))


def loss_of(model, batch):
    inputs = {name: torch.tensor(array) for name, array in inputs_of(batch).items()}
    result = model(inputs["x"]) if "x" in inputs else model(**inputs)
    logits = getattr(result, "logits", result)
    labels = torch.tensor(batch["label"]).flatten()
    return torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels)


def pytorch_losses(case, batch, steps):
    """One more than the steps: the last is that of the trained model."""
    model = load(case)
    optimizer = torch.optim.AdamW(model.parameters(), lr=case.rate)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := loss_of(model, batch)).backward()
        optimizer.step()
        losses.append(loss.item())
    with torch.no_grad():
        return [*losses, loss_of(model, batch).item()]


def changed_by_export(case, path):
    model, original = load(case), load(case).state_dict()
    load_back(model, path)
    return [name for name, x in model.state_dict().items() if not torch.equal(x, original[name])]


def loss_after_loading_back(case, path, batch):
    model = load(case)
    if missing := load_back(model, path):
        raise ValueError(f"{path} lacks {missing}")
    with torch.no_grad():
        return loss_of(model, batch).item()
