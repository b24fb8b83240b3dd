"""Writes model.onnx beside this script: a small, untrained convolutional network.

Needs PyTorch and onnx. The file is committed, so the demo does not.
"""

from pathlib import Path

import torch
from torch import nn


def block(channels_in: int, channels_out: int) -> list[nn.Module]:
    convolution = nn.Conv2d(channels_in, channels_out, 3, padding=1, bias=False)
    return [convolution, nn.BatchNorm2d(channels_out), nn.ReLU()]


def network() -> nn.Module:
    return nn.Sequential(
        *block(1, 16),
        nn.MaxPool2d(2),
        *block(16, 32),
        nn.MaxPool2d(2),
        *block(32, 64),
        nn.Flatten(),
        nn.Linear(64 * 7 * 7, 10),
    )


def main() -> None:
    torch.manual_seed(0)
    # Only the TorchScript exporter writes BatchNorm in training mode, and only without folding.
    torch.onnx.export(
        network().train(),
        (torch.randn(8, 1, 28, 28),),
        Path(__file__).with_name("model.onnx"),
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        dynamo=False,
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
    )


if __name__ == "__main__":
    main()
