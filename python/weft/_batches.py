"""The forms of a batch, and how they map to the inputs of a model's file."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from weft._errors import Refused
from weft._tensors import is_tensor

if TYPE_CHECKING:
    import torch

# Tensors by name, or the model's inputs in order and then the labels, or one tensor.
Batch = Mapping[str, Any] | Sequence[Any] | Any
Named = list[tuple[str, object]]

LABEL = "label"


def name_tensors(batch: Batch) -> Named:
    """For a file. An empty name tells the library to go by position."""
    if isinstance(batch, Mapping):
        if "" in batch:
            raise Refused("the batch has a tensor whose name is empty")
        return list(batch.items())
    if isinstance(batch, list | tuple):
        return [("", value) for value in batch]
    if is_tensor(batch):
        return [("", batch)]
    raise Refused(
        f"the batch is a {type(batch).__name__}, but must be a dict of tensors, a list or tuple of "
        "them, or one tensor"
    )


def label_names(module: torch.nn.Module, labelled: bool, added_losses: Sequence[str]) -> list[str]:
    """The tensors of a batch that are only for the losses, in order. `labelled` is whether the main
    loss has labels. An added term's may also be an argument of forward, and are then none of these.
    """
    names = [LABEL] if labelled else []
    arguments = inspect.signature(module.forward).parameters
    for term in added_losses:
        kind, *pairs = term.split(",")
        given = (pair.removeprefix("label=") for pair in pairs if pair.startswith("label="))
        name = next(given, LABEL)
        if not kind.startswith("output") and name not in names and name not in arguments:
            names.append(name)
    return names


def without_labels(example: Batch, labels: Sequence[str]) -> Batch:
    """What a module's forward is called with. A mapping keeps "label", which forward may take."""
    items = name_tensors(example)
    if isinstance(example, Mapping):
        if lacking := next((name for name in labels if name not in example), None):
            raise Refused(
                f'the batch has ({", ".join(map(str, example))}), but the loss needs "{lacking}"; '
                'for a module that computes its own loss from "labels", pass loss="output:loss"'
            )
        return {name: x for name, x in example.items() if name == LABEL or name not in labels}
    if labels and len(items) <= len(labels):
        raise Refused(
            f"the batch must hold the module's inputs in order, and then the {_describe(labels)}"
        )
    return tuple(value for _, value in items[: len(items) - len(labels)])


def _describe(labels: Sequence[str]) -> str:
    return "label" if list(labels) == [LABEL] else f"labels ({', '.join(labels)})"


class Arguments:
    """The arguments of an exported module. Those that are no tensors were fixed by the export."""

    def __init__(
        self,
        example: Mapping[str, object],
        by_position: bool,
        labels: Sequence[str] = (),
        runs_some: bool = False,
    ) -> None:
        """With `runs_some`, only some outputs are run, which may not need the last arguments."""
        self._names = list(example)
        self._labels = list(labels) or [LABEL]
        self._least = 1 if runs_some else len(example)
        self._has_order = by_position or len(example) == 1  # a dict's need not be forward's
        self._fixed = {name: value for name, value in example.items() if not is_tensor(value)}

    def plain_values(self) -> dict[str, object]:
        """The fixed arguments that ranks can compare. An object may equal only itself."""
        return {
            name: value
            for name, value in self._fixed.items()
            if isinstance(value, numbers.Number | str | None)
        }

    def check_same_as(self, exported: Mapping[str, object]) -> None:
        """Rank 0 exports, so its `plain_values` hold for all ranks."""
        if (own := self.plain_values()) != exported:
            raise Refused(
                f"the example's arguments that are no tensors are {own}, but {exported} on rank 0, "
                "whose export fixes them; give all ranks the same, or pass tensors"
            )

    def name_tensors(self, batch: Batch) -> Named:
        items = name_tensors(batch)
        if not isinstance(batch, Mapping):
            if not self._has_order:
                raise Refused(
                    f"the batch has no names, but the example had ({', '.join(self._names)}); "
                    "pass a dict"
                )
            if not self._least <= len(items) <= len(self._names) + len(self._labels):
                raise Refused(
                    f"the batch has {len(items)} items, but the module was exported with "
                    f"({', '.join(self._names)}), which the {_describe(self._labels)} may follow"
                )
            names = [*self._names, *self._labels]
            items = list(zip(names, (value for _, value in items), strict=False))
        for name, value in items:
            if name in self._fixed and (is_tensor(value) or value != self._fixed[name]):
                raise Refused(
                    f'"{name}" was fixed at {self._fixed[name]!r} by the export, but is now '
                    f"{value!r:.40}; to let it change, pass it as a tensor from the start"
                )
        return [(name, value) for name, value in items if name not in self._fixed]
