"""nn.LSTM, nn.GRU and nn.RNN as one ONNX node for each layer, for any length of sequence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from weft.exporting.forward import Unsupported


@dataclass(frozen=True)
class Cell:
    operator: str
    gates: tuple[int, ...]  # PyTorch's gates, in ONNX's order
    activation: str = ""


CELLS = {
    torch.lstm: Cell("LSTM", (0, 3, 1, 2)),
    torch.gru: Cell("GRU", (1, 0, 2)),
    torch.rnn_tanh: Cell("RNN", (0,), "Tanh"),
    torch.rnn_relu: Cell("RNN", (0,), "Relu"),
}


def in_onnx_order(cell: Cell, directions: Sequence[Tensor]) -> Tensor:
    gates = [weight.chunk(len(cell.gates)) for weight in directions]
    return torch.stack([torch.cat([parts[i] for i in cell.gates]) for parts in gates])


def one_layer(
    cell: Cell, x: Tensor, states: list[Tensor], weights: Sequence[Tensor]
) -> list[Tensor]:
    """x is [steps, samples, width]. Returns the results in that form, and then the last states."""
    directions, _, width = states[0].shape
    each = len(weights) // directions
    ordered = [in_onnx_order(cell, weights[i::each]) for i in range(each)]
    bias = torch.cat(ordered[2:], 1) if ordered[2:] else None
    attributes: dict[str, Any] = {"hidden_size": int(width)}
    attributes["direction"] = "bidirectional" if directions == 2 else "forward"
    if cell.operator == "GRU":
        attributes["linear_before_reset"] = 1
    if cell.activation:
        attributes["activations"] = [cell.activation] * directions
    shapes = [(x.shape[0], directions, x.shape[1], width), *(state.shape for state in states)]
    y, *last = torch.onnx.ops.symbolic_multi_out(
        cell.operator,
        (x, ordered[0], ordered[1], bias, None, *states),
        attributes,
        dtypes=[x.dtype] * len(shapes),
        shapes=shapes,
    )
    return [y.transpose(1, 2).flatten(2), *last]


def recurrent(
    cell: Cell,
    x: Tensor,
    first: Tensor | Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    """Takes the arguments of torch.lstm and its kin."""
    states = [first] if isinstance(first, Tensor) else list(first)
    directions = 1 + bidirectional
    each = directions * (4 if has_biases else 2)
    if len(weights) != layers * each:
        raise Unsupported("ONNX's LSTM has no proj_size")
    x = x.transpose(0, 1) if batch_first else x
    last = []
    for layer in range(layers):
        if layer and dropout:
            x = F.dropout(x, dropout, training)
        own = [state[layer * directions : (layer + 1) * directions] for state in states]
        x, *ends = one_layer(cell, x, own, weights[layer * each : (layer + 1) * each])
        last.append(ends)
    y = x.transpose(0, 1) if batch_first else x
    return y, *(torch.cat(ends) for ends in zip(*last, strict=True))
