"""Writes the seeds beside it, with NumPy and onnx. An array is named x or label."""

import gzip
import json
import struct
from pathlib import Path

import numpy as np
import onnx
import onnx.numpy_helper
import onnx.parser

HERE = Path(__file__).parent
X = np.arange(12).reshape(2, 3, 2)
LABEL = np.array([1, 0])
RAGGED = {"x": np.arange(5, dtype="i4"), "x.offsets": np.array([0, 2, 2, 5])}

FUNCTIONS = """
<ir_version: 9, opset_import: ["" : 17, "local" : 1]>
g (float[N, 4] x) => (float[N, 4] y) <float[4] w = {1, 2, 3, 4}, bool on = {1}> {
    h = local.Outer <slope = 0.5> (x, w)
    c = Constant <value = int32[1] {3}> ()
    y = If (on) <
        then_branch = t () => (float[N, 4] a) <float[1] k = {2}> { a = Mul(h, k) },
        else_branch = e () => (float[N, 4] b) { b = local.Inner(h) }>
}
<domain: "local", opset_import: ["" : 17, "local" : 1]>
Outer <slope> (p, q) => (r) {
    s = Mul(p, q)
    r = local.Inner <alpha: float = @slope> (s)
}
<domain: "local", opset_import: ["" : 17]>
Inner <alpha> (p) => (r) { r = LeakyRelu <alpha: float = @alpha> (p) }
"""

SPELLED_OUT = """
<ir_version: 9, opset_import: ["" : 13]>
g (float[2, 3, 2] x) => (float[2, 3, 2] y)
<float[2] s = {1, 2}, float[2] b = {0, 1}, float[2, 2] w = {1, 2, 3, 4}, float eps = {0.001},
 float two = {2}, float one = {1}, float half = {0.5}, float root = {1.4142135}> {
    m = ReduceMean <axes = [-1]> (x)
    d = Sub(x, m)
    p = Pow(d, two)
    v = ReduceMean <axes = [-1]> (p)
    e = Add(v, eps)
    r = Sqrt(e)
    n = Div(d, r)
    ns = Mul(n, s)
    nb = Add(ns, b)
    l = MatMul(nb, w)
    q = Add(l, b)
    k = Transpose <perm = [0, 2, 1]> (q)
    qk = MatMul(q, k)
    sc = Mul(qk, half)
    a = Softmax <axis = -1> (sc)
    o = MatMul(a, q)
    g1 = Div(o, root)
    g2 = Erf(g1)
    g3 = Add(g2, one)
    g4 = Mul(o, g3)
    y = Mul(g4, half)
}
"""


def compress(name):
    (HERE / f"{name}.gz").write_bytes(gzip.compress((HERE / name).read_bytes(), mtime=0))


def idx(name, code, array):
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    (HERE / name).write_bytes(header + array.tobytes())


def safetensors(name, arrays):
    header, values = {"__metadata__": {"format": "np"}}, b""
    for key, array in arrays.items():
        dtype = f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        span = [len(values), len(values) + array.nbytes]
        header[key] = {"dtype": dtype, "shape": array.shape, "data_offsets": span}
        values += array.tobytes()
    text = json.dumps(header, separators=(",", ":")).encode()
    (HERE / name).write_bytes(struct.pack("<Q", len(text)) + text + values)


def exported():
    """As PyTorch writes one: with a record of the parameters, and external data."""
    model = onnx.parser.parse_model(FUNCTIONS)
    weight = model.graph.initializer[0]
    weight.ClearField("float_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": "weights", "offset": "3", "length": "16"}.items():
        weight.external_data.add(key=key, value=value)
    model.graph.metadata_props.add(
        key="pkg.torch.export.ExportedProgram.graph_signature",
        value="# inputs\np_fc_weight: PARAMETER target='fc.weight'\nx: USER_INPUT\n",
    )
    model.graph.value_info.add(name="w").metadata_props.add(
        key="pkg.onnxscript.optimizer.folded_from", value="['fc.weight']"
    )
    return model


np.save(HERE / "plain.npy", X.astype("f4"))
np.save(HERE / "fortran.npy", np.asfortranarray(X.astype(">f8")))
np.save(HERE / "scalar.npy", np.float16(1))
with (HERE / "version2.npy").open("wb") as stream:
    np.lib.format.write_array(stream, LABEL.astype("u1"), version=(2, 0))
compress("plain.npy")

np.savez(HERE / "stored.npz", x=X.astype("f4"), label=LABEL)
np.savez_compressed(HERE / "compressed.npz", x=X.astype("u1"), label=LABEL)
np.savez(HERE / "ragged.npz", **RAGGED)

idx("images.idx", 0x08, X.astype("u1"))
idx("floats.idx", 0x0D, X.astype(">f4"))
idx("labels.idx", 0x0B, LABEL.astype(">i2"))
compress("images.idx")

safetensors("plain.safetensors", {"x": X.astype("f2"), "label": LABEL})
safetensors("ragged.safetensors", RAGGED)

index = struct.pack("<9sQBQQ2i2q3q", b"MMIDIDX", 1, 8, 2, 3, 4, 2, 0, 8, 0, 1, 2)
(HERE / "index.megatron").write_bytes(index)
(HERE / "tokens.llmc").write_bytes(struct.pack("<3i1012x6H", 20240520, 1, 6, *range(6)))

recorded = {
    "x": {"columns": ["age", "hue"], "column_classes": {"hue": ["blue", "red"]}},
    "label": {"columns": ["kind"], "classes": ["cat", "dog"]},
}
(HERE / "prepared.json").write_text(json.dumps({"version": 1, "arrays": recorded}) + "\n")

onnx.save_tensor(onnx.numpy_helper.from_array(X.astype("f4")), HERE / "raw.pb")
for kind in ("FLOAT", "INT64", "UINT8"):
    typed = onnx.helper.make_tensor("x", getattr(onnx.TensorProto, kind), X.shape, X.flatten())
    onnx.save_tensor(typed, HERE / f"{kind.lower()}.pb")

onnx.save(onnx.parser.parse_model(FUNCTIONS), HERE / "functions.onnx")
onnx.save(onnx.parser.parse_model(SPELLED_OUT), HERE / "spelled_out.onnx")
(HERE / "exported.onnx").write_bytes(exported().SerializeToString())
