"""Writing a model and its weights, so that the file at a path is always whole."""

import glob
import os
import tempfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from onnx import GraphProto, ModelProto, TensorProto

from weft.exporting.graphs import set_metadata
from weft.exporting.record import Stored, element_type

MOST_INLINE_BYTES = 3 << 29  # leaves room for the graphs under protobuf's limit of 2 GiB
LEAST_EXTERNAL_BYTES = 1024  # smaller tensors stay where shape inference can read them
ALIGNMENT = 64


def make_initializer(name: str, stored: Stored, data: Path | None) -> TensorProto:
    """A large tensor is appended to the file `data`, unless that is None."""
    x = stored.value()
    message = TensorProto(name=name, dims=x.shape, data_type=element_type(x))
    if stored.role:
        set_metadata(message, role=stored.role)
    if stored.aliases:
        set_metadata(message, aliases="\n".join(stored.aliases))
    if data is None or x.nbytes < LEAST_EXTERNAL_BYTES:
        message.raw_data = x.numpy().tobytes()
        return message
    with data.open("ab") as file:
        file.write(bytes(-file.tell() % ALIGNMENT))
        place = {"location": data.name, "offset": file.tell(), "length": x.nbytes}
        file.write(x.contiguous().numpy().data)
    message.data_location = TensorProto.EXTERNAL
    for key, value in place.items():
        message.external_data.add(key=key, value=str(value))
    return message


def checksum(graph: GraphProto) -> str:
    words = (word for node in graph.node for word in (node.op_type, *node.input, *node.output))
    return f"{zlib.crc32(b''.join(word.encode() + bytes(1) for word in words)):08x}"


def seal(model: ModelProto) -> bytes:
    """The file of a model that is complete."""
    set_metadata(model, **{"record": "1", "record.checksum": checksum(model.graph)})
    return bytes(model.SerializeToString())


def data_files(path: Path) -> dict[int, Path]:
    """The files PATH.NUMBER.data, as weft names them when it saves a model, by their numbers."""
    files = path.parent.glob(f"{glob.escape(path.name)}.*.data")
    numbers = {file.name[len(path.name) + 1 : -len(".data")]: file for file in files}
    return {int(number): file for number, file in numbers.items() if number.isdecimal()}


def own_data_files(path: Path, files: Iterable[Path]) -> list[Path]:
    """Those that the model at `path` names. Any other belongs to a model that was renamed."""
    return [file for file in files if path.is_file() and file.name.encode() in path.read_bytes()]


def write_model(model: ModelProto, stored: Mapping[str, Stored], path: Path) -> None:
    """An older model at `path` keeps its data file until the new one has taken its place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    old = data_files(path)
    replaced = own_data_files(path, old.values())
    is_large = sum(one.value().nbytes for one in stored.values()) > MOST_INLINE_BYTES
    with tempfile.TemporaryDirectory(prefix=".weft-", dir=path.parent) as folder:
        data = Path(folder, f"{path.name}.{max(old, default=0) + 1}.data") if is_large else None
        for name, one in stored.items():
            model.graph.initializer.append(make_initializer(name, one, data))
        staged = Path(folder, path.name)
        staged.write_bytes(seal(model))
        for file in filter(None, (data, staged)):
            with file.open("rb") as written:
                os.fsync(written.fileno())
            file.replace(path.parent / file.name)
    for file in replaced:
        file.unlink(missing_ok=True)
