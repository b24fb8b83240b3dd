"""prepared.json, which says what a prepared folder holds. docs/prepare.md has its format."""

from __future__ import annotations

import json
import re
import shlex
from pathlib import Path
from typing import Any

from weft._errors import Refused
from weft.preparing.messages import listing

Record = dict[str, Any]

VERSION = 1
NAME = "prepared.json"
TOKENIZER = "tokenizer.json"
FILES = "files.json"
VALIDATION = "validation"


def is_array_name(name: str) -> bool:
    """Whether NAME.npy is a plain file of the folder, and no other array's offsets."""
    return bool(re.fullmatch(r"[^./\0][^/\0]{0,199}", name)) and not name.endswith(".offsets")


def read(folder: Path) -> Record:
    try:
        record: Record = json.loads((folder / NAME).read_bytes())
        if record["version"] != VERSION:
            raise Refused(
                f"{folder / NAME} has version {record['version']}, but this weft reads "
                f"{VERSION}; upgrade weft"
            )
        if not all(
            is_array_name(name) and entry["shape"] for name, entry in record["arrays"].items()
        ):
            raise ValueError("an array has a bad name or no shape")
        if not isinstance(record["source"], str) or not isinstance(record["options"], dict):
            raise ValueError("its source or its options are of another type")
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise Refused(
            f"{folder} is no folder that `weft prepare` has finished: cannot read {NAME}: {cause}"
        ) from None
    return record


def files_of(record: Record) -> list[str]:
    """The names of the files that belong to the folder, but for those of its validation share."""
    names = [NAME, *([TOKENIZER] if record.get("tokenizer") else [])]
    names += [FILES] if record["source"] == "pictures" else []
    for name, entry in record["arrays"].items():
        names += [f"{name}.npy", *([f"{name}.offsets.npy"] if entry.get("ragged") else [])]
    return names


def _describe(name: str, entry: Record) -> str:
    line = f"  {name}: {entry['dtype']} {entry['shape']}{', ragged' if entry.get('ragged') else ''}"
    if "columns" in entry:
        line += f", from {listing(entry['columns'])}"
    if "classes" in entry:
        line += f"; {len(entry['classes'])} classes: {listing(entry['classes'])}"
    return line


def _flags_for_training(record: Record, out: str) -> list[str]:
    flags = ["--data", out]
    if record.get("held_out"):
        flags += ["--val-data", str(Path(out, VALIDATION))]
    for name, entry in record["arrays"].items():
        if "mean" in entry:
            mean, std = (":".join(f"{x:.6g}" for x in entry[key]) for key in ("mean", "std"))
            is_last = record["options"].get("channels_last") and len(entry["mean"]) > 1
            flags += ["--normalize", f"{name}={mean},{std}{',channels-last' if is_last else ''}"]
    if record["source"] == "text" or record["options"].get("end_token"):
        return [*flags, "--window", "256", "--loss", "cross-entropy"]
    label = record["arrays"].get("label", {})
    is_classes = "classes" in label and len(label["shape"]) == 1
    is_real = label.get("dtype", "").startswith("float")
    return [*flags, "--loss", "cross-entropy" if is_classes else "mse" if is_real else "LOSS"]


def summarize(record: Record, out: str) -> str:
    lines = [f"wrote {out}", *(_describe(*array) for array in record["arrays"].items())]
    if record.get("held_out"):
        lines.append(f"  and {record['held_out']:,} more in {Path(out, VALIDATION)}")
    if "like" in record:
        words = ["--data", record["like"], "--val-data", out]
        return "\n".join([*lines, f"to validate on it, give weft train: {shlex.join(words)}"])
    label = record["arrays"].get("label", {})
    if label.get("dtype") == "int64" and "classes" not in label and len(label["shape"]) == 1:
        lines.append(
            "label keeps its numbers. Cross-entropy needs classes counted from 0: for labels such\n"
            f"as 1 to 3, or -1 and 1, add --classes {shlex.quote(label['columns'][0])}"
        )
    words = ["weft", "train", "model.onnx", *_flags_for_training(record, out), "--out", "runs/a"]
    return "\n".join([*lines, "to train on it:", f"  {shlex.join(words)}"])
