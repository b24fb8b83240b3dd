"""weft.export: a PyTorch module as an ONNX file that trains as the module does.

The module is *rehearsed* on the example, *traced* in both modes, and the traces are joined into a
*record*. The *check* then compares weft on that record with the module, before anything is written.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
from torch import nn

from weft import Refused
from weft.exporting.attempts import refuse_shapes_from_values, trace_most_dynamic
from weft.exporting.borrowing import borrowed
from weft.exporting.checking import check
from weft.exporting.examples import (
    Inputs,
    batch_axes,
    describe_shape,
    name_inputs,
    resized,
    size_of,
    split_example,
)
from weft.exporting.forward import Forward
from weft.exporting.libraries import simplify
from weft.exporting.record import Record
from weft.exporting.rehearsal import Rehearsal, accepts, refuse_unused_label, rehearse
from weft.exporting.sizes import Sizes, all_axes
from weft.exporting.writing import write_model

__all__ = ["export", "export_batch", "name_inputs"]


def export(module: nn.Module, example: object, path: str | os.PathLike[str]) -> None:
    """Writes the module to `path` for training with weft. ONNX Runtime runs the file in eval mode.

    `example` is a typical batch: a tensor, a tuple of forward's arguments, or a mapping of them by
    name. Its tensors become the model's inputs, and its other values are fixed. Raises Refused, and
    writes nothing, unless weft gives the module's outputs and gradients. The module is unchanged.
    """
    if not isinstance(module, nn.Module):
        raise Refused(f"the module is a {type(module).__name__}, but must be a torch.nn.Module")
    export_batch(module, example, Path(path), labelled=False)


def export_batch(module: nn.Module, example: object, path: Path, labelled: bool) -> None:
    """`labelled` is as for name_inputs."""
    arguments = name_inputs(module, example, labelled)
    inputs, settings = split_example(arguments)
    if path.is_dir():
        raise Refused(f"{path} is a folder; name a file, such as {path / 'model.onnx'}")
    with plain_pytorch(), borrowed(module):
        simplify(module)
        forward = Forward(module, settings)
        if len(offered := name_inputs(module, example)) > len(arguments):
            refuse_unused_label(forward, inputs, split_example(offered)[0])
        record = checked_record(forward, with_several_samples(forward, inputs))
        forward.tell_of_idle_dropout()
        write_model(record.model(), record.stored, path)


@contextmanager
def plain_pytorch() -> Iterator[None]:
    """Sets the caller's modes aside, and leaves the caller's random numbers as they were.
    A distribution's test of its arguments would be a branch on values."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.compiler.set_stance("force_eager"),
        torch.random.fork_rng(devices=[]),
        mock.patch.object(torch.distributions.Distribution, "_validate_args", False),
    ):
        yield


def with_several_samples(forward: Forward, inputs: Inputs) -> Inputs:
    """A trace of one sample could not tell the batch from an axis that broadcasts."""
    batch = batch_axes(inputs)
    if not batch or size_of(inputs, batch[0]) > 1:
        return inputs
    several = resized(inputs, batch, 2)
    return several if accepts(forward, several) else inputs


def pair_outputs(
    training: dict[str, torch.Size], evaluation: dict[str, torch.Size]
) -> dict[str, str]:
    """The training output that stands for each output of evaluation. The first ones always pair,
    since the loss takes the first."""
    own, first = next(iter(training)), next(iter(evaluation))
    if training[own] != evaluation[first] or (own != first and first in training):
        raise Refused(
            f'the module\'s first output is "{own}" {describe_shape(training[own])} in training, '
            f'but "{first}" {describe_shape(evaluation[first])} in eval mode; return one in both'
        )
    alike = {name: name for name, shape in evaluation.items() if training.get(name) == shape}
    return {first: own} | alike


def rehearse_both(forward: Forward, inputs: Inputs) -> dict[bool, Rehearsal]:
    return {training: rehearse(forward, inputs, training) for training in (True, False)}


def training_only(rehearsals: dict[bool, Rehearsal]) -> list[str]:
    """The outputs that evaluation lacks and that could carry a loss, such as auxiliary logits."""
    training, evaluation = rehearsals[True], rehearsals[False]
    others = list(training.shapes)[1:]  # the first pairs with evaluation's, whatever its name
    return [name for name in others if name in training.floats and name not in evaluation.shapes]


def checked_record(forward: Forward, inputs: Inputs) -> Record:
    """A module also trains without the outputs that only training has, so one of those that does
    not export is no reason to refuse the rest."""
    try:
        record = make_record(forward, inputs)
        check(forward, record)
        return record
    except Refused as refusal:
        if not (left_out := training_only(rehearse_both(forward, inputs))):
            raise
        reason = str(refusal)
    record = make_record(forward, inputs, with_training_only=False)
    check(forward, record)
    logging.getLogger("weft").warning(
        "weft: the export leaves out %s, which only training has: %s", ", ".join(left_out), reason
    )
    return record


def make_record(forward: Forward, inputs: Inputs, with_training_only: bool = True) -> Record:
    rehearsals = rehearse_both(forward, inputs)
    pairs = pair_outputs(rehearsals[True].shapes, rehearsals[False].shapes)
    if with_training_only:
        pairs |= {name: name for name in training_only(rehearsals)}
    sizes = Sizes(inputs, (axis for axis in all_axes(inputs) if size_of(inputs, axis) > 1))
    traces = {}
    for training, rehearsal in rehearsals.items():
        traces[training] = trace_most_dynamic(forward, inputs, sizes.dynamic, training, rehearsal)
        sizes.dynamic &= traces[training].dynamic
        sizes.require(training, traces[training].requirements)
    record = Record(forward.module, sizes, traces, pairs)
    refuse_shapes_from_values(forward, [*record.training.node, *record.evaluation.node])
    return record
