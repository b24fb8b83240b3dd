"""Tracing with as many dynamic axes as the module allows, and explaining why it cannot be."""

import re
from collections.abc import Iterable

from onnx import NodeProto
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from weft import Refused
from weft.exporting.borrowing import describe_layer
from weft.exporting.examples import Axis, Inputs
from weft.exporting.forward import Forward, Unsupported
from weft.exporting.rehearsal import Rehearsal
from weft.exporting.tracing import TangledSizes, Trace, trace

DEPENDS_ON_VALUES = (
    "lets a tensor's values decide a branch or a shape, but weft plans each step from its sizes "
    "alone; use torch.where or a mask instead (for LayerDrop in transformers, set layerdrop=0)"
)


def causes(error: BaseException) -> list[BaseException]:
    """From the outermost exception to the first."""
    chain = [error]
    while cause := chain[-1].__cause__:
        chain.append(cause)
    return chain


def explain(forward: Forward, error: Exception, training: bool) -> Refused:
    cause = causes(error)[-1]
    text = str(cause).strip()
    place = forward.locate(cause.__traceback__)
    # The exporter runs the traced graph, and then adds the failing call's source to the message.
    if calls := re.findall(r'File "([^"]+)", line (\d+), in forward', text):
        place = f"the call at {':'.join(calls[-1])}"
    if isinstance(cause, GuardOnDataDependentSymNode):
        return Refused(f"{place} {DEPENDS_ON_VALUES}")
    if missing := re.match(r"No ONNX function found for <OpOverload\(op='([^']+)'", text):
        return Refused(
            f"{place} uses {missing[1]}, which PyTorch's exporter cannot write; compute it with "
            "other operators, or before the model"
        )
    return Refused(
        f"{place} cannot be exported in {'training' if training else 'eval'} mode: "
        f"{text.splitlines()[0] if text else type(cause).__name__}"
    )


def refuse_shapes_from_values(forward: Forward, nodes: Iterable[NodeProto]) -> None:
    """PyTorch can export `x[mask]` and the like."""
    for node in nodes:
        if node.op_type in ("Compress", "NonMaxSuppression", "NonZero", "Unique"):
            name = node.name.removeprefix("training/").rpartition("/")[0]
            layer = describe_layer(name, forward.layers.get(name, forward.module))
            raise Refused(f"{layer} {DEPENDS_ON_VALUES}")


def trace_most_dynamic(
    forward: Forward, inputs: Inputs, dynamic: set[Axis], training: bool, rehearsal: Rehearsal
) -> Trace:
    """If an attempt fails, the next rules out sizes of 1, and the last fixes all but first axes."""
    allows_one = True
    while True:
        try:
            return trace(forward, inputs, dynamic, training, rehearsal, allows_one)
        except TangledSizes as tangled:
            dynamic = dynamic - tangled.axes
        except Refused:
            raise
        except Exception as error:
            firsts = {axis for axis in dynamic if axis[1] == 0}
            is_final = isinstance(causes(error)[-1], Unsupported)
            if is_final or firsts == dynamic:
                raise explain(forward, error, training) from error
            dynamic, allows_one = (dynamic, False) if allows_one else (firsts, True)
