"""PyTorch's operators whose training the exporter would lose, written anew.

`symbolic` stands for one ONNX node, whose metadata is that of weft's record.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.onnx.ops import symbolic

from weft.exporting.forward import Unsupported
from weft.exporting.randomness import in_place, uniform

aten = torch.ops.aten

CUMULATIVE = -1.0  # stands for BatchNorm's momentum=None, which cannot be traced
# Marks a BatchNormalization until it is converted, since the exporter removes its training_mode.
TRAINS = "trains"


def stop_gradient(x: Tensor) -> Tensor:
    metadata = {"weft.stops_gradient": "1"}
    return symbolic("Identity", (x,), dtype=x.dtype, shape=x.shape, metadata_props=metadata)


def embedding(
    table: Tensor, ids: Tensor, padding_id: int = -1, by_frequency: bool = False, _: bool = False
) -> Tensor:
    if by_frequency:
        raise Unsupported("weft has no scale_grad_by_freq; leave it out")
    return symbolic(
        "Gather",
        (table, ids),
        dtype=table.dtype,
        shape=(*ids.shape, *table.shape[1:]),
        metadata_props={"weft.padding_id": str(padding_id)} if padding_id >= 0 else None,
    )


def additive_mask(is_seen: Tensor, dtype: torch.dtype) -> Tensor:
    zero, hidden = (torch.scalar_tensor(value, dtype=dtype) for value in (0, -math.inf))
    return torch.where(is_seen, zero, hidden)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """With its dropout, in a form that weft fuses again."""
    if enable_gqa:
        group = q.shape[-3] // k.shape[-3]
        k, v = (
            x.unsqueeze(-3).expand(*x.shape[:-2], group, *x.shape[-2:]).flatten(-4, -3)
            for x in (k, v)
        )
    scores = q @ k.transpose(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        is_seen = torch.arange(k.shape[-2]) <= torch.arange(q.shape[-2]).unsqueeze(1)
        scores = scores + additive_mask(is_seen, q.dtype)
    if attn_mask is None:
        return F.dropout(scores.softmax(-1), dropout_p) @ v
    if attn_mask.dtype == torch.bool:
        attn_mask = additive_mask(attn_mask, q.dtype)
    weights = (scores + attn_mask).softmax(-1)
    return F.dropout(weights.masked_fill(weights.isnan(), 0), dropout_p) @ v


def scale_and_shift(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    channels = (-1, *[1] * (x.dim() - 2))
    x = x if weight is None else x * weight.reshape(channels)
    return x if bias is None else x + bias.reshape(channels)


def spelled_out_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running: Sequence[Tensor | None],
    axes: list[int],
    momentum: float,
    eps: float,
) -> Tensor:
    """A norm over `axes` whose running mean and variance are updated like any other buffers."""
    mean = x.mean(axes, keepdim=True)
    variance = (x - mean).square().mean(axes, keepdim=True)
    count = torch.scalar_tensor(math.prod(x.shape[axis] for axis in axes), dtype=x.dtype)
    for old, new in zip(running, (mean, variance * count / (count - 1)), strict=True):
        if old is not None:
            old.copy_((1 - momentum) * old + momentum * stop_gradient(new).flatten(1).mean(0))
    return scale_and_shift((x - mean) * (variance + eps).rsqrt(), weight, bias)


def instance_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any
) -> Tensor:
    uses_input, momentum, eps, _ = rest
    if not uses_input:
        return F.batch_norm(x, mean, variance, weight, bias, eps=eps)
    if mean is None:
        return aten.instance_norm(x, weight, bias, mean, variance, *rest)
    axes = list(range(2, x.dim()))
    return spelled_out_norm(x, weight, bias, (mean, variance), axes, momentum, eps)


def batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Tensor:
    """One that has no running statistics, or whose statistics the module also reads itself."""
    training, momentum, eps, _ = rest
    if not training:
        return aten.batch_norm(x, weight, bias, mean, variance, *rest)
    if momentum == CUMULATIVE and mean is not None:
        raise Unsupported("with momentum=None, only the norm may use its statistics")
    axes = [0, *range(2, x.dim())]
    return spelled_out_norm(x, weight, bias, (mean, variance), axes, momentum, eps)


def tracking_batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, *rest: Any, count: str = ""
) -> Tensor:
    """weft itself updates the statistics, and the buffer `count` of the batches."""
    _, momentum, eps, _ = rest
    metadata = {TRAINS: "1"} | ({"weft.batch_count": count} if count else {})
    attributes = {"epsilon": float(eps)}
    if momentum == CUMULATIVE:
        metadata["weft.cumulative"] = "1"
    else:
        attributes["momentum"] = 1.0 - momentum
    weight = torch.ones(mean.shape, dtype=x.dtype) if weight is None else weight
    bias = torch.zeros(mean.shape, dtype=x.dtype) if bias is None else bias
    return symbolic(
        "BatchNormalization",
        (x, weight, bias, mean, variance),
        attributes,
        dtype=x.dtype,
        shape=x.shape,
        metadata_props=metadata,
    )


def rrelu(x: Tensor, low: float = 1 / 8, high: float = 1 / 3, training: bool = False) -> Tensor:
    return torch.where(x > 0, x, x * (uniform(x, low, high) if training else (low + high) / 2))


def extreme(find: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    """`x.max(dim)` gives the gradient to the first of equal elements, and ReduceMax shares it."""

    def pick(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
        index = find(x, dim, keepdim=True)
        values = x.gather(dim, index)
        return (values, index) if keepdim else (values.squeeze(dim), index.squeeze(dim))

    return pick


def clip(x: Tensor, low: Any, high: Any, passes_at_bounds: bool) -> Tensor:
    """ONNX's Clip gives an element on a bound its gradient. Either bound may be None."""
    bounds = [
        None if one is None else torch.scalar_tensor(one, dtype=x.dtype) for one in (low, high)
    ]
    y = symbolic("Clip", (x, *bounds), dtype=x.dtype, shape=x.shape)
    if passes_at_bounds:
        return y
    tests = [test(one) for test, one in zip((x.gt, x.lt), bounds, strict=True) if one is not None]
    return torch.where(reduce(torch.logical_and, tests), x, stop_gradient(y))


def clamp_passes_at_bounds() -> bool:
    """Releases of PyTorch differ."""
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros((), requires_grad=True)
        return bool(torch.autograd.grad(x.clamp(0, 1), x)[0])


CLAMP_PASSES_AT_BOUNDS = clamp_passes_at_bounds()


def clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    if not x.is_floating_point():
        return x.clamp(low, high)
    return clip(x, low, high, CLAMP_PASSES_AT_BOUNDS)


def hardtanh(x: Tensor, low: float = -1, high: float = 1) -> Tensor:
    """ReLU6 keeps a faster form, whose gradient differs only for an input of exactly 6."""
    if (low, high) == (0, 6):
        return clip(x.relu(), None, high, passes_at_bounds=True)
    return clip(x, low, high, passes_at_bounds=False)


TRAINING_FORMS: dict[Any, Callable[..., Any]] = {
    aten.batch_norm.default: batch_norm,
    aten.clamp.default: clamp,
    aten.clamp_.default: in_place(clamp),
    aten.clamp_max.default: lambda x, high: clamp(x, None, high),
    aten.clamp_min.default: clamp,
    aten.clip.default: clamp,
    aten.dropout_.default: in_place(F.dropout),
    aten.embedding.default: embedding,
    aten.hardtanh.default: hardtanh,
    aten.hardtanh_.default: in_place(hardtanh),
    aten.instance_norm.default: instance_norm,
    aten.item.default: lambda x: (stop_gradient(x) if x.is_floating_point() else x).item(),
    aten.max.dim: extreme(torch.argmax),
    aten.min.dim: extreme(torch.argmin),
    aten.relu6.default: lambda x: hardtanh(x, 0, 6),
    aten.relu6_.default: in_place(lambda x: hardtanh(x, 0, 6)),
    aten.rrelu.default: rrelu,
    aten.scaled_dot_product_attention.default: attention,
}
