"""Pretrained models: their exports, one batch for each, and what ONNX Runtime and PyTorch give.

Importing this takes seconds, so check.py does so only for what it has not kept.
"""

import shutil

import from_pytorch
import from_transformers
import numpy as np
import onnx
import onnxruntime
import timm
import torch
from huggingface_hub import hf_hub_download
from load_back import load_back

IMAGE_SIDE = 64  # for a model that takes any


def load(case):
    """Dropout is off, since PyTorch's masks are not weft's. BatchNorm trains."""
    if case.task == "timm":
        return timm.create_model(case.name.removeprefix("timm/"), pretrained=True).train()
    return from_transformers.load(case.name, case.task).eval()


def export(case, path):
    if case.task == "published":
        shutil.copyfile(hf_hub_download(case.name, "onnx/model.onnx"), path)
    elif case.task == "timm":
        from_pytorch.export(load(case), torch.zeros(2, 3, IMAGE_SIDE, IMAGE_SIDE), path)
    else:
        from_transformers.export(load(case), case.task, path)


def make_batch(case):
    """Its sizes are not the export's. Texts have several lengths, and padding has no label."""
    random = np.random.default_rng(0)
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
    result = model(**{name: torch.tensor(array) for name, array in inputs_of(batch).items()})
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


def loss_after_loading_back(case, path, batch):
    model = load(case)
    if missing := load_back(model, path):
        raise ValueError(f"{path} lacks {missing}")
    with torch.no_grad():
        return loss_of(model, batch).item()
