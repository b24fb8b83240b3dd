"""Loads the weights that weft has trained into the PyTorch model that they were exported from.

Needs PyTorch and onnx.
"""

from pathlib import Path

import onnx
import torch
from onnx import numpy_helper
from torch import nn


def load_back(model: nn.Module, path: Path) -> list[str]:
    """Returns the parameters that the file lacks: those that the exported graph never used."""
    stored = {tensor.name: tensor for tensor in onnx.load(path).graph.initializer}
    state = model.state_dict(keep_vars=True)
    found = {
        name: torch.tensor(numpy_helper.to_array(stored[name])) for name in state if name in stored
    }
    model.load_state_dict(found, strict=False)
    loaded = {id(state[name]) for name in found}  # a tied weight is stored under one of its names
    return [name for name, weight in model.named_parameters() if id(weight) not in loaded]
