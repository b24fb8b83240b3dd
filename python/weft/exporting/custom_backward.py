"""Following the `backward` of a torch.autograd.Function, of which a trace shows only `forward`.

A backward that multiplies the gradient by a slope, element by element, is written into the graph.
That covers gradient reversal, straight-through estimators and hand-written activations. Any other
must be linear, and the check then shows whether it is the true derivative of `forward`.
"""

from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction, Function

from weft import Refused

LARGE = 2.0**20  # a factor that makes clipping show, and that rounds nothing


def gradients_from(backward: Callable[..., Any], *given: Any) -> list[Any]:
    with torch.no_grad():
        result = backward(*given)
    return list(result) if isinstance(result, tuple) else [result]


def agree(found: list[Any], expected: list[Any], factor: float | Tensor) -> bool:
    return all(
        torch.allclose(x, y * factor, rtol=1e-3, atol=1e-5 * float(x.abs().max()), equal_nan=True)
        for x, y in zip(found, expected, strict=True)
        if x is not None and x.numel()
    )


def is_elementwise(node: Any) -> bool:
    """Tries the backward on the values that it has saved. Refuses one that is not linear."""
    given = [torch.randn(one.shape).to(one.dtype) for one in node._input_metadata]

    def backward(factor: float) -> list[Any]:
        return gradients_from(node.apply, *(g * factor for g in given))

    found = backward(1)
    if not all(agree(backward(factor), found, factor) for factor in (-LARGE, 1 / LARGE)):
        raise Refused(
            f"the backward of {node._forward_cls.__name__} is not linear in the gradient, as if it "
            "clipped or added something, so weft cannot follow it; to clip, pass clip_norm"
        )
    if len(given) > 1 or any(x is not None and x.shape != given[0].shape for x in found):
        return False
    return agree(found, gradients_from(node.apply, torch.ones_like(given[0])), given[0])


def find_custom_functions(outputs: Iterable[Tensor]) -> dict[type, bool]:
    """The Functions that the outputs' gradients pass, and whether each is elementwise."""
    found: dict[type, bool] = {}
    pending, seen = [x.grad_fn for x in outputs], set()
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        pending += [source for source, _ in node.next_functions]
        if isinstance(node, BackwardCFunction):
            kind = node._forward_cls
            if kind.__name__ == "CheckpointFunction":
                raise Refused("weft cannot trace checkpoint(use_reentrant=True); pass False")
            found[kind] = is_elementwise(node) and found.get(kind, True)
    return found


def forward_with_slopes(kind: Any) -> Callable[..., Tensor]:
    """A `forward` for the trace, with the same value, whose derivative is what `backward` says."""
    forward = kind.forward
    takes_context = kind.setup_context is Function.setup_context

    def traced(*arguments: Any) -> Tensor:
        inputs = arguments[1:] if takes_context else arguments
        context: SimpleNamespace = SimpleNamespace(
            needs_input_grad=[isinstance(x, Tensor) and x.is_floating_point() for x in inputs],
            save_for_backward=lambda *saved: setattr(context, "saved_tensors", saved),
            set_materialize_grads=lambda _: None,
        )
        y = forward(context, *inputs) if takes_context else forward(*inputs)
        if not takes_context:
            kind.setup_context(context, inputs, y)
        slopes = kind.backward(context, torch.ones_like(y))
        result = y.detach()
        for x, slope in zip(
            inputs, slopes if isinstance(slopes, tuple) else [slopes], strict=False
        ):
            if slope is not None:
                result = result + (x - x.detach()) * slope.detach()
        return result

    return traced
