"""Exports a PyTorch module for training. Run alone, it does so for a small classifier.

Needs PyTorch, onnx and onnxscript.
"""

import argparse
import copy
from pathlib import Path

import onnx
import torch
from onnx import numpy_helper
from torch import nn

RECORD_KEY = "pkg.torch.export.ExportedProgram.graph_signature"


def export(model: nn.Module, example: torch.Tensor, path: Path) -> None:
    """The model takes one tensor, `x`. `example` is a batch of at least two samples."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in model.modules()):
        export_with_batch_norm(model, example, path)
        return
    torch.onnx.export(
        model.train(),
        (example,),
        path,
        input_names=["x"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        optimize=False,
    )


def export_with_batch_norm(model: nn.Module, example: torch.Tensor, path: Path) -> None:
    """Only the TorchScript exporter writes a BatchNorm that trains."""
    torch.onnx.export(
        copy.deepcopy(model).train(),
        (example,),
        path,
        input_names=["x"],
        output_names=["logits"],
        dynamic_axes={"x": {0: "batch"}, "logits": {0: "batch"}},
        dynamo=False,
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
    )
    # Tracing ran the copy on the example, which moved its running statistics.
    exported, buffers = onnx.load(path), dict(model.named_buffers())
    for tensor in exported.graph.initializer:
        if tensor.name in buffers:
            tensor.CopyFrom(numpy_helper.from_array(buffers[tensor.name].numpy(), tensor.name))
    # This exporter does not record which tensors are parameters. The default one's form is this.
    stored = {tensor.name for tensor in exported.graph.initializer}
    names = [name for name, _ in model.named_parameters() if name in stored]
    record = "".join(f"p_{i}: PARAMETER target='{name}'\n" for i, name in enumerate(names))
    exported.graph.metadata_props.add(key=RECORD_KEY, value=record)
    onnx.save(exported, path)


def classifier() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(20, 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 10))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="of the ONNX file to write")
    export(classifier(), torch.zeros(2, 20), parser.parse_args().path)


if __name__ == "__main__":
    main()
