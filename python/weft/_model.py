"""A model that is trained and run from memory, a call at a time."""

from __future__ import annotations

import contextlib
import ctypes as c
import os
import sys
import tempfile
import weakref
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from weft import _batches, _loading, _tensors
from weft._batches import Batch
from weft._errors import Refused
from weft._export_files import MODEL_NAME, ExportFiles
from weft._job import Job, default_job
from weft._library import (
    DLTensor,
    FilePath,
    Handle,
    ModelOptions,
    Tensors,
    encode,
    encode_path,
    hint,
    lib,
)
from weft._optional import exporting
from weft._options import LOSSES, ModelFlags, model_options, real
from weft._tensors import Array

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack


class Model:
    """An ONNX file, its bytes or a PyTorch module, laid out for batches like `batch`.

    The flags are the command's, as keywords. Without `loss`, the model is for inference only.
    Opening it and all its methods are collective, and each rank passes its own rows. Results are
    NumPy arrays that belong to the caller.
    """

    job: Job

    def __init__(
        self,
        source: FilePath | bytes | torch.nn.Module,
        batch: Batch,
        *,
        job: Job | None = None,
        **flags: Unpack[ModelFlags],
    ) -> None:
        self.job = default_job() if job is None else job
        self._name_tensors = _batches.name_tensors
        self._options = self.job._agreed(lambda: model_options(flags))
        self._rate: float | None = None  # the latest of set_lr
        self._export: ExportFiles | None = None  # of a module, on rank 0
        torch = sys.modules.get("torch")
        if torch and isinstance(source, torch.nn.Module):
            self._example = batch  # a restore may open the model again
            self._handle = self._open_module(source, batch)
        else:
            self._handle = self._open(source, batch)

    def step(self, batch: Batch) -> float:
        """Takes one step of the optimizer. Returns the mean loss of all ranks' rows, before it."""
        loss = c.c_double()
        with self.job._turn():
            self._call(lib.weft_model_step, self._training_handle(), batch, loss)
        return loss.value

    def gradients(self, batch: Batch) -> tuple[float, dict[str, Array]]:
        """The loss and the gradients that the next step would find, before any clipping."""
        loss, gradients = c.c_double(), Tensors()
        with self.job._turn():
            self._call(lib.weft_model_gradients, self._training_handle(), batch, loss, gradients)
            return loss.value, _copy_all(gradients)

    def run(self, inputs: Batch) -> dict[str, Array]:
        """The outputs for this rank's rows, in evaluation mode. A label is passed over."""
        outputs = Tensors()
        with self.job._turn():
            self._call(lib.weft_model_run, self._open_handle(), inputs, outputs)
            return _copy_all(outputs)

    @property
    def steps(self) -> int:
        """The steps taken so far, with those of a restored checkpoint. Not collective."""
        with self.job._turn():
            return int(lib.weft_model_steps(self._open_handle()))

    @property
    def grad_norm(self) -> float:
        """The gradients' norm in the latest step, before `clip_norm`, or NaN. Not collective."""
        with self.job._turn():
            return float(lib.weft_model_gradient_norm(self._open_handle()))

    def set_lr(self, rate: float) -> None:
        """Sets the learning rate of the steps to come. A schedule scales it.

        A parameter to which `group` gives a rate keeps that rate.
        """
        with self.job._turn():
            handle = self._training_handle()
            rate = self.job._agreed(lambda: real(rate))
            self.job._check(lib.weft_model_set_learning_rate(handle, rate))
            self._rate = rate

    def read(self, name: str) -> Array:
        """One parameter or statistic, whole on every rank."""
        with self.job._turn():
            self.job._agreed(lambda: self._check_name(name))
            return self._read(name)

    def write(self, name: str, value: object) -> None:
        """Replaces one parameter. All ranks give the same value. The optimizer's state stays."""
        with self.job._turn():
            self.job._agreed(lambda: self._check_name(name))
            tensor, _owner = self.job._agreed(lambda: _tensors.describe(f'"{name}"', value))
            self.job._check(lib.weft_model_write(self._handle, encode(name), tensor))

    def state_dict(self) -> dict[str, Array]:
        """All parameters and statistics, whole on every rank."""
        with self.job._turn():
            return {name: self._read(name) for name in self._shapes()}

    def load_into(self, module: torch.nn.Module) -> list[str]:
        """Copies the parameters and buffers into the module that the model was exported from.

        Returns the names of the module's parameters that the model lacks.
        """
        with self.job._turn():
            shapes = self._shapes()
            targets, lacking = self.job._agreed(lambda: _loading.match(module, shapes))
            for name, target in targets.items():
                _loading.assign(target, self._read(name))
        return lacking

    def checkpoint(self, folder: FilePath) -> None:
        """Adds a checkpoint of the latest step to FOLDER/checkpoints."""
        with self.job._turn():
            handle, export = self._training_handle(), self._export
            self.job._on_rank_zero(lambda: export.keep_in_new(folder) if export else None)
            self.job._check(lib.weft_model_checkpoint(handle, encode_path(folder)))
            self.job._on_rank_zero(lambda: export.keep_in(folder) if export else None)

    def restore(self, folder: FilePath) -> int:
        """Takes up the folder's newest checkpoint. Returns its step, or 0 if there is none.

        If that run's module was built with other weights, the model takes all of that run's, also
        the frozen ones.
        """
        with self.job._turn():
            handle, export = self._training_handle(), self._export
            kept = self.job._on_rank_zero(lambda: export.find_other(folder) if export else None)
            if kept is None:
                return self._restore(handle, folder)
            return self._reopen_and_restore(kept, folder)

    def save(self, path: FilePath, *, ema: bool = False) -> None:
        """Saves the ONNX model with its present parameters, and makes its folder if need be.

        With `ema`, the weights are the moving average that the model was opened to keep.
        """
        with self.job._turn():
            handle, encoded = self._open_handle(), encode_path(path)
            if self.job.rank == 0:
                with contextlib.suppress(OSError):  # saving then fails on all ranks, and says why
                    Path(path).parent.mkdir(parents=True, exist_ok=True)
            save = lib.weft_model_save_average if ema else lib.weft_model_save
            self.job._check(save(handle, encoded))

    def close(self) -> None:
        """Frees the model. Closing it again does nothing."""
        _close(self.job, self._handle)
        self._export = self._example = None

    def __enter__(self) -> Model:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self.job._all_ranks_have(error):  # if not, it is closed with the job
            self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a weft.Model cannot be pickled or copied; use save() or checkpoint()")

    # ---- Opening ----

    def _open(self, source: object, batch: Batch) -> Handle:
        job, handle = self.job, Handle()
        options = job._agreed(lambda: _with_source(self._options, source))
        with job._turn():
            example, _owners = job._agreed(lambda: _tensors.lend(self._name_tensors(batch)))
            job._check(lib.weft_model_open(job._open_handle(), options, example, handle))
            job._models.append(handle)
        if job.size == 1:  # closing is collective, and ranks collect garbage at different times
            weakref.finalize(self, _close, job, handle, wait=False)
        return handle

    def _open_module(self, module: torch.nn.Module, batch: Batch) -> Handle:
        job, options = self.job, self._options
        labelled = not options.inference_only and LOSSES[options.loss] != "output:NAME"
        terms = [options.added_losses.items[i].decode() for i in range(options.added_losses.count)]
        labels = _batches.label_names(module, labelled, terms)
        example = job._agreed(lambda: _batches.without_labels(batch, labels))
        named = job._agreed(lambda: exporting().name_inputs(module, example, labelled))
        arguments = _batches.Arguments(
            named, isinstance(example, tuple), labels, runs_some=options.outputs.count > 0
        )
        exported = job.all_gather(arguments.plain_values())[0]
        job._agreed(lambda: arguments.check_same_as(exported))
        self._name_tensors = arguments.name_tensors
        with contextlib.ExitStack() as cleanup:

            def export() -> Path:
                folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="weft-"))
                path = Path(folder, MODEL_NAME)
                exporting().export_batch(module, example, path, labelled)
                self._export = ExportFiles(path)
                return path

            return self._open(job._on_rank_zero(export), batch)

    def _reopen_and_restore(self, kept: Path, folder: FilePath) -> int:
        """Moves to the export that the folder's run started from. A refusal changes nothing."""
        handle = self._open(kept, self._example)
        try:
            step = self._restore(handle, folder)
        except Refused:
            _close(self.job, handle)
            raise
        _close(self.job, self._handle)
        self._handle = handle
        if self._export:
            self._export = ExportFiles(kept)
        if self._rate is not None:
            self.set_lr(self._rate)
        return step

    # ---- Calling the library ----

    def _call(self, function: Any, handle: Handle, batch: Batch, *results: object) -> None:
        """Like `Job._agreed` and a call, but a batch that is fine costs no exchange of its own."""
        own = None
        try:
            tensors, _owners = _tensors.lend(self._name_tensors(batch))
        except Refused as refusal:
            own, tensors = refusal, Tensors(None, -1)  # which the library refuses on all ranks
        try:
            self.job._check(function(handle, tensors, *results))
        except Refused as refusal:
            shared = refusal
        else:
            return
        self.job._share_refusal(own)
        self.job._raise_together(shared)

    def _restore(self, handle: Handle, folder: FilePath) -> int:
        step = c.c_int64()
        self.job._check(lib.weft_model_restore(handle, encode_path(folder), step))
        return step.value

    def _open_handle(self) -> Handle:
        if not self._handle:
            raise Refused("the model is closed")
        return self._handle

    def _training_handle(self) -> Handle:
        if self._options.inference_only:
            self.job._raise_together(
                Refused("the model was opened without `loss`, so it is for inference only")
            )
        return self._open_handle()

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        listed = _tensors.by_name(lib.weft_model_parameters(self._open_handle()))
        return {name: _tensors.shape_of(tensor) for name, tensor in listed.items()}

    def _check_name(self, name: str) -> None:
        if name not in (names := self._shapes()):
            raise Refused(f'the model has no parameter "{name}"{hint(name, names)}')

    def _read(self, name: str) -> Array:
        value = DLTensor()
        self.job._check(lib.weft_model_read(self._handle, encode(name), value))
        return _tensors.copy_out(value)


def _with_source(flags: ModelOptions, source: object) -> ModelOptions:
    options = ModelOptions.from_buffer_copy(flags)  # whose texts stay those of `flags`
    if isinstance(source, bytes | bytearray | memoryview):
        content = bytes(source)
        options.bytes, options.byte_count = content, len(content)
    elif isinstance(source, str | os.PathLike):
        options.path = encode_path(source)
    else:
        raise Refused(
            f"the model is a {type(source).__name__}, but must be the path of an ONNX file, its "
            "bytes, or a torch.nn.Module"
        )
    return options


def _copy_all(tensors: Tensors) -> dict[str, Array]:
    return {name: _tensors.copy_out(tensor) for name, tensor in _tensors.by_name(tensors).items()}


def _close(job: Job, handle: Handle, wait: bool = True) -> None:
    """The garbage collector does not wait for another thread's call: the job closes the rest."""
    if job._process != os.getpid() or not job._lock.acquire(blocking=wait):
        return
    try:
        if handle and not job._has_lost_mpi():
            job._close_model(handle)
    finally:
        job._lock.release()
