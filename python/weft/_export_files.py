"""The files of a module's export, which are kept beside its checkpoints.

A checkpoint holds only what training changes, and fits only the file that its run started from. A
module that is built again may have other random weights, so that file must outlive the process.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path

from weft._errors import Failed, Refused
from weft._library import FilePath

MODEL_NAME = "module.onnx"
CHUNK_BYTES = 1 << 24


class ExportFiles:
    """A model and its external data, held open so that their temporary folder can go at once."""

    def __init__(self, model: Path) -> None:
        paths = [*model.parent.glob(f"{MODEL_NAME}.*.data"), model]
        self._files = {path.name: path.open("rb") for path in paths}
        self._copies = {model.resolve()}

    def __del__(self) -> None:
        for file in self._files.values():
            file.close()

    def keep_in(self, folder: FilePath) -> None:
        """Copies the files once. Each is whole before it gets its name, and the model is last."""
        model = _kept_path(folder).resolve()
        if model in self._copies and model.exists():
            return
        partial = model.with_name(f"{MODEL_NAME}.partial")
        try:
            for name, file in self._files.items():
                with partial.open("wb") as copy:
                    file.seek(0)
                    shutil.copyfileobj(file, copy)
                    copy.flush()
                    os.fsync(copy.fileno())
                partial.replace(model.with_name(name))
        except OSError as error:
            raise Failed(f"cannot write {model}: {error.strerror}") from error
        self._copies.add(model)

    def keep_in_new(self, folder: FilePath) -> None:
        """Ahead of a folder's first checkpoint, which a kill would otherwise leave without it."""
        checkpoints = _kept_path(folder).parent
        if not checkpoints.exists():
            with contextlib.suppress(OSError):  # which the checkpoint then reports
                checkpoints.mkdir(parents=True)
                self.keep_in(folder)

    def is_copied_to(self, model: Path) -> bool:
        """By every byte, since a checkpoint's fingerprint only samples a large file."""
        for name, own in self._files.items():
            if not model.with_name(name).exists():
                return False
            own.seek(0)
            with model.with_name(name).open("rb") as other:
                while chunk := own.read(CHUNK_BYTES):
                    if chunk != other.read(CHUNK_BYTES):
                        return False
        return True

    def find_other(self, folder: FilePath) -> Path | None:
        """The folder's export, if it has another than this one. Only the weights may differ."""
        kept = _kept_path(folder)
        if not kept.exists() or self.is_copied_to(kept):
            return None
        own = self._files[MODEL_NAME]
        own.seek(0)
        if _without_weights(own.read()) != _without_weights(kept.read_bytes()):
            raise Refused(
                f"cannot restore from {folder}: the module, its example or PyTorch has changed "
                f'since that run; to go on as it was, open weft.Model("{kept}", ...) and restore '
                "that, or else choose another folder"
            )
        return kept


def _kept_path(folder: FilePath) -> Path:
    return Path(folder, "checkpoints", MODEL_NAME)


def _without_weights(content: bytes) -> bytes:
    """A model's file without the values of its parameters and buffers. Empty if it is damaged."""
    import onnx

    try:
        model = onnx.load_from_string(content)
    except Exception:  # onnx and protobuf share no narrower class
        return b""
    for tensor in model.graph.initializer:
        if any(entry.key == "weft.role" for entry in tensor.metadata_props):
            tensor.ClearField("raw_data")
    for graph in [model.graph, *(info.algorithm for info in model.training_info)]:
        for entry in (entry for node in graph.node for entry in node.metadata_props):
            if entry.key == "weft.requires":  # its text names a line, which any edit may move
                entry.value = ""
    return bytes(model.SerializeToString())
