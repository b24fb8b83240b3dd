"""Tracing the module in one mode with torch.export, and converting the trace to ONNX."""

import logging
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass
from io import StringIO
from itertools import zip_longest
from typing import Any
from unittest import mock

import sympy
import torch
from onnx import GraphProto
from torch import Tensor, nn
from torch.fx.experimental import _config as shape_settings
from torch.nn.modules import transformer
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from weft.exporting import rewrites
from weft.exporting.borrowing import keeping_state
from weft.exporting.custom_backward import forward_with_slopes
from weft.exporting.examples import Axis, Inputs
from weft.exporting.forward import Forward
from weft.exporting.functions import REPLACEMENTS
from weft.exporting.libraries import static_routing
from weft.exporting.rehearsal import Rehearsal
from weft.exporting.sizes import (
    Requirement,
    is_about_kernels,
    is_library_code,
    reason_at,
    symbol_of,
)
from weft.exporting.training_forms import CUMULATIVE

OPSET = 20
PREFIX = "module."  # of the module's tensors within Traceable

# Tracing slows to minutes once sizes are long formulas, as when an image is cut into windows. A
# guard with more operations than this ends the attempt, and its axes are then fixed.
MOST_GUARD_OPERATIONS = 16


class TangledSizes(Exception):
    def __init__(self, axes: set[Axis]) -> None:
        super().__init__("a size is too long a formula")
        self.axes = axes


@dataclass
class Trace:
    """A graph whose inputs are the example's, and which reads `tensors` as initializers."""

    graph: GraphProto
    outputs: dict[str, int]  # the places among the graph's outputs
    updates: dict[str, int]  # likewise, of the new values of the buffers that change
    tensors: dict[str, Tensor]
    dynamic: set[Axis]
    requirements: list[Requirement]


def symbolic_len(x: Any) -> Any:
    """Python's own len() must return an int, which would fix the batch size."""
    return x.shape[0] if isinstance(x, Tensor) and x.dim() else len(x)


def stay_as_it_is(layer: nn.Module, *_: Any, **__: Any) -> nn.Module:
    return layer


def as_told(_mask: Tensor | None, is_causal: bool | None = None, *_: Any) -> bool:
    return bool(is_causal)


def note_call(self: Any, op: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
    """The exporter's promotion of types expects one operator for each call. PyTorch 2.10 counts a
    question about the device too, and so fails on `parameter + 1`."""
    if op is not torch.ops.prim.device.default:
        self.traced_ops.append(op)
    return op(*arguments, **(options or {}))


class Tracer(TorchFunctionMode):
    """Sees each call of PyTorch during a trace, to replace some and to follow the guards."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        sizes = {(name, i): n for name, x in inputs.items() for i, n in enumerate(x.shape)}
        nodes = {axis: n.node for axis, n in sizes.items() if isinstance(n, torch.SymInt)}
        self.symbols = {node._expr: axis for axis, node in nodes.items()}
        self.guards: list[Any] = next((node.shape_env.guards for node in nodes.values()), [])
        self.places: list[traceback.FrameSummary] = []  # one for each guard
        self.draws: list[Tensor] = []

    def __torch_function__(
        self, function: Any, _: Any, arguments: tuple[Any, ...] = (), options: Any = None
    ) -> Any:
        self.note_guards(in_call=False)
        if function in (Tensor.lt, Tensor.__lt__) and self.is_never_less(*arguments):
            return False
        result = REPLACEMENTS.get(function, function)(*arguments, **(options or {}))
        self.note_guards(in_call=True)
        if function is torch.rand and result.dim() == 0:
            self.draws.append(result)
        return result

    def is_never_less(self, x: Tensor, bound: object) -> bool:
        """Many models ask `if torch.rand([]) < layerdrop` even where that is 0."""
        is_draw = any(x is draw for draw in self.draws)
        return is_draw and isinstance(bound, (int, float)) and bound <= 0

    def note_guards(self, in_call: bool) -> None:
        """PyTorch places a guard at its own code, if that made it. The user's line says more."""
        for guard in self.guards[len(self.places) :]:
            frames = traceback.extract_stack() if in_call else []
            own = [frame for frame in frames if not is_library_code(frame)]
            self.places.append(own[-1] if own else guard.sloc.framework_loc)
            axes = {self.symbols[one] for one in guard.expr.free_symbols if one in self.symbols}
            axes = {axis for axis in axes if axis[1] > 0}
            if axes and sympy.count_ops(guard.expr) > MOST_GUARD_OPERATIONS:
                raise TangledSizes(axes)

    def requirements(self) -> list[Requirement]:
        """With those that converting has added."""
        ours = {symbol: symbol_of(axis) for symbol, axis in self.symbols.items()}
        return [
            Requirement(guard.expr.xreplace(ours), reason_at(place or guard.sloc.framework_loc))
            for guard, place in zip_longest(self.guards, self.places)
            if not is_about_kernels(guard)
        ]


class Traceable(nn.Module):
    """Returns the outputs, and then every buffer as the call leaves it."""

    def __init__(self, forward: Forward, names: list[str], notes: dict[str, Any]) -> None:
        super().__init__()
        self.module = forward.module
        self.call, self.names, self.note = forward, names, notes.update

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        inputs = dict(zip(self.names, tensors, strict=True))
        buffers = dict(self.module.named_buffers())
        with Tracer(inputs) as tracer:
            outputs = self.call(inputs)
        # PyTorch notices a change in place, but not `self.average = ...` within a layer.
        assigned = [name for name, x in buffers.items() if self.module.get_buffer(name) is not x]
        self.note(tracer=tracer, outputs=list(outputs), buffers=list(buffers), assigned=assigned)
        return [*outputs.values(), *(self.module.get_buffer(name).clone() for name in buffers)]


@contextmanager
def adapted(forward: Forward, rehearsal: Rehearsal) -> Iterator[None]:
    """Changes to the module and its code that last for one trace."""
    with ExitStack() as undo:
        undo.enter_context(keeping_state(forward.module))
        undo.enter_context(static_routing())
        # A convolution chooses these libraries from 16 samples on, which would become a guard.
        undo.enter_context(torch.backends.mkldnn.flags(enabled=False))
        undo.enter_context(torch.backends.nnpack.flags(enabled=False))
        # A forward that calls `self.layer.to(...)` has had its way in the rehearsal.
        undo.enter_context(mock.patch.object(nn.Module, "_apply", stay_as_it_is))
        # PyTorch's transformers compare their mask with a triangle, only to save time.
        undo.enter_context(mock.patch.object(transformer, "_detect_is_causal_mask", as_told))
        for layer in forward.layers.values():
            if isinstance(layer, _BatchNorm) and layer.momentum is None:
                undo.enter_context(mock.patch.object(layer, "momentum", CUMULATIVE))
        for kind, is_elementwise in rehearsal.functions.items():
            if is_elementwise:
                traced = staticmethod(forward_with_slopes(kind))
                undo.enter_context(mock.patch.object(kind, "forward", traced))
        for names in rehearsal.len_callers.values():
            if "len" not in names:
                names["len"] = symbolic_len
                undo.callback(names.pop, "len")
        yield


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter prints whole graphs when an attempt fails, and warns of its own internals."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stderr(StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


def convert(program: torch.export.ExportedProgram) -> Any:
    signature = program.graph_signature
    parameters, buffers = (
        {key: name.removeprefix(PREFIX) for key, name in names.items()}
        for names in (signature.inputs_to_parameters, signature.inputs_to_buffers)
    )
    rewrites.rewrite(program.graph_module, rewrites.Held(parameters, buffers))
    with ExitStack() as undo:
        if torch.__version__ < "2.11":
            mode = "torch.onnx._internal.fx.passes.type_promotion._OpTraceDispatchMode"
            undo.enter_context(mock.patch(f"{mode}.__torch_dispatch__", note_call))
        return torch.onnx.export(program, opset_version=OPSET, optimize=False, verbose=False)


def trace(
    forward: Forward,
    inputs: Inputs,
    dynamic: set[Axis],
    training: bool,
    rehearsal: Rehearsal,
    allows_one: bool,
) -> Trace:
    """Of the axes in `dynamic`, those stay so that the module does not fix. Unless `allows_one`,
    PyTorch assumes that no size is 1, and notes no guard where the code asks."""
    forward.set_mode(training)
    notes: dict[str, Any] = {}
    shapes = [{i: torch.export.Dim.AUTO for own, i in dynamic if own == name} for name in inputs]
    settings = shape_settings.patch(backed_size_oblivious=allows_one)
    with quietly(), settings, adapted(forward, rehearsal):
        program = torch.export.export(
            Traceable(forward, list(inputs), notes),
            ([x.clone() for x in inputs.values()],),
            dynamic_shapes=(shapes,),
            strict=False,
        )
        converted = convert(program)

    stored = converted.model.graph.initializers
    tensors = {name: value.const_value.raw for name, value in stored.items()}
    stored.clear()
    graph = converted.model_proto.graph
    still_dynamic = {
        (name, axis)
        for name, port in zip(inputs, graph.input, strict=True)
        for axis, size in enumerate(port.type.tensor_type.shape.dim)
        if size.dim_param
    }
    signature = converted.exported_program.graph_signature
    mutated = [name.removeprefix(PREFIX) for name in signature.buffers_to_mutate.values()]
    changed = {forward.module.get_buffer(name) for name in (*mutated, *notes["assigned"])}
    requirements = notes["tracer"].requirements()
    if not allows_one:  # a batch of one sample is left to the check
        lengths = sorted(axis for axis in still_dynamic if axis[1] > 0)
        requirements += [Requirement(symbol_of(axis) > 1, reason_at(None)) for axis in lengths]
    return Trace(
        graph,
        outputs={name: i for i, name in enumerate(notes["outputs"])},
        updates={
            name: i
            for i, name in enumerate(notes["buffers"], len(notes["outputs"]))
            if forward.module.get_buffer(name) in changed
        },
        tensors=tensors,
        dynamic=still_dynamic,
        requirements=requirements,
    )
