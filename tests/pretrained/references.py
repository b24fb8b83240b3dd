"""Pretrained models: their exports, one batch for each, and what ONNX Runtime and PyTorch give.

Importing this takes seconds, so check.py does so only for what it has not kept.
"""

import shutil
from pydoc_data.topics import topics

import numpy as np
import onnxruntime
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import nn

import weft

# For a model that takes any. At 64, the last BatchNorms see so few values that one ReLU, flipped by
# rounding, moves the losses beyond the tolerance, in PyTorch too.
IMAGE_SIDE = 128
AUTO_CLASSES = {
    "causal-lm": transformers.AutoModelForCausalLM,
    "seq2seq-lm": transformers.AutoModelForSeq2SeqLM,
    "image-classification": transformers.AutoModelForImageClassification,
}

onnxruntime.set_default_logger_severity(3)
transformers.logging.disable_progress_bar()


def load(case):
    """Dropout is off, since PyTorch's masks are not weft's. BatchNorm trains."""
    if case.task == "pytorch":
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(20, 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 10))
    if case.task == "timm":
        return timm.create_model(case.name.removeprefix("timm/"), pretrained=True).train()
    model = AUTO_CLASSES[case.task].from_pretrained(case.name, dtype=torch.float32).eval()
    model.training = True  # weft.export keeps the eval mode of layers in a module that trains
    return model


def export(case, path):
    """Returns the names of the tensors that have changed, in the module or in the file."""
    if case.task == "published":
        shutil.copyfile(hf_hub_download(case.name, "onnx/model.onnx"), path)
        return []
    exported, loaded, original = load(case), load(case), load(case).state_dict()
    weft.export(exported, inputs_of(make_batch(case, rows=3, length=7, answer_length=5)), path)
    weft.load_into(loaded, path)
    return [
        name
        for model in (exported, loaded)
        for name, x in model.state_dict().items()
        if not torch.equal(x, original[name])
    ]


def make_batch(case, rows, length=12, answer_length=9):
    """Texts have several lengths, and padding has no label."""
    random = np.random.default_rng(0)
    if case.task == "pytorch":
        return {"input": random.random((rows, 20), np.float32), "label": np.arange(rows)}
    if case.task in ("timm", "image-classification"):
        name, side = ("x", IMAGE_SIDE) if case.task == "timm" else ("pixel_values", 224)
        images = random.normal(size=(rows, 3, side, side)).astype(np.float32)
        return {name: images, "label": random.integers(0, 1000, rows)}
    tokens, answers = random.integers(1000, 5000, (2, rows, length + 1))
    mask = (np.arange(length) < length - 2 * np.arange(rows)[:, None]).astype(np.int64)
    batch = {"input_ids": tokens[:, :-1], "attention_mask": mask}
    if case.task == "published":
        return batch | {"token_type_ids": np.zeros_like(mask)}
    if case.task == "seq2seq-lm":
        answers = answers[:, : answer_length + 1]
        return batch | {"decoder_input_ids": answers[:, :-1], "label": answers[:, 1:]}
    return batch | {"label": np.where(mask, tokens[:, 1:], -100)}


def inputs_of(batch):
    return {name: array for name, array in batch.items() if name != "label"}


def runtime_outputs(path, batch):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs_of(batch)), strict=True))


def loss_of(model, batch):
    inputs = {name: torch.tensor(array) for name, array in inputs_of(batch).items()}
    result = model(**inputs)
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
    if missing := weft.load_into(model, path):
        raise ValueError(f"{path} lacks {missing}")
    with torch.no_grad():
        return loss_of(model, batch).item()


def loss_of_saved_distilbert(folder):
    """On the paragraphs that examples/fine_tune/distilbert.py holds out."""
    names = ["debugger", "formatstrings", "string-methods"]
    labels = {text: i for i, name in enumerate(names) for text in topics[name].split("\n\n")}
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokens = tokenizer(
        list(labels)[::5], padding=True, truncation=True, max_length=32, return_tensors="pt"
    )
    with torch.no_grad():
        return model(**tokens, labels=torch.tensor(list(labels.values())[::5])).loss.item()
