"""The export's check of itself, on the example and at other sizes.

Only what has been checked stays dynamic. An axis whose other sizes fail is fixed, except for the
batch's: training needs a short last batch, so a wrong result there is a refusal.
"""

import logging
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sympy
from torch import Tensor

import weft
from weft import Refused
from weft.exporting.blame import first_wrong_layer, unfollowed_functions
from weft.exporting.borrowing import other_weights
from weft.exporting.comparison import BUFFER, GRADIENT, TRAINING, Comparison, random_like
from weft.exporting.examples import Axis, Inputs, batch_axes, describe_shapes, resized, size_of
from weft.exporting.forward import Forward
from weft.exporting.probe import Probe
from weft.exporting.record import Record
from weft.exporting.rehearsal import accepts
from weft.exporting.sizes import Requirement, all_axes, symbol_of


def awake(weight: Tensor, seed: int) -> Tensor:
    """The weight as if it had trained a while, so that whatever was copied from it shows. One that
    starts at 0, like a residual's scale or an adapter's matrix, would also hide all behind it."""
    if not weight.is_floating_point() or not weight.numel():
        return weight
    noise = random_like(weight, seed).to(weight.dtype)
    if weight.min() == weight.max():
        return weight + noise.abs() * min(0.1, 2 / math.sqrt(weight.numel()))
    return weight * (1 + 0.05 * noise)


def lively(inputs: Inputs) -> Inputs:
    """An example of zeros would hide faults too."""
    return {
        name: x + random_like(x, 0).abs().clamp(max=1).to(x.dtype)
        if x.is_floating_point() and x.dim() and not x.any()
        else x
        for name, x in inputs.items()
    }


def other_sizes(size: int, is_batch: bool) -> list[int]:
    sizes = [3, 4, 2, 2 * size] if is_batch else [size - 1, size + 1, 2 * size, size // 2]
    return [one for one in sizes if one > 1 and one != size]


class Check:
    def __init__(self, forward: Forward, probe: Probe) -> None:
        self.forward, self.probe = forward, probe
        self.sizes = probe.record.sizes
        self.example = lively(self.sizes.example)
        self.batch = batch_axes(self.example)

    def problem(self, inputs: Inputs, explains: bool = True) -> str | None:
        """What goes wrong on this batch."""
        comparison = Comparison(self.forward, self.probe, inputs)
        try:
            found = comparison.difference()
        except weft.Error as error:
            message = str(error).replace(f"{self.probe.path}: ", "")
            return f"the export does not run on {describe_shapes(inputs)}: {message}"
        if found is None:
            return None
        if found.kind == GRADIENT:
            subject = f'the gradient of "{found.name}"'
            if explains and (functions := unfollowed_functions(comparison)):
                subject += f", perhaps by the backward of {' or '.join(functions)},"
        elif found.kind == BUFFER:
            subject = f'the update of the buffer "{found.name}"'
        else:
            training = found.kind == TRAINING
            subject = f'the output "{found.name}" in {"training" if training else "eval"} mode'
            if explains and (layer := first_wrong_layer(comparison, training)):
                subject = f"{layer}, and so {subject},"
        more = (
            f', as do {len(found.others)} more up to "{found.others[-1]}"' if found.others else ""
        )
        return (
            f"{subject} differs between the module and its export ({found.detail}){more}, "
            f"on {describe_shapes(inputs)}"
        )

    def vary(self, inputs: Inputs, axes: list[Axis], within_limits: bool = True) -> Inputs | None:
        """The batch with another size of these axes, if the module takes any."""
        for size in other_sizes(size_of(inputs, axes[0]), is_batch=axes == self.batch):
            other = resized(inputs, axes, size)
            if (not within_limits or self.sizes.allow(other)) and accepts(self.forward, other):
                return other
        return None

    def other_batch(self) -> Inputs | None:
        is_dynamic = self.sizes.dynamic.issuperset(self.batch)
        other = self.vary(self.example, self.batch) if self.batch and is_dynamic else None
        if other is None and self.batch and (other := self.vary(self.example, self.batch, False)):
            raise Refused(
                "the module takes other batch sizes, but its export holds only for "
                f"{size_of(self.example, self.batch[0])}, {self.sizes.reason_against(other)}; "
                "axis 0 must count the samples, with no Python loop over it or int() of its size"
            )
        return other

    def equal_axes(self, dynamic: bool) -> list[list[Axis]]:
        """Beside the batch's. Those of one size, as of ids and their mask, are tried together."""
        groups: dict[int, list[Axis]] = {}
        for axis in all_axes(self.example):
            if (axis in self.sizes.dynamic) == dynamic and axis not in self.batch:
                groups.setdefault(size_of(self.example, axis), []).append(axis)
        return [axes for size, axes in groups.items() if size > 1]

    def other_lengths(self, inputs: Inputs) -> Inputs | None:
        other = None
        for axes in self.equal_axes(dynamic=True):
            other = self.vary(other or inputs, axes) or other
        return other

    def tell_of_fixed_lengths(self) -> None:
        for axes in self.equal_axes(dynamic=False):
            if other := self.vary(self.example, axes, within_limits=False):
                logging.getLogger("weft").warning(
                    "weft: the export fixes %s at %d, %s; pad or resize all batches to that",
                    " and ".join(str(symbol_of(axis)) for axis in axes),
                    size_of(self.example, axes[0]),
                    self.sizes.reason_against(other),
                )

    def keep_dynamic_only(self, checked: Inputs) -> None:
        self.sizes.dynamic = {
            axis
            for axis in self.sizes.dynamic
            if size_of(checked, axis) != size_of(self.example, axis)
        }

    def check_single_sample(self) -> None:
        """Code such as `x.squeeze()` takes another path for one sample."""
        single = resized(self.example, self.batch, 1)
        is_taken = self.sizes.allow(single) and accepts(self.forward, single)
        if is_taken and self.problem(single, explains=False):
            reason = "since the module computes otherwise on one sample"
            several = Requirement(sympy.Gt(symbol_of(self.batch[0]), 1), reason)
            for training in (True, False):
                self.sizes.require(training, [several])

    def run(self) -> None:
        if problem := self.problem(self.example):
            raise Refused(problem)
        other_batch = self.other_batch()
        batch = other_batch or self.example
        other_lengths = self.other_lengths(batch)
        if other_lengths and not self.problem(other_lengths, explains=False):
            self.keep_dynamic_only(other_lengths)
        elif other_batch and (problem := self.problem(other_batch)):
            raise Refused(f"{problem}, though not at the example's batch size")
        else:
            self.keep_dynamic_only(batch)
        if other_batch:
            self.check_single_sample()


@contextmanager
def without_notes() -> Iterator[None]:
    """The library's notes would be about the probe's loss."""
    logger = logging.getLogger("weft")
    disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = disabled


def check(forward: Forward, record: Record) -> None:
    """Refuses a record that differs from the module, and narrows its sizes to those that hold."""
    with (
        tempfile.TemporaryDirectory(prefix="weft-") as folder,
        weft.Job(alone=True) as job,
        other_weights(forward.module.parameters(), awake),
    ):
        checking = Check(forward, Probe(record, Path(folder), job))
        with without_notes():
            checking.run()
        checking.tell_of_fixed_lengths()
