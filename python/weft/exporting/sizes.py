"""The sizes of inputs for which a trace holds.

Tracing follows one path through the module's code. Where a size decided the path, as in
`if length > window`, PyTorch notes a guard, which ONNX would drop. Here each becomes a requirement
that weft enforces.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from traceback import FrameSummary
from typing import Any

import sympy
import torch
from onnx import NodeProto

from weft.exporting.examples import Axis, Inputs, batch_axes, size_of
from weft.exporting.graphs import NodeWriter

FOLDED = {"Add": "Add", "Mul": "Mul", "Max": "Max", "Min": "Min", "And": "And", "Or": "Or"}
DIRECT = {
    "Abs": "Abs",
    "Equality": "Equal",
    "GreaterThan": "GreaterOrEqual",
    "LessThan": "LessOrEqual",
    "Mod": "Mod",
    "Not": "Not",
    "PythonMod": "Mod",
    "StrictGreaterThan": "Greater",
    "StrictLessThan": "Less",
}
LIBRARY_CODE = (Path(torch.__file__).parent, Path(__file__).parent)
INDEX_LIMIT = 2**31 - 1  # of some of PyTorch's kernels


def symbol_of(axis: Axis) -> sympy.Symbol:
    return sympy.Symbol(f"{axis[0]}.shape[{axis[1]}]", integer=True)


@dataclass(frozen=True)
class Requirement:
    condition: sympy.Basic  # in the symbols of the inputs' axes
    reason: str

    def holds(self, inputs: Inputs) -> bool:
        try:
            return bool(self.condition.xreplace(sizes_by_symbol(inputs)))
        except ZeroDivisionError:
            return False


def all_axes(inputs: Inputs) -> list[Axis]:
    return [(name, axis) for name, x in inputs.items() for axis in range(x.dim())]


def sizes_by_symbol(inputs: Inputs) -> dict[sympy.Symbol, sympy.Integer]:
    return {symbol_of(axis): sympy.Integer(size_of(inputs, axis)) for axis in all_axes(inputs)}


def is_library_code(frame: FrameSummary) -> bool:
    return any(Path(frame.filename).is_relative_to(folder) for folder in LIBRARY_CODE)


def is_about_kernels(guard: Any) -> bool:
    """PyTorch's own operators ask whether a size is 1, odd or huge, to choose strides and kernels.
    The answer changes no value."""
    frame = guard.sloc.framework_loc
    if not frame or not is_library_code(frame):
        return False
    condition = guard.expr
    if isinstance(condition, sympy.Ne):
        return True
    if isinstance(condition, sympy.Eq):
        return bool(frame.name.startswith("pooling_output_shape"))
    return isinstance(condition, sympy.Rel) and (
        condition.rhs == INDEX_LIMIT or condition.lts == (1 if condition.rel_op in "<>" else 2)
    )


def reason_at(frame: FrameSummary | None) -> str:
    if frame is None or is_library_code(frame):
        return "as in the example"
    return f"as in the example at {Path(frame.filename).name}:{frame.lineno}"


def write_expression(write: NodeWriter, expression: sympy.Basic, axes: dict[Any, Axis]) -> str:
    """In int64. Raises NotImplementedError for what has no such form."""
    if isinstance(expression, sympy.Integer):
        return write.constant(int(expression))
    if expression in axes:
        name, axis = axes[expression]
        return write("Gather", write("Shape", name), write.constant(axis))
    kind = type(expression).__name__
    if kind == "Pow" and expression.exp.is_Integer and expression.exp > 0:
        kind, expression = "Mul", sympy.Mul(*[expression.base] * expression.exp, evaluate=False)
    operands = [write_expression(write, one, axes) for one in expression.args]
    if kind in FOLDED:
        return functools.reduce(lambda x, y: write(FOLDED[kind], x, y), operands)
    if kind in DIRECT:
        return write(DIRECT[kind], *operands)
    if kind == "Unequality":
        return write("Not", write("Equal", *operands))
    if kind in ("FloorDiv", "CleanDiv"):
        return write("Div", write("Sub", operands[0], write("Mod", *operands)), operands[1])
    raise NotImplementedError(kind)


class Sizes:
    """Which axes of the inputs may change, and what each graph requires of them."""

    def __init__(self, example: Inputs, dynamic: Iterable[Axis]) -> None:
        self.example = example
        self.dynamic = set(dynamic)
        self.axes = {symbol_of(axis): axis for axis in all_axes(example)}
        self.requirements: dict[bool, list[Requirement]] = {True: [], False: []}  # by training

    def require(self, training: bool, requirements: Iterable[Requirement]) -> None:
        """A condition that ONNX cannot state fixes its axes instead."""
        for requirement in requirements:
            condition = requirement.condition
            if isinstance(condition, sympy.Eq) and condition.rhs.is_Integer:
                self.dynamic.discard(self.axes.get(condition.lhs))
            try:
                write_expression(NodeWriter(""), condition, self.axes)
                self.requirements[training].append(requirement)
            except NotImplementedError:
                self.dynamic -= {self.axes.get(one) for one in condition.free_symbols}

    def allow(self, inputs: Inputs) -> bool:
        return all(one.holds(inputs) for some in self.requirements.values() for one in some)

    def reason_against(self, inputs: Inputs) -> str:
        """Where the module fixes a size that these inputs change."""
        failing = (
            one for some in self.requirements.values() for one in some if not one.holds(inputs)
        )
        return next((one.reason for one in failing), "as in the example")

    def open_conditions(self, training: bool) -> Iterator[Requirement]:
        """Those that the fixed axes do not settle."""
        fixed = {
            symbol: size
            for symbol, size in sizes_by_symbol(self.example).items()
            if self.axes[symbol] not in self.dynamic
        }
        seen = {sympy.true}
        for requirement in self.requirements[training]:
            condition = requirement.condition.xreplace(fixed)
            if condition not in seen:
                seen.add(condition)
                yield Requirement(condition, requirement.reason)
        # weft would adapt a graph with a fixed batch size, and cannot see if that is right here.
        for symbol, size in fixed.items():
            if self.axes[symbol][1] == 0:
                yield Requirement(sympy.Eq(symbol, size), "since the module fixes it")

    def requirement_nodes(self, training: bool, prefix: str) -> list[NodeProto]:
        nodes = []
        for i, requirement in enumerate(self.open_conditions(training)):
            write = NodeWriter(f"{prefix}requirement_{i}")
            condition = requirement.condition
            shown = (
                f"{condition.lhs} {condition.rel_op} {condition.rhs}"
                if isinstance(condition, sympy.Rel)
                else condition
            )
            text = f"{shown}, {requirement.reason}; export with an example of the sizes you need"
            write.finish(write_expression(write, condition, self.axes), write.prefix, requires=text)
            nodes += write.nodes
        return nodes

    def shape(self, name: str) -> list[int | str]:
        """An input's shape, with names for the axes that may change."""
        return [
            ("batch" if axis == 0 and self.is_batch(name) else f"{name}_{axis}")
            if (name, axis) in self.dynamic
            else size
            for axis, size in enumerate(self.example[name].shape)
        ]

    def is_batch(self, name: str) -> bool:
        return (name, 0) in batch_axes(self.example)
