"""Operators that PyTorch's exporter lacks, gets wrong, or writes for one size only."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.onnx.ops import symbolic

from weft.exporting.randomness import in_place

aten = torch.ops.aten


def window_bounds(length: int, count: int) -> tuple[Tensor, Tensor]:
    """Where adaptive pooling starts and ends each of its windows, as columns."""
    index = torch.arange(count).unsqueeze(1)
    return index * length // count, ((index + 1) * length + count - 1) // count


def adaptive_average(pool: Callable[..., Tensor], x: Tensor, sizes: Sequence[int]) -> Tensor:
    if x.dim() == len(sizes) + 2 and all(size == 1 for size in sizes):
        # The exporter would write a mean, which leaves the convolution's layout.
        return symbolic("GlobalAveragePool", (x,), dtype=x.dtype, shape=(*x.shape[:2], *sizes))
    if all(isinstance(size, int) for size in (*x.shape[-len(sizes) :], *sizes)):
        return pool(x, sizes)
    for axis, count in enumerate(sizes, -len(sizes)):
        starts, ends = window_bounds(x.shape[axis], count)
        positions = torch.arange(x.shape[axis])
        shares = ((positions >= starts) & (positions < ends)).to(x.dtype) / (ends - starts)
        x = (x.transpose(axis, -1) @ shares.T).transpose(axis, -1)
    return x


def adaptive_max(x: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The maxima and their places. The last axis goes first, so that ties end as in PyTorch."""
    spatial = x.shape[-len(sizes) :]
    places = torch.arange(math.prod(spatial)).reshape(spatial).expand(x.shape)
    for axis in range(-1, -len(sizes) - 1, -1):
        count, length = sizes[axis], x.shape[axis]
        x, places = x.transpose(axis, -1), places.transpose(axis, -1)
        if count == 1:
            best = x.argmax(-1, keepdim=True)
        else:
            starts, ends = window_bounds(length, count)
            windows = torch.minimum(starts + torch.arange(length // count + 2), ends - 1)
            inside = x.index_select(-1, windows.flatten()).unflatten(-1, windows.shape)
            best = inside.argmax(-1) + starts.squeeze(1)
        x, places = (one.gather(-1, best).transpose(axis, -1) for one in (x, places))
    return x, places


def pixel_unshuffle(x: Tensor, factor: int) -> Tensor:
    """The exporter's SpaceToDepth orders the channels otherwise."""
    blocks = x.unflatten(-1, (-1, factor)).unflatten(-3, (-1, factor))
    return blocks.movedim((-3, -1), (-4, -3)).flatten(-5, -3)


def distances(x: Tensor, y: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    """torch.cdist. In float64 a product can give even the small Euclidean distances."""
    if p != 2:
        return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)
    rows, columns = x.double(), y.double().transpose(-1, -2)
    squares = rows.square().sum(-1, True) + columns.square().sum(-2, True) - 2 * rows @ columns
    return squares.clamp(min=1e-12).sqrt().to(x.dtype)


def median(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    index = x.argsort(dim).narrow(dim, (x.shape[dim] - 1) // 2, 1)
    values = x.gather(dim, index)
    return (values, index) if keepdim else (values.squeeze(dim), index.squeeze(dim))


def cumulative_product(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    positions = torch.arange(x.shape[dim])
    rows = x.to(dtype or x.dtype).movedim(dim, -1).unsqueeze(-2)
    factors = torch.where(positions <= positions.unsqueeze(1), rows, rows.new_ones(()))
    return factors.prod(-1).movedim(-1, dim)


def squeeze(x: Tensor, dims: int | Sequence[int]) -> Tensor:
    """PyTorch passes over an axis whose size is not 1, and ONNX fails."""
    named = [dims] if isinstance(dims, int) else dims
    for dim in sorted((one % x.dim() for one in named if x.dim()), reverse=True):
        x = x.squeeze(dim) if x.shape[dim] == 1 else x
    return x


def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    """The exporter's slices are wrong for a shift beyond the length."""
    if not dims:
        return roll(x.flatten(), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        length = x.shape[dim]
        if isinstance(length, int) and isinstance(shift, int):
            x = x.roll(shift % length, dim) if shift % length else x.clone()
        else:
            period = torch.scalar_tensor(length, dtype=torch.int64)
            x = x.index_select(dim, (torch.arange(length) - shift) % period)
    return x


def resize_nearest(
    resize: Callable[..., Tensor], x: Tensor, sizes: Sequence[int] | None, factors: Any
) -> Tensor:
    """To a given size, Resize rounds otherwise than PyTorch's float32 does."""
    if sizes is None:
        return resize(x, sizes, factors)
    for axis, size in enumerate(sizes, 2):
        old, new = (torch.scalar_tensor(n, dtype=torch.float32) for n in (x.shape[axis], size))
        sources = (torch.arange(size).float() * (old / new)).floor()
        x = x.index_select(axis, torch.minimum(sources, old - 1).long())
    return x


def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Tensor:
    along = index.long().reshape(-1, *[1] * (x.dim() - 1 - dim % x.dim()))
    return x.scatter_add(dim, along.expand(source.shape), source * alpha)


def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    """The exporter's mean keeps the last of the elements."""
    if reduce != "mean":
        return x.scatter_reduce(dim, index, source, reduce, include_self=include_self)
    sums = torch.zeros_like(x).scatter_add(dim, index, source)
    counts = torch.zeros_like(x).scatter_add(dim, index, torch.ones_like(source))
    if include_self:
        return (x + sums) / (counts + 1)
    return torch.where(counts > 0, sums / counts.clamp(min=1), x)


def over_all_axes(
    reduce: Callable[..., Tensor], x: Tensor, dim: Sequence[int] = (), keepdim: bool = False
) -> Tensor:
    """The exporter wants the axes named."""
    return reduce(x, dim or list(range(x.dim())), keepdim)


MISSING_OPERATORS: dict[Any, Callable[..., Any]] = {
    aten.adaptive_avg_pool1d.default: partial(adaptive_average, aten.adaptive_avg_pool1d),
    aten.adaptive_avg_pool2d.default: partial(adaptive_average, aten.adaptive_avg_pool2d),
    aten.adaptive_avg_pool3d.default: partial(adaptive_average, aten.adaptive_avg_pool3d),
    aten.adaptive_max_pool1d.default: adaptive_max,
    aten.adaptive_max_pool2d.default: adaptive_max,
    aten.adaptive_max_pool3d.default: adaptive_max,
    aten.amax.default: partial(over_all_axes, torch.amax),
    aten.amin.default: partial(over_all_axes, torch.amin),
    aten.cdist.default: distances,
    aten.cumprod.default: cumulative_product,
    aten.index_add.default: index_add,
    aten.index_add_.default: in_place(index_add),
    aten.median.dim: median,
    aten.pixel_unshuffle.default: pixel_unshuffle,
    aten.roll.default: roll,
    aten.scatter_reduce.two: scatter_reduce,
    aten.scatter_reduce_.two: in_place(scatter_reduce),
    aten.squeeze.dim: squeeze,
    aten.squeeze.dims: squeeze,
    aten.upsample_nearest1d.vec: partial(resize_nearest, aten.upsample_nearest1d.vec),
    aten.upsample_nearest2d.vec: partial(resize_nearest, aten.upsample_nearest2d.vec),
    aten.upsample_nearest3d.vec: partial(resize_nearest, aten.upsample_nearest3d.vec),
}
