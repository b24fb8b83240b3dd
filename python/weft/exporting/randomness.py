"""PyTorch's random operators in terms of two draws, and fixed numbers in the place of those.

PyTorch and weft draw different numbers. To compare them, both take element i of any uniform draw
from one arithmetic sequence. Dropout then really drops, so a lost or changed one shows.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnx import GraphProto, NodeProto, TensorProto, helper
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from weft.exporting.graphs import NodeWriter, set_nodes, subgraphs_of

aten = torch.ops.aten

# Element i is ((STRIDE i + START) mod PERIOD) / PERIOD. The stride is the period over the golden
# ratio, which spreads even a few elements well. The first is about 1/2, so that a mask with one
# entry for each sample keeps at least that sample.
PERIOD, STRIDE, START = 65521, 40494, 32749
NORMAL_WIDTH = 12**0.5  # of the uniform distribution whose variance is 1


def uniform_like(x: Tensor) -> Tensor:
    return torch.rand(x.shape, dtype=x.dtype if x.is_floating_point() else torch.float32)


def bernoulli(x: Tensor, p: float | Tensor | None = None, **_: Any) -> Tensor:
    return (uniform_like(x) < (x if p is None else p)).to(x.dtype)


def uniform(x: Tensor, low: float = 0, high: float = 1, **_: Any) -> Tensor:
    return uniform_like(x) * (high - low) + low


def normal_like(x: Tensor, mean: float = 0, std: float = 1, **_: Any) -> Tensor:
    return torch.randn(x.shape, dtype=x.dtype) * std + mean


def normal(
    mean: float | Tensor, std: float | Tensor = 1, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    if size is not None:
        return torch.randn(size, dtype=options.get("dtype")) * std + mean
    like = mean + std
    assert isinstance(like, Tensor)
    return torch.randn(like.shape, dtype=like.dtype) * std + mean


def exponential(x: Tensor, rate: float = 1, **_: Any) -> Tensor:
    """Never 0, since gumbel_softmax takes its logarithm."""
    return (-torch.log(1 - uniform_like(x)) / rate).clamp(min=1e-20)


def integers(low: int, high: int, size: Sequence[int], **options: Any) -> Tensor:
    drawn = (torch.rand(size, dtype=torch.float32) * (high - low)).floor()
    return (drawn.to(torch.int64) + low).to(options.get("dtype") or torch.int64)


def permutation(count: int, **options: Any) -> Tensor:
    return torch.rand(count).argsort().to(options.get("dtype") or torch.int64)


def multinomial(weights: Tensor, count: int, replacement: bool = False, **_: Any) -> Tensor:
    """The classes whose exponential clocks, running at their weights, ring first."""
    if not replacement:
        return (weights / exponential(weights)).topk(count).indices
    repeated = weights.unsqueeze(-2).expand(*weights.shape[:-1], count, -1)
    return (repeated / exponential(repeated)).argmax(-1)


def in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The form that overwrites its first argument."""

    def fill(x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        return x.copy_(function(x, *arguments, **options))

    return fill


def typed_like(x: Tensor, options: dict[str, Any]) -> Tensor:
    return x.to(options.get("dtype") or x.dtype)


# Each in terms of torch.rand and torch.randn.
DRAWS: dict[Any, Callable[..., Tensor]] = {
    aten.bernoulli.default: bernoulli,
    aten.bernoulli.p: bernoulli,
    aten.bernoulli_.Tensor: in_place(bernoulli),
    aten.bernoulli_.float: in_place(lambda x, p=0.5, **_: bernoulli(x, p)),
    aten.exponential_.default: in_place(exponential),
    aten.multinomial.default: multinomial,
    aten.normal.Tensor_Tensor: normal,
    aten.normal.Tensor_float: normal,
    aten.normal.float_Tensor: normal,
    aten.normal.float_float: normal,
    aten.normal_.default: in_place(normal_like),
    aten.rand_like.default: lambda x, **options: uniform_like(typed_like(x, options)),
    aten.randint.default: lambda high, size, **options: integers(0, high, size, **options),
    aten.randint.low: integers,
    aten.randint_like.default: lambda x, high, **options: integers(
        0, high, x.shape, dtype=options.get("dtype") or x.dtype
    ),
    aten.randn_like.default: lambda x, **options: normal_like(typed_like(x, options)),
    aten.randperm.default: permutation,
    aten.uniform_.default: in_place(uniform),
}


def fixed_uniform(size: Sequence[int], dtype: torch.dtype | None) -> Tensor:
    index = torch.arange(torch.Size(size).numel())
    return ((index * STRIDE + START) % PERIOD / PERIOD).reshape(size).to(dtype)


class FixedDraws(TorchDispatchMode):
    """PyTorch's side. It sees the operators inside layers too, such as an LSTM's dropout."""

    def __torch_dispatch__(
        self, op: Any, _: Any, arguments: tuple[Any, ...] = (), options: Any = None
    ) -> Any:
        options = options or {}
        if op is aten.rand.default or op is aten.rand.generator:
            return fixed_uniform(arguments[0], options.get("dtype"))
        if op is aten.randn.default or op is aten.randn.generator:
            return (fixed_uniform(arguments[0], options.get("dtype")) - 0.5) * NORMAL_WIDTH
        if op is aten.rrelu_with_noise.default and arguments[4:5] == (True,):
            x, slopes, low, high = arguments[:4]
            with self:
                return x * slopes.copy_(torch.where(x > 0, 1, uniform(x, low, high)))
        if op in DRAWS:
            with self:
                return DRAWS[op](*arguments, **options)
        return op(*arguments, **options)


def write_fixed_uniform(write: NodeWriter, like: str) -> str:
    index = write("Range", write.constant(0), write("Size", like), write.constant(1))
    scrambled = write("Add", write("Mul", index, write.constant(STRIDE)), write.constant(START))
    rest = write("Cast", write("Mod", scrambled, write.constant(PERIOD)), to=TensorProto.FLOAT)
    flat = write("Div", rest, write.constant(float(PERIOD)))
    return write("Reshape", flat, write("Shape", like))


def write_fixed_draw(write: NodeWriter, node: NodeProto) -> str:
    settings = {one.name: helper.get_attribute_value(one) for one in node.attribute}
    like = (
        node.input[0] if node.input else write("ConstantOfShape", write.constant(settings["shape"]))
    )
    drawn = write_fixed_uniform(write, like)
    if node.op_type == "Dropout":
        keep = write("Sub", write.constant(1.0), write("Cast", node.input[1], to=TensorProto.FLOAT))
        kept = write("Cast", write("Less", drawn, keep), to=TensorProto.FLOAT)
        scale = write("Where", node.input[2], write("Div", kept, keep), write.constant(1.0))
        return write("Mul", like, write("CastLike", scale, like))
    if node.op_type == "Bernoulli":
        drawn = write("Less", drawn, write("Cast", like, to=TensorProto.FLOAT))
    else:
        low, high = settings.get("low", 0.0), settings.get("high", 1.0)
        if "Normal" in node.op_type:
            half = settings.get("scale", 1.0) * NORMAL_WIDTH / 2
            low, high = settings.get("mean", 0.0) - half, settings.get("mean", 0.0) + half
        drawn = write("Add", write("Mul", drawn, write.constant(high - low)), write.constant(low))
    if "dtype" in settings:
        return write("Cast", drawn, to=settings["dtype"])
    return write("CastLike", drawn, like)


def is_random(node: NodeProto) -> bool:
    if node.op_type == "Dropout":
        return len(node.input) == 3
    return bool(node.op_type == "Bernoulli" or node.op_type.startswith("Random"))


def fix_draws(graph: GraphProto) -> None:
    """weft's side: replaces the graph's random nodes."""
    nodes = []
    for node in graph.node:
        for subgraph in subgraphs_of(node):
            fix_draws(subgraph)
        if is_random(node):
            write = NodeWriter(node.output[0])
            write.finish(write_fixed_draw(write, node), node.output[0])
            nodes += write.nodes
        else:
            nodes.append(node)
    set_nodes(graph, nodes)
