"""Exports a pretrained timm model for training.

Needs PyTorch, timm, onnx and onnxscript.
"""

import argparse
from pathlib import Path

import timm
import torch
from from_pytorch import export


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="such as resnet18.a1_in1k")
    parser.add_argument("path", type=Path, help="of the ONNX file to write")
    parser.add_argument("--classes", type=int, help="give it a new head for so many")
    parser.add_argument("--size", type=int, help="of the images; default: as pretrained")
    arguments = parser.parse_args()
    model = timm.create_model(arguments.name, pretrained=True, num_classes=arguments.classes)
    channels, height, width = model.pretrained_cfg["input_size"]
    example = torch.zeros(2, channels, arguments.size or height, arguments.size or width)
    export(model, example, arguments.path)


if __name__ == "__main__":
    main()
