"""Rewriting a traced program where PyTorch's exporter would lose how it trains.

A node's operator is replaced by a Python function, which the exporter then traces in turn.
`symbolic` stands for one ONNX node, whose metadata is that of weft's record.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch.onnx.ops import symbolic

from weft.exporting.randomness import DRAWS, uniform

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
        raise NotImplementedError("weft has no scale_grad_by_freq; leave it out")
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
        raise NotImplementedError("with momentum=None, only the norm may use its statistics")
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


def pooling_globally(pool: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The exporter would write a mean, which leaves the convolution's layout."""

    def average(x: Tensor, sizes: Sequence[int]) -> Tensor:
        if x.dim() != len(sizes) + 2 or any(size != 1 for size in sizes):
            return pool(x, sizes)
        return symbolic("GlobalAveragePool", (x,), dtype=x.dtype, shape=(*x.shape[:2], *sizes))

    return average


def over_all_axes(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The exporter wants the axes named."""
    return lambda x, dim=(), keepdim=False: reduce(x, dim or list(range(x.dim())), keepdim)


REWRITES: dict[Any, Callable[..., Any]] = {
    aten.adaptive_avg_pool1d.default: pooling_globally(aten.adaptive_avg_pool1d),
    aten.adaptive_avg_pool2d.default: pooling_globally(aten.adaptive_avg_pool2d),
    aten.adaptive_avg_pool3d.default: pooling_globally(aten.adaptive_avg_pool3d),
    aten.amax.default: over_all_axes(torch.amax),
    aten.amin.default: over_all_axes(torch.amin),
    aten.batch_norm.default: batch_norm,
    aten.dropout_.default: lambda x, p, training: x.copy_(F.dropout(x.clone(), p, training)),
    aten.embedding.default: embedding,
    aten.instance_norm.default: instance_norm,
    aten.item.default: lambda x: (stop_gradient(x) if x.is_floating_point() else x).item(),
    aten.rrelu.default: rrelu,
    aten.scaled_dot_product_attention.default: attention,
    aten.view.default: torch.reshape,  # since a rewritten operator's result has other strides
    **DRAWS,
}
WITHOUT_GRADIENT = (
    aten.detach.default,
    aten.detach_.default,
    aten.normal.Tensor_Tensor,
    aten.normal.Tensor_float,
    aten.normal.float_Tensor,
)


class Held(NamedTuple):
    """The module's names for a graph's inputs."""

    parameters: Mapping[str, str]
    buffers: Mapping[str, str]


def call_instead(node: fx.Node, function: Callable[..., Any], **options: Any) -> None:
    """fx writes a function's name into its code, so a lambda needs one."""

    @functools.wraps(function, assigned=())
    def rewritten(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords, **options)

    node.target = rewritten


def stop_gradient_after(node: fx.Node) -> None:
    value = node.meta.get("val")
    if isinstance(value, Tensor) and value.is_floating_point():
        with node.graph.inserting_after(node):
            stop = node.graph.call_function(stop_gradient, (node,))
        stop.meta.update(node.meta)
        node.replace_all_uses_with(stop, lambda user: user is not stop)


def base_of(node: fx.Node) -> fx.Node:
    """The first node whose memory this one's result may share."""
    while isinstance(node.target, torch._ops.OpOverload):
        returns = node.target._schema.returns
        if not returns or returns[0].alias_info is None:
            break
        node = node.args[0]
    return node


def refuse_changes(graph: fx.Graph, parameters: Mapping[str, str]) -> None:
    for node in graph.nodes:
        changes = isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
        if changes and (name := parameters.get(base_of(node).name)):
            raise NotImplementedError(
                f'it changes the parameter "{name}", as only the optimizer may (an Embedding\'s '
                "max_norm does so too); compute a new tensor from it instead"
            )


def readers_of(node: fx.Node) -> list[fx.Node]:
    """Without the copy of a buffer that the program returns."""
    return [
        user
        for user in node.users
        if user.target is not aten.clone.default or any(one.op != "output" for one in user.users)
    ]


def is_training_norm(node: fx.Node) -> bool:
    return node.target is aten.batch_norm.default and bool(node.args[5])


def take_count(norms: list[fx.Node], count: fx.Node | None) -> bool:
    """Removes the increments of num_batches_tracked, if there is one for each call of the norm and
    nothing else reads it."""
    increments: list[fx.Node] = []
    latest = count
    while latest is not None and (readers := readers_of(latest)):
        if len(readers) > 1 or readers[0].target is not aten.add_.Tensor:
            return False
        latest = readers[0]
        increments.append(latest)
    if len(increments) != len(norms) or any(node.args[1] != 1 for node in increments):
        return False
    for node in reversed(increments):
        node.replace_all_uses_with(node.args[0])
        node.graph.erase_node(node)
    return True


def track_batch_norms(graph: fx.Graph, buffers: Mapping[str, str]) -> None:
    by_name = {buffers[node.name]: node for node in graph.nodes if node.name in buffers}
    for name, mean in by_name.items():
        norms = readers_of(mean)
        if not norms or not all(is_training_norm(n) and n.args[3] is mean for n in norms):
            continue
        variance = norms[0].args[4]
        if variance.name not in buffers or readers_of(variance) != norms:
            continue
        count = name.removesuffix("running_mean") + "num_batches_tracked"
        counts = count in by_name and take_count(norms, by_name[count])
        if not counts and norms[0].args[6] == CUMULATIVE:
            continue
        for node in norms:
            call_instead(node, tracking_batch_norm, count=count if counts else "")


def rewrite_block(module: fx.GraphModule, node: fx.Node, held: Held) -> None:
    """A no_grad or autocast block, or a branch: graphs of their own, and then their operands."""
    for graph in node.all_input_nodes:
        if graph.op != "get_attr":
            continue
        inner = module.get_submodule(graph.target)
        operands = node.args[node.args.index(graph) + 1 :]
        pairs = zip(inner.graph.find_nodes(op="placeholder"), operands, strict=False)
        outer = {own.name: base_of(x).name for own, x in pairs if isinstance(x, fx.Node)}
        passed = Held(*({own: of[x] for own, x in outer.items() if x in of} for of in held))
        if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled and not node.args[0]:
            results = inner.graph.output_node().args[0]
            for user in list(node.users):
                if base_of(results[user.args[1]]).name not in passed.buffers:
                    stop_gradient_after(user)
        rewrite(inner, passed)


def rewrite(module: fx.GraphModule, held: Held) -> None:
    graph = module.graph
    refuse_changes(graph, held.parameters)
    track_batch_norms(graph, held.buffers)
    # A stop is a copy, so a buffer that is changed through `.data` must not get one.
    stops = [
        node
        for node in graph.nodes
        if node.target in WITHOUT_GRADIENT and base_of(node).name not in held.buffers
    ]
    for node in list(graph.nodes):
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            rewrite_block(module, node, held)
    for node in list(graph.nodes):
        if node.op == "call_function" and node.target in REWRITES:
            call_instead(node, REWRITES[node.target])
    for node in stops:
        stop_gradient_after(node)
    module.recompile()
