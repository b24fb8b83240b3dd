"""Exports a Hugging Face model for training, with its batch size and lengths left open.

Needs PyTorch, transformers, onnx and onnxscript.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers

TASKS = {
    "causal-lm": "AutoModelForCausalLM",
    "seq2seq-lm": "AutoModelForSeq2SeqLM",
    "text-classification": "AutoModelForSequenceClassification",
    "image-classification": "AutoModelForImageClassification",
}


def load(name: str, task: str) -> Any:
    """PyTorch exports its fused attention without dropout, and fails on T5's. weft fuses anew."""
    return getattr(transformers, TASKS[task]).from_pretrained(
        name, dtype=torch.float32, attn_implementation="eager"
    )


def example(model: Any, task: str) -> dict[str, tuple[torch.Tensor, dict[int, str]]]:
    """Each input and its open axes. Sizes of 1, and equal sizes, would be taken for fixed."""
    if task == "image-classification":
        side = model.config.image_size
        return {"pixel_values": (torch.zeros(2, 3, side, side), {0: "batch"})}
    lengths = {"input_ids": (7, "length"), "attention_mask": (7, "length")}
    if task == "seq2seq-lm":
        lengths["decoder_input_ids"] = (5, "decoder_length")
    return {
        name: (torch.ones(2, size, dtype=torch.int64), {0: "batch", 1: axis})
        for name, (size, axis) in lengths.items()
    }


def export(model: Any, task: str, path: Path) -> None:
    inputs = example(model, task)
    # The exporter cannot return a Cache object, and training needs none.
    model.config.use_cache = False
    settings = {"use_cache": False} if task == "seq2seq-lm" else {}
    torch.onnx.export(
        model,
        (),
        path,
        kwargs={name: tensor for name, (tensor, _) in inputs.items()} | settings,
        dynamic_shapes={name: axes for name, (_, axes) in inputs.items()} | dict.fromkeys(settings),
        output_names=["logits"],
        optimize=False,  # keeps the weights' names, and tied weights tied
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="on the Hugging Face Hub, or a folder")
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("path", type=Path, help="of the ONNX file to write")
    parser.add_argument("--eval", action="store_true", help="leave dropout out")
    arguments = parser.parse_args()
    arguments.path.parent.mkdir(parents=True, exist_ok=True)
    model = load(arguments.name, arguments.task).train(not arguments.eval)
    export(model, arguments.task, arguments.path)


if __name__ == "__main__":
    main()
