"""Folders of pictures, as an array of bytes and an array of class numbers."""

from __future__ import annotations

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from weft._errors import Refused
from weft.preparing import record
from weft.preparing.arrays import Array, Split
from weft.preparing.classes import Classes
from weft.preparing.messages import Progress, hint, listing, quote
from weft.preparing.options import Options
from weft.preparing.output import Output
from weft.preparing.picture_folders import list_pictures

_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L")
_BATCH_BYTES = 1 << 22
_THREADED_BYTES = 1 << 14  # a smaller file's time goes to Python, which threads cannot share


class _FoundColourError(Exception):
    """A picture has colour, after grey ones."""


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip all 16-bit values above 255."""
    if image.mode == "F" or (image.mode == "I" and image.format not in ("PNG", "PPM")):
        raise ValueError("it has 32-bit values, whose range is unknown; save them as an .npy file")
    if not image.mode.startswith("I"):
        return image
    return Image.fromarray(((np.asarray(image, np.uint32) + 128) // 257).astype(np.uint8))


def _load(path: str, size: tuple[int, int] | None, channels: int | None) -> Array:
    """[H, W, C]. Without `channels`, a grey file has one and any other has three."""
    try:
        with Image.open(path) as file:
            file.load()
            ImageOps.exif_transpose(file, in_place=True)
            image = _to_eight_bits(file)
            is_grey = channels == 1 if channels else file.mode in _GREY_MODES
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            if image.mode != (mode := "L" if is_grey else "RGB"):
                image = image.convert(mode)
            if size:
                image = ImageOps.fit(image, (size[1], size[0]), Image.Resampling.BILINEAR)
            pixels = np.frombuffer(image.tobytes(), np.uint8)
            return pixels.reshape(image.height, image.width, -1)
    except Exception as error:  # Pillow's decoders share no narrower class
        raise Refused(f"cannot read the picture {path}: {error}; mend or remove it") from None


def _batches(
    paths: list[str], shape: tuple[int, ...], options: Options, has_first: bool
) -> Iterator[Array]:
    """Each is [N, H, W, C]. `shape` is that of the first picture, or else that of --like."""

    def load(path: str) -> Array:
        pixels = _load(path, options.size, options.channels)
        if pixels.shape[:2] != shape[:2]:
            raise Refused(
                f"{path} is {pixels.shape[0]}x{pixels.shape[1]} (height x width), but "
                f"{paths[0] if has_first else f'each picture of {options.like}'} is "
                f"{shape[0]}x{shape[1]}; {'give' if has_first else 'prepare that with'} --size "
                "to resize and crop all pictures to one size"
            )
        if pixels.shape[2] > shape[2]:
            raise _FoundColourError
        return pixels if pixels.shape == shape else pixels.repeat(3, axis=2)

    step = min(max(_BATCH_BYTES // int(np.prod(shape)), 8), 512)
    with ThreadPoolExecutor(8) as threads:
        for start in range(0, len(paths), step):
            batch = paths[start : start + step]
            is_large = Path(batch[0]).exists() and Path(batch[0]).stat().st_size > _THREADED_BYTES
            yield np.stack(list(threads.map(load, batch) if is_large else map(load, batch)))


def _statistics(histograms: Array) -> dict[str, list[float]]:
    """Each channel's mean and deviation, from its counts of the 256 values."""
    shares, values = histograms / histograms.sum(axis=1, keepdims=True), np.arange(256)
    mean = shares @ values
    deviation = np.sqrt((shares * (values - mean[:, None]) ** 2).sum(axis=1))
    return {"mean": mean.tolist(), "std": np.where(deviation > 0, deviation, 1).tolist()}


def _write_pixels(
    name: str,
    paths: list[str],
    held: Array,
    shape: tuple[int, ...],
    options: Options,
    output: Output,
) -> None:
    order = (0, 1, 2) if options.channels_last else (2, 0, 1)
    output.add(name, "uint8", tuple(shape[axis] for axis in order))
    histograms, done = np.zeros((shape[2], 256), np.int64), 0
    with Progress("writing", "pictures", len(paths)) as progress:
        for batch in _batches(paths, shape, options, has_first=not options.like):
            own = held[done : done + len(batch)]
            output.append(name, batch.transpose(0, *(axis + 1 for axis in order)), own)
            for channel, histogram in enumerate(histograms):
                histogram += np.bincount(batch[~own, :, :, channel].ravel(), minlength=256)
            done += len(batch)
            progress.add(len(batch))
    output.entries[name] |= _statistics(histograms)
    output.settings["channels"] = shape[2]


def _array_names(options: Options, like: record.Record | None) -> tuple[str, str | None]:
    """That of the pictures, and that of their classes if those are wanted."""
    given = options.arrays() or {"x": "image", "label": "class"}
    if like:
        given = {n: "class" if "classes" in e else "image" for n, e in like["arrays"].items()}
    if sorted(given.values()) not in (["image"], ["class", "image"]):
        raise Refused(
            f"--array: found {listing(options.array)}, but pictures take NAME=image, and may "
            "take NAME=class"
        )
    names = {content: name for name, content in given.items()}
    return names["image"], names.get("class")


def _number_folders(
    found: dict[str, list[str]], known: list[str] | None, options: Options
) -> Classes:
    if known is not None:
        classes = Classes(known, options.exact_classes)
        for name, paths in found.items():
            if paths and classes.number_of(name) is None:
                raise Refused(
                    f"{paths[0]}: {options.like} has no class {quote(name)}{hint(name, known)}; "
                    "rename the folder, or move it away"
                )
        return classes
    for name, paths in found.items():
        if not paths:
            raise Refused(f"the folder of class {quote(name)} has no pictures; fill or remove it")
        if len(found) == 1 and len({Path(path).parent for path in paths}) > 1:
            raise Refused(
                f"{quote(name)} would be the only class, but has folders of its own; give it as "
                "the source, or give --array x=image for pictures without classes"
            )
    return Classes.of(found, options.exact_classes, "the folders")


def write_pictures(
    folders: list[Path], options: Options, like: record.Record | None, output: Output
) -> None:
    image, label = _array_names(options, like)
    found, classes = list_pictures(folders), None
    if "" in found and label and options.array:
        raise Refused(f"--array {label}=class needs a folder for each class, in {folders[0]}")
    if label and "" not in found:
        classes = _number_folders(
            found, like["arrays"][label]["classes"] if like else None, options
        )
    numbers = {name: (classes and classes.number_of(name)) or 0 for name in found}
    names = sorted(found, key=lambda name: (numbers[name], name.casefold()))
    paths = [path for name in names for path in found[name]]
    held = Split(len(paths), options.val_share, options.seed).take(len(paths))
    output.held_out = int(held.sum())

    if like:
        _, first, *rest = like["arrays"][image]["shape"]
        shape = (first, *rest) if options.channels_last else (*rest, first)
    else:
        shape = _load(paths[0], options.size, options.channels).shape
    try:
        _write_pixels(image, paths, held, shape, options, output)
    except _FoundColourError:  # rare, and cheaper than opening every file twice
        _write_pixels(image, paths, held, (*shape[:2], 3), options, output)

    if label and classes:
        output.add(label, "int64", (), classes=classes.names)
        counts = [len(found[name]) for name in names]
        output.append(label, np.repeat([numbers[name] for name in names], counts), held)
    for folder, chosen in zip(output.folders, (~held, held), strict=False):
        own = [path for path, is_chosen in zip(paths, chosen, strict=True) if is_chosen]
        (folder / record.FILES).write_text(json.dumps(own, indent=0))
