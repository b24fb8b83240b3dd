"""Editing a traced program before it is converted: where gradients stop, and which calls change.

A node's operator is replaced by a Python function, which the exporter then traces in turn.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from weft.exporting.forward import Unsupported
from weft.exporting.missing_operators import MISSING_OPERATORS
from weft.exporting.randomness import DRAWS
from weft.exporting.training_forms import (
    CUMULATIVE,
    TRAINING_FORMS,
    stop_gradient,
    tracking_batch_norm,
)

aten = torch.ops.aten

REWRITES = {**TRAINING_FORMS, **MISSING_OPERATORS, **DRAWS}
REWRITES[aten.view.default] = torch.reshape  # since a rewritten operator's result has other strides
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

    def rewritten(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords, **options)

    node.target = rewritten


def is_float_tensor(node: fx.Node) -> bool:
    return isinstance(value := node.meta.get("val"), Tensor) and value.is_floating_point()


def stop_gradients_into(node: fx.Node, buffers: Mapping[str, str]) -> None:
    for operand in node.all_input_nodes:
        if is_float_tensor(operand) and base_of(operand).name not in buffers:
            with node.graph.inserting_before(node):
                stop = node.graph.call_function(stop_gradient, (operand,))
            stop.meta.update(node.meta, val=operand.meta["val"])
            node.replace_input_with(operand, stop)


def stop_gradient_after(node: fx.Node) -> None:
    if is_float_tensor(node):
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


def changed_by(node: fx.Node) -> str:
    """The name of the node whose memory an operator overwrites, if it does."""
    in_place = isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
    return base_of(node).name if in_place else ""


def is_no_grad_block(node: fx.Node) -> bool:
    return node.target is torch.ops.higher_order.wrap_with_set_grad_enabled and not node.args[0]


def refuse_changes(graph: fx.Graph, parameters: Mapping[str, str]) -> None:
    for node in graph.nodes:
        if name := parameters.get(changed_by(node)):
            raise Unsupported(
                f'it changes the parameter "{name}", as only the optimizer may (an Embedding\'s '
                "max_norm does so too); compute a new tensor from it, or make it a buffer"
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
        if is_no_grad_block(node) or changed_by(node) in held.buffers:
            stop_gradients_into(node, held.buffers)
    for node in list(graph.nodes):
        if node.op == "call_function" and node.target in REWRITES:
            call_instead(node, REWRITES[node.target])
    for node in stops:
        stop_gradient_after(node)
    module.recompile()
