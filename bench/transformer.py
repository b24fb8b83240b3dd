"""A GPT of any size, written straight to ONNX with external data, for the layout benchmarks."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


@dataclass(frozen=True)
class Transformer:
    blocks: int
    width: int
    heads: int
    tokens: int
    vocabulary: int

    def write(self, folder: Path, samples: int, *, hollow: bool = False) -> list[str]:
        """Returns the arguments that name its files. A hollow one's weights are a sparse file."""
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "weights.bin").open("wb") as file:
            graph = Writer(self, file, hollow).graph()
        opsets = [helper.make_opsetid("", 20)]
        onnx.save(helper.make_model(graph, opset_imports=opsets), folder / "model.onnx")
        text = np.random.default_rng(0).integers(self.vocabulary, size=(samples, self.tokens + 1))
        np.savez(folder / "data.npz", ids=text[:, :-1], label=text[:, 1:])
        files = [str(folder / "model.onnx"), "--data", str(folder / "data.npz")]
        return [*files, "--loss", "cross-entropy"]


class Writer:
    def __init__(self, sizes: Transformer, file: BinaryIO, hollow: bool) -> None:
        self.sizes, self.file, self.hollow = sizes, file, hollow
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def weight(self, name: str, *shape: int, mean: float = 0) -> str:
        tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=shape)
        tensor.data_location = TensorProto.EXTERNAL
        start, length = self.file.tell(), 4 * int(np.prod(shape))
        for key, value in ("location", "weights.bin"), ("offset", start), ("length", length):
            tensor.external_data.add(key=key, value=str(value))
        if self.hollow:
            self.file.truncate(self.file.seek(start + length))
        else:
            self.file.write((mean + (self.random.random(shape, np.float32) - 0.5) / 20).data)
        self.weights.append(tensor)
        return name

    def node(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, None, None, **attributes))
        return name

    def constant(self, value: object) -> str:
        return self.node("Constant", value=numpy_helper.from_array(np.array(value)))

    def linear(self, name: str, x: str, before: int, after: int) -> str:
        product = self.node("MatMul", x, self.weight(f"{name}.weight", before, after))
        return self.node("Add", product, self.weight(f"{name}.bias", after))

    def normalized(self, name: str, x: str) -> str:
        scale = self.weight(f"{name}.weight", self.sizes.width, mean=1)
        bias = self.weight(f"{name}.bias", self.sizes.width)
        return self.node("LayerNormalization", x, scale, bias)

    def attended(self, fused: str, mask: str) -> str:
        width, heads = self.sizes.width, self.sizes.heads

        def part(index: int, order: list[int]) -> str:
            bounds = (self.constant([n]) for n in (index * width, (index + 1) * width, 2))
            cut = self.node("Slice", fused, *bounds)
            by_head = self.node("Reshape", cut, self.constant([0, 0, heads, -1]))
            return self.node("Transpose", by_head, perm=order)

        scores = self.node("MatMul", part(0, [0, 2, 1, 3]), part(1, [0, 2, 3, 1]))
        scores = self.node("Mul", scores, self.constant(np.float32((width / heads) ** -0.5)))
        shares = self.node("Softmax", self.node("Add", scores, mask))
        mixed = self.node("MatMul", shares, part(2, [0, 2, 1, 3]))
        mixed = self.node("Transpose", mixed, perm=[0, 2, 1, 3])
        return self.node("Reshape", mixed, self.constant([0, 0, width]))

    def block(self, name: str, x: str, mask: str) -> str:
        width = self.sizes.width
        fused = self.linear(f"{name}.qkv", self.normalized(f"{name}.norm1", x), width, 3 * width)
        x = self.node(
            "Add", x, self.linear(f"{name}.out", self.attended(fused, mask), width, width)
        )
        hidden = self.linear(f"{name}.up", self.normalized(f"{name}.norm2", x), width, 4 * width)
        hidden = self.node("Gelu", hidden)
        return self.node("Add", x, self.linear(f"{name}.down", hidden, 4 * width, width))

    def graph(self) -> onnx.GraphProto:
        sizes = self.sizes
        table = self.weight("table", sizes.vocabulary, sizes.width)
        places = self.weight("places", sizes.tokens, sizes.width)
        x = self.node("Add", self.node("Gather", table, "ids"), places)
        lowest = self.constant(np.float32(-np.inf))
        mask = self.node("Expand", lowest, self.constant([sizes.tokens] * 2))
        mask = self.node("Trilu", mask, self.constant(1))
        for index in range(sizes.blocks):
            x = self.block(f"blocks.{index}", x, mask)
        y = self.node("MatMul", self.normalized("norm", x), self.node("Transpose", table))
        shape: list[str | int] = ["batch", sizes.tokens]
        inputs = [helper.make_tensor_value_info("ids", TensorProto.INT64, shape)]
        outputs = [helper.make_tensor_value_info(y, TensorProto.FLOAT, [*shape, sizes.vocabulary])]
        return helper.make_graph(self.nodes, "transformer", inputs, outputs, self.weights)
