"""Listing the pictures in folders by class."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from weft._errors import Refused
from weft.preparing import record
from weft.preparing.messages import listing, note

ENDINGS = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".avif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2"),
)
_UNREADABLE = (".heic", ".heif", ".jxl", ".dcm", ".svg")
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval"}


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """Sorted, without hidden files, and without prepared folders."""
    with os.scandir(folder) as entries:
        shown = [e for e in entries if not e.name.startswith(".") and e.name != "__MACOSX"]
    prepared = {
        e.name
        for e in shown
        if e.is_dir() and any(Path(e, name).exists() for name in (record.NAME, ".weft-partial"))
    }
    return sorted((e for e in shown if e.name not in prepared), key=lambda e: e.name)


def _pictures(entries: Sequence[os.DirEntry[str]], skipped: Counter[str]) -> Iterator[str]:
    for entry in entries:
        ending = os.path.splitext(entry.name)[1].lower()  # noqa: PTH122
        if entry.is_dir():
            yield from _pictures(_entries(entry.path), skipped)
        elif ending in ENDINGS:
            yield entry.path
        elif ending in _UNREADABLE:
            raise Refused(f"{entry.path}: Pillow cannot read such pictures; convert it to PNG")
        else:
            skipped[ending or entry.name] += 1


def _splits_among(folders: Sequence[os.DirEntry[str]]) -> list[str]:
    """Such as train and val, or seg_train and seg_test, but not "bullet train" and "test tube"."""
    if all(folder.name.lower() in _SPLITS for folder in folders):
        return [folder.name for folder in folders]
    found = [
        folder.name
        for folder in folders
        if _SPLITS.intersection(re.findall("[a-z]+", folder.name.lower()))
        and any(entry.is_dir() for entry in _entries(folder.path))
    ]
    return found if len(found) > 1 else []


def _classes_in(folder: Path, skipped: Counter[str]) -> dict[str, list[str]]:
    entries = _entries(str(folder))
    folders = [entry for entry in entries if entry.is_dir()]
    loose = list(_pictures([entry for entry in entries if not entry.is_dir()], skipped))
    if loose and folders:
        raise Refused(
            f"{loose[0]} has no class, as it lies beside the classes' folders, such as "
            f"{folders[0].name}; move it into one of them, or away"
        )
    if splits := _splits_among(folders):
        raise Refused(
            f"{folder} holds the splits {listing(splits)}, and not classes; prepare the one for "
            "training, and then the others with --like. If they are classes, rename them"
        )
    found = {entry.name: list(_pictures([entry], skipped)) for entry in folders} or {"": loose}
    if not any(found.values()):
        raise Refused(
            f"{folder} holds no pictures; for tables or texts, name the files, as in "
            f"'{folder}/*.parquet'"
        )
    return found


def list_pictures(folders: Sequence[Path]) -> dict[str, list[str]]:
    """The paths of each class's pictures. Those that lie directly in a source have the class ""."""
    found: dict[str, list[str]] = {}
    skipped: Counter[str] = Counter()
    for folder in folders:
        for name, paths in _classes_in(folder, skipped).items():
            found.setdefault(name, []).extend(paths)
    if "" in found and len(found) > 1:
        raise Refused(
            f"{found[''][0]} has no class, but other sources have a folder for each; prepare it "
            "by itself"
        )
    if skipped:
        note(f"passed over {skipped.total():,} other files: {listing(sorted(skipped))}")
    return found
