"""Usage: pictures.py SOURCE OUT. Unpacks Fashion-MNIST into OUT/{train,test}/CLASS/NUMBER.png.

SOURCE holds the data set's four gzipped IDX files. Needs NumPy and Pillow.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot"


def unpack(source: Path, prefix: str, out: Path) -> None:
    pixels = gzip.decompress((source / f"{prefix}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((source / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())[8:]
    folders = [out / name for name in CLASSES.split()]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(np.frombuffer(pixels, np.uint8).reshape(-1, 28, 28)):
        Image.fromarray(picture).save(folders[labels[number]] / f"{number:05}.png")


if __name__ == "__main__":
    source, out = map(Path, sys.argv[1:])
    unpack(source, "train", out / "train")
    unpack(source, "t10k", out / "test")
