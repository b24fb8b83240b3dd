"""Running a record through weft, with fixed numbers for random ones.

weft gives out no result of the training graph but the loss. So the probe adds the loss sum(y p),
where y is a result and p a new parameter. The gradient of p is then y itself, and those of the
model's parameters are what PyTorch's `y.backward(p)` gives.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from onnx import GraphProto, ModelProto, TensorProto, helper
from torch import Tensor

import weft
from weft.exporting.examples import Inputs
from weft.exporting.graphs import NodeWriter, set_metadata
from weft.exporting.randomness import fix_draws
from weft.exporting.record import Record, Stored
from weft.exporting.writing import make_initializer, seal

LOSS = "probe/loss"
LARGEST = 1e20  # results beyond this, such as masked logits, are seen as this


def clipped(x: Tensor) -> Tensor:
    return x.float().clamp(-LARGEST, LARGEST)


def factor_name(result: str) -> str:
    return f"probe/factor/{result}"


def add_loss(model: ModelProto, factors: Mapping[str, Tensor]) -> None:
    training: GraphProto = model.training_info[0].algorithm
    write, terms = NodeWriter("training/probe"), []
    for result, factor in factors.items():
        name = factor_name(result)
        model.graph.initializer.append(
            make_initializer(name, Stored(factor.float(), "parameter"), None)
        )
        y = write("Cast", result, to=TensorProto.FLOAT)
        y = write("Clip", y, write.constant(-LARGEST), write.constant(LARGEST))
        terms.append(write("ReduceSum", write("Mul", y, name), keepdims=0))
    write.finish(write("Sum", *terms), f"training/{LOSS}")
    training.node.extend(write.nodes)
    set_metadata(training.output.add(name=f"training/{LOSS}"), output=LOSS)

    write = NodeWriter("evaluation/probe")
    y = write("Cast", model.graph.output[0].name, to=TensorProto.FLOAT)
    write.finish(write("ReduceSum", y, keepdims=0), LOSS)
    model.graph.node.extend(write.nodes)
    model.graph.output.append(helper.make_tensor_value_info(LOSS, TensorProto.FLOAT, []))


class Probe:
    def __init__(self, record: Record, folder: Path, job: weft.Job) -> None:
        """Writes the weights, as they are now, into the folder."""
        self.record, self.job = record, job
        self.path = folder / "probe.onnx"
        data = folder / "probe.data"
        self.initializers = [
            make_initializer(name, one, data) for name, one in record.stored.items()
        ]

    @contextmanager
    def open(
        self, inputs: Inputs, factors: Mapping[str, Tensor], shown: tuple[str, ...] = ()
    ) -> Iterator[weft.Model]:
        """A model whose steps change only its buffers. `factors` has p for results of the training
        graph, and `shown` names results of the evaluation graph to add to its outputs."""
        model = self.record.model()
        model.graph.initializer.extend(self.initializers)
        fix_draws(model.graph)
        fix_draws(model.training_info[0].algorithm)
        add_loss(model, factors)
        for name in shown:
            model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
        self.path.write_bytes(seal(model))
        with weft.Model(
            self.path,
            inputs,
            job=self.job,
            loss=f"output:{LOSS}",
            optimizer="sgd",
            lr=0,
            device="cpu",
            shared=list(inputs),
        ) as opened:
            yield opened


def as_tensors(arrays: Mapping[str, object]) -> dict[str, Tensor]:
    return {name: torch.as_tensor(array) for name, array in arrays.items()}
