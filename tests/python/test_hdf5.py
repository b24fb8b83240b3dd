"""HDF5 files as h5py writes them. They are read in this process, beside h5py's own libhdf5."""

import json
import os
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import networks
import weft
from command import save_inputs

pytestmark = pytest.mark.skipif(
    not Path(os.environ["WEFT_HOME"], "lib/weft/libweft-hdf5.so").exists()
    and not os.environ.get("WEFT_REQUIRE_LIBRARIES"),
    reason="weft was built without libhdf5",
)

VALUES = np.random.default_rng(0).integers(0, 100, (40, 9, 11))


def read(*sources, **flags):
    """The array that the input x gets."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.DOUBLE, None) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "g", [x], [y])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "same.onnx")
    return np.load(weft.run("same.onnx", data=sources, out="y.npz", device="cpu", **flags))["y"]


def assert_reads(expected, *sources, **flags):
    found = read(*sources, **flags)
    assert found.shape == np.shape(expected)
    np.testing.assert_array_equal(found, expected)


def assert_refused(words, *sources):
    with pytest.raises(weft.Refused, match=words):
        read(*sources)


@pytest.mark.parametrize("file", [{}, {"userblock_size": 1024, "libver": ("v110", "v110")}])
def test_types_and_storage(file):
    packed = {"chunks": (7, 4, 4), "compression": "gzip", "shuffle": True, "fletcher32": True}
    arrays = [VALUES.astype(dtype) for dtype in ("<f4", ">f8", "<f2", ">f2", ">i2", "u1", "g")]
    arrays += [VALUES > 50, (VALUES % 2).astype(h5py.enum_dtype({"a": 0, "b": 1}, ">i4"))]
    with h5py.File("a.h5", "w", **file) as f:
        for i, array in enumerate(arrays):
            f[f"whole/{i}"] = array
            f.create_dataset(f"packed/{i}", data=array, **packed)
        f.create_dataset("more/chunks", data=VALUES, chunks=(3, 2, 11), maxshape=(None, 9, 11))
        f.create_dataset("more/scaled", data=VALUES, scaleoffset=0)
        f.create_dataset("more/unwritten", VALUES.shape, "f4", fillvalue=7)
        f.create_dataset("more/with_holes", VALUES.shape, "f4", chunks=True, fillvalue=7)[:3] = 1
        f.create_dataset("more/without_rows", (0, 9, 11), "f4")
        f["scalar"] = 2.5
        f["scalar"].attrs["scale_factor"] = 0.5  # which means nothing outside netCDF
        more = np.concatenate(list(f["more"].values()))
    assert_reads(np.concatenate(arrays), "x=a.h5:/whole/*")
    assert_reads(np.concatenate(arrays), "x=a.h5:/packed/*")
    assert_reads(more, "x=a.h5:/more/*")
    assert_reads(2.5, "x=a.h5:scalar")


def test_names_and_links():
    with h5py.File("a.h5", "w") as f:
        for run in 10, 2:
            f[f"run{run}/fields/x"] = [run]
        f["run2/fields/u"] = [5]
        f["run[2]/x"], f["u[m]"], f["um"] = [6], [7], [8]
        f["run2/circle"] = f["/"]
        f["loop"], f["dangling"] = h5py.SoftLink("/loop"), h5py.SoftLink("/nothing")
        f["alias"] = h5py.SoftLink("/run10/fields/x")
        f["outside"] = h5py.ExternalLink("b.h5", "/v")
        f["notes"] = "text that nothing reads"
        layout = h5py.VirtualLayout((1,), "i8")
        layout[:] = h5py.VirtualSource("b.h5", "v", (1,))
        f.create_virtual_dataset("virtual", layout)
        f.create_dataset("lzf", data=VALUES, compression="lzf")
        f.create_dataset("raw", (1,), "i8", external="raw.bin")
        f["table"] = np.zeros(2, [("a", "f4")])
    assert_reads([2], "a.h5:/run2")
    assert_reads([2, 10], "a.h5:/run[0-9]*")
    assert_reads([6], "a.h5:/run[2]")
    assert_reads([7], "x=a.h5:u[m]")
    assert_reads([10], "x=a.h5:/alias")
    assert_reads([5], "a.h5", rename="u=x")
    assert_reads([10], "a.h5", rename="/run10/fields/x=x")
    assert_refused('"run2/fields/x": ends in "x", and so does "run10/fields/x"', "a.h5")
    assert_refused('no array or group "/run3"', "a.h5:/run3")
    assert_refused("link to another file.* NAME=b.h5:/v", "x=a.h5:outside")
    assert_refused("is a virtual dataset", "x=a.h5:virtual")
    assert_refused("is external storage", "x=a.h5:raw")
    assert_refused('a.h5: "lzf": needs the filter "lzf"', "x=a.h5:lzf")
    assert_refused("holds strings", "x=a.h5:notes")
    assert_refused("is a compound", "x=a.h5:table")
    assert_refused('a.h5: "loop": ', "x=a.h5:loop")


def test_netcdf_conventions():
    with h5py.File("a.nc", "w") as f:
        f.attrs["_NCProperties"] = np.bytes_("version=2")
        axis = f.create_dataset("x", (3,), "f4")
        axis.make_scale("This is a netCDF dimension but not a netCDF variable.         3")
        f["t"] = np.int16([2, -9, 4])
        f["t"].attrs.update(scale_factor=[0.5], add_offset=[270.0], _FillValue=np.int16([-9]))
        f["unsigned"] = np.uint8([1, 200, 255]).view("i1")
        f["unsigned"].attrs.update(_Unsigned=np.bytes_("true"), scale_factor=2.0, _FillValue=-1)
        f["kinds"] = np.uint8([200]).view("i1")
        f["kinds"].attrs["_Unsigned"] = "True"
        f["marked"] = np.float32([1, -1, 1e20])
        f["marked"].attrs["missing_value"] = [-1, 1e20]
        f.create_dataset("unwritten", (2,), "f4", fillvalue=9.969209968386869e36)[0] = 1
        f["by_column"] = np.int16([1, 1])
        f["by_column"].attrs["scale_factor"] = [1.0, 2.0]
    assert_reads([2, 400, np.nan, 200], "x=a.nc:unsigned", "x=a.nc:kinds")
    assert_reads([1, np.nan, np.nan, 1, np.nan], "x=a.nc:marked", "x=a.nc:unwritten")
    assert_refused("a scale_factor that is not one number", "x=a.nc:by_column")
    assert_reads([271, np.nan, 272], "a.nc", rename="t=x")
    assert_refused('no array "x"', "a.nc")


def test_tokens_in_chunks():
    with h5py.File("a.h5", "w") as f:
        f.create_dataset("text", data=np.arange(3001), compression="gzip", chunks=(500,))
    assert_reads(np.arange(1, 3001).reshape(3, 1000), "a.h5", window=1000, rename="label=x")


def test_damage(capfd):
    with h5py.File("a.h5", "w") as f:
        x = f.create_dataset("g/x", data=VALUES, chunks=(10, 9, 11), fletcher32=True)
        at = x.id.get_chunk_info(2).byte_offset
    content = bytearray(Path("a.h5").read_bytes())
    Path("short.h5").write_bytes(content[:-1])
    content[at] ^= 1
    Path("a.h5").write_bytes(content)
    assert_refused(r"short.h5: is truncated.*\(truncated file", "short.h5")
    with pytest.raises(weft.Error, match=r'a.h5: "g/x": the chunk at row 20: .*corrupt'):
        read("a.h5")
    assert "HDF5-DIAG" not in capfd.readouterr().err


def test_training_gives_the_losses_of_an_npz():
    data = networks.classes(50)
    save_inputs(networks.perceptron(), data)
    with h5py.File("a.h5", "w") as f:
        f.create_dataset("train/x", data=data["x"], compression="gzip", chunks=(8, 2))
        f["train/kind"] = data["label"]

    def losses(out, **flags):
        weft.train("model.onnx", out=out, loss="cross-entropy", batch=8, device="cpu", **flags)
        records = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
        return [record[key] for record in records for key in ("loss", "val_loss") if key in record]

    expected = losses("npz", data="data.npz", val_data="data.npz")
    assert len(expected) == 8
    flags = {"data": "a.h5", "val_data": "a.h5:/train", "rename": "kind=label"}
    assert losses("alone", **flags) == expected
    with h5py.File("a.h5", "r+"):  # a writer's lock, which would stop any other reader
        assert losses("ranks", ranks=2, **flags) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(weft.Refused, match=r"--data was a\.h5 --rename kind=label, and is now"):
        losses("alone", data="a.h5", rename="train/kind=label", resume=True)
