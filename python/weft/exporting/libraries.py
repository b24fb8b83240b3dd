"""Settings of transformers and timm models that stand in the way of an export."""

import copy
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn


def simplify(module: nn.Module) -> None:
    """Switches off what only saves time or memory. The module must be borrowed."""
    transformers = sys.modules.get("transformers")
    copies: dict[int, Any] = {}
    for layer in module.modules():
        for switch in ("gradient_checkpointing", "grad_checkpointing"):
            if vars(layer).get(switch) is True:
                setattr(layer, switch, False)
        config = vars(layer).get("config")
        if transformers and isinstance(config, transformers.PretrainedConfig):
            layer.config = copy.deepcopy(config, copies)
            if getattr(config, "use_cache", False):
                layer.config.use_cache = False


def all_experts(experts: Any, tokens: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    """A mixture of experts with static shapes: every expert takes every token, and its result has
    the weight 0 where the router did not choose it.

    `tokens` is [tokens, width], and the router's `chosen` and `weights` are [tokens, top k].
    """

    def project(x: Tensor, name: str) -> Tensor:
        matrices = getattr(experts, name)
        y = x @ (matrices if experts.is_transposed else matrices.transpose(1, 2))
        return y + getattr(experts, f"{name}_bias").unsqueeze(1) if experts.has_bias else y

    hidden = project(tokens, "gate_up_proj" if experts.has_gate else "up_proj")
    hidden = experts._apply_gate(hidden) if experts.has_gate else experts.act_fn(hidden)
    results = project(hidden, "down_proj")  # [experts, tokens, width]
    is_chosen = chosen == torch.arange(results.shape[0]).reshape(-1, 1, 1)
    return (results * (weights * is_chosen).sum(-1, keepdim=True)).sum(0)


@contextmanager
def static_routing() -> Iterator[None]:
    """transformers looks up an expert layer's implementation at each call."""
    moe = sys.modules.get("transformers.integrations.moe")
    with ExitStack() as undo:
        if moe:
            table = moe.ALL_EXPERTS_FUNCTIONS
            undo.enter_context(mock.patch.object(table, "get_interface", return_value=all_experts))
        yield
