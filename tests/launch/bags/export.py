"""Writes the models beside this file, one for each of PyTorch's ways to export. Needs torch."""

from pathlib import Path

import onnx
import torch
from torch import nn

AXES = {"ids": "length", "starts": "batch", "weights": "length", "bounds": "more", "grid": "batch"}


class Bags(nn.Module):
    def __init__(self, padding):
        super().__init__()
        self.summed = nn.EmbeddingBag(7, 2, mode="sum", padding_idx=padding)
        self.averaged = nn.EmbeddingBag(
            7, 2, mode="mean", padding_idx=padding, include_last_offset=True
        )
        self.highest = nn.EmbeddingBag(7, 2, mode="max", padding_idx=padding)

    def forward(self, ids, starts, weights, tags, bounds, grid):
        return self.summed(ids, starts, weights) + self.averaged(tags, bounds) + self.highest(grid)


def drop_records(graph):
    """The exporter's notes on nodes hold paths of the machine that it ran on."""
    del graph.value_info[:]
    for node in graph.node:
        del node.metadata_props[:]
        node.ClearField("doc_string")
        for attribute in node.attribute:
            if attribute.HasField("g"):
                drop_records(attribute.g)


def export(name, padding, **options):
    torch.manual_seed(0)
    ids, bounds = torch.arange(5), torch.tensor([0, 1, 3, 5])
    inputs = {
        "ids": ids,
        "starts": bounds[:-1].clone(),
        "weights": torch.ones(5),
        "tags": ids.clone(),
        "bounds": bounds,
        "grid": torch.arange(6).view(3, 2),
    }
    axes = {key: {0: AXES.get(key, "count")} for key in inputs}
    options["dynamic_shapes" if options.get("dynamo", True) else "dynamic_axes"] = axes
    path = Path(__file__).with_name(f"{name}.onnx")
    torch.onnx.export(
        Bags(padding),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["y"],
        external_data=False,
        **options,
    )
    model = onnx.load(path)
    drop_records(model.graph)
    onnx.save(model, path)


if __name__ == "__main__":
    export("torchscript", None, dynamo=False, do_constant_folding=False)
    export("default", 1)
    export("unoptimized", 1, optimize=False)
