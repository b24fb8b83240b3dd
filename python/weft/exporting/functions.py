"""PyTorch's functions that torch.export cannot trace, or only for one size, written anew."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from weft.exporting.forward import Unsupported
from weft.exporting.recurrent import CELLS, recurrent


def bag_of_rows(ids: Tensor, table: Tensor, **options: Any) -> Tensor:
    """F.embedding_bag, for bags of one length."""
    if ids.dim() != 2:
        raise Unsupported("pad the bags of an EmbeddingBag to 2-D ids, with a padding_idx")
    padding = options["padding_idx"]
    rows = F.embedding(ids, table, padding, options["max_norm"], 2, options["scale_grad_by_freq"])
    if options["per_sample_weights"] is not None:
        rows = rows * options["per_sample_weights"].unsqueeze(2)
    mode = options["mode"]
    if padding is None:
        return rows.max(1).values if mode == "max" else getattr(rows, mode)(1)
    counted = (ids != padding % table.shape[0]).unsqueeze(2)
    if mode == "max":
        return torch.where(counted.any(1), rows.where(counted, -torch.inf).max(1).values, 0)
    return (rows * counted).sum(1) / (counted.sum(1).clamp(min=1) if mode == "mean" else 1)


def cross_entropy(logits: Tensor, labels: Tensor, **options: Any) -> Tensor:
    """ONNX's loss has no label smoothing, and takes no probabilities."""
    smoothing, weight = options["label_smoothing"], options["weight"]
    if not smoothing and not labels.is_floating_point():
        return F.cross_entropy(logits, labels, **options)
    axis = min(1, logits.dim() - 1)
    surprise = -logits.log_softmax(axis)
    if weight is not None:
        surprise = surprise * weight.reshape(-1, *[1] * (logits.dim() - 1 - axis))
    if labels.is_floating_point():
        own = (surprise * labels).sum(axis)
        counted = shares = torch.ones_like(own)
    else:
        counted = labels != options["ignore_index"]
        classes = labels * counted
        own = surprise.gather(axis, classes.unsqueeze(axis)).squeeze(axis)
        shares = counted.to(own.dtype) if weight is None else weight[classes] * counted
    losses = counted * ((1 - smoothing) * own + smoothing * surprise.mean(axis))
    reduced = {"none": losses, "sum": losses.sum(), "mean": losses.sum() / shares.sum()}
    return reduced[options["reduction"]]


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    Tensor.data.__get__: Tensor.detach,
    Tensor.data.__set__: lambda x, value: x.detach().copy_(value.detach()),
    F.cross_entropy: cross_entropy,
    F.embedding_bag: bag_of_rows,
    **{function: partial(recurrent, cell) for function, cell in CELLS.items()},
}
