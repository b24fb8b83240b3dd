"""Exports a PyTorch module for training. Run alone, it does so for a small classifier.

Needs PyTorch, onnx and onnxscript.
"""

import argparse
from pathlib import Path

import torch
from torch import nn


def export(model: nn.Module, example: torch.Tensor, path: Path) -> None:
    """The model takes one tensor, `x`. `example` is a batch of at least two samples."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in model.modules()):
        # Only the TorchScript exporter writes a BatchNorm that trains.
        options = {
            "dynamo": False,
            "training": torch.onnx.TrainingMode.TRAINING,
            "do_constant_folding": False,
            "dynamic_axes": {"x": {0: "batch"}, "logits": {0: "batch"}},
        }
    else:
        options = {"optimize": False, "dynamic_shapes": ({0: "batch"},)}
    model.train()
    torch.onnx.export(
        model, (example,), path, input_names=["x"], output_names=["logits"], **options
    )


def classifier() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(20, 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 10))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="of the ONNX file to write")
    export(classifier(), torch.zeros(2, 20), parser.parse_args().path)


if __name__ == "__main__":
    main()
