"""Finding the cause of a difference: the first wrong layer, or a custom backward."""

from collections import defaultdict
from functools import partial

import torch
from onnx import GraphProto
from torch import Tensor, nn

import weft
from weft.exporting.borrowing import describe_layer, keeping_state
from weft.exporting.comparison import TOLERANCE, Comparison, distance, scale_of
from weft.exporting.custom_backward import find_custom_functions
from weft.exporting.graphs import names_read
from weft.exporting.probe import as_tensors, clipped, factor_name


def layer_results(comparison: Comparison, training: bool) -> dict[str, Tensor]:
    """Of the layers that are called once and return a tensor, in the order in which they end."""
    calls: dict[str, list[object]] = defaultdict(list)

    def note(name: str, _layer: nn.Module, _inputs: object, result: object) -> None:
        calls[name].append(result.detach().clone() if isinstance(result, Tensor) else None)

    forward = comparison.forward
    hooks = [x.register_forward_hook(partial(note, name)) for name, x in forward.layers.items()]
    try:
        with keeping_state(forward.module):
            forward.run(comparison.inputs, training)
    finally:
        for hook in hooks:
            hook.remove()
    return {name: y for name, (y, *later) in calls.items() if not later and isinstance(y, Tensor)}


def leaving_value(graph: GraphProto, layer: str, floats: set[str]) -> str | None:
    """The last of `floats` that a layer gives, if the rest of the graph reads it."""
    prefixes = (f"{layer}/", f"{layer}.")
    inside = [
        node.output[0] in floats and node.name.removeprefix("training/").startswith(prefixes)
        for node in graph.node
    ]
    if not any(inside):
        return None
    last = len(inside) - 1 - inside[::-1].index(True)
    value = str(graph.node[last].output[0])
    return value if value in names_read(graph.node[last + 1 :]) else None


def first_wrong_layer(comparison: Comparison, training: bool) -> str | None:
    record, inputs = comparison.record, comparison.inputs
    expected = layer_results(comparison, training)
    graph = record.training if training else record.evaluation
    values = {
        name: value for name in expected if (value := leaving_value(graph, name, record.floats))
    }
    if not values:
        return None
    try:
        if training:
            factors = {value: torch.zeros(expected[name].shape) for name, value in values.items()}
            with comparison.probe.open(inputs, factors) as model:
                gradients = as_tensors(model.gradients(inputs)[1])
            found = {value: gradients[factor_name(value)] for value in factors}
        else:
            factors = {f"training/output/{name}": p for name, p in comparison.factors.items()}
            with comparison.probe.open(inputs, factors, tuple(set(values.values()))) as model:
                found = as_tensors(model.run(inputs))
    except weft.Error:
        return None
    for name, value in values.items():
        x, y = clipped(found[value]), clipped(expected[name])
        if x.shape == y.shape and not distance(x, y) <= TOLERANCE * scale_of(y):
            return describe_layer(name, comparison.forward.layers[name])
    return None


def unfollowed_functions(comparison: Comparison) -> list[str]:
    """The autograd Functions whose backward is taken for the derivative of their forward."""
    with keeping_state(comparison.forward.module):
        outputs = comparison.forward.run(comparison.inputs, training=True)
        functions = find_custom_functions(outputs.values())
    return [kind.__name__ for kind, is_elementwise in functions.items() if not is_elementwise]
