"""A call of the user's module as a function from tensors to tensors, in either mode."""

import dataclasses
import inspect
import logging
from collections.abc import Iterator, Mapping
from types import TracebackType

from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd

from weft import Refused
from weft.exporting.borrowing import describe_layer
from weft.exporting.examples import Inputs, positional_names
from weft.exporting.randomness import FixedDraws

Outputs = dict[str, Tensor]


class Unsupported(Exception):
    """Raised within a trace for a call that weft has no form for, at any size."""


def named_tensors(value: object, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """The tensors in a result, under their keys or field names. Those without any are called
    output, output_1 and so on. Other values, such as a cache object, are left out."""
    if isinstance(value, Tensor):
        yield name or "output", value
        return
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from named_tensors(item, f"{name}.{key}" if name else str(key))
    elif isinstance(value, (list, tuple)):
        for i, item in enumerate(value):
            unnamed = f"output_{i}" if i else "output"
            yield from named_tensors(item, f"{name}.{i}" if name else unnamed)


class Forward:
    """The module, with the arguments that are not tensors."""

    def __init__(self, module: nn.Module, settings: Mapping[str, object]) -> None:
        self.module, self.settings = module, settings
        self.layers = dict(module.named_modules())
        # In a module that is training, a layer in eval mode is so on purpose, as a frozen norm is.
        self.kept_in_eval = {
            name: layer
            for name, layer in self.layers.items()
            if module.training and not layer.training
        }

    def set_mode(self, training: bool) -> None:
        self.module.train(training)
        for layer in self.kept_in_eval.values():
            layer.training = False

    def tell_of_idle_dropout(self) -> None:
        """from_pretrained gives a model in eval mode, which a new module around it leaves so."""
        for name, layer in self.kept_in_eval.items():
            if isinstance(layer, _DropoutNd) and layer.p:
                logging.getLogger("weft").warning(
                    "weft: %s is in eval mode, and will not drop; if it should, call train() first",
                    describe_layer(name, layer),
                )
                return

    def __call__(self, inputs: Inputs) -> Outputs:
        """Arguments go by position as far as they can, since hooks see only those."""
        keywords = {**inputs, **self.settings}
        arguments = []
        if not self.has_decorated_forward():
            for name in positional_names(self.module, len(keywords)):
                if name not in keywords:
                    break
                arguments.append(keywords.pop(name))
        outputs = dict(named_tensors(self.module(*arguments, **keywords)))
        if not outputs:
            raise Refused(f"{describe_layer('', self.module)} returns no tensor")
        return outputs

    def has_decorated_forward(self) -> bool:
        """Decorators, as in transformers, look for their arguments among the keywords."""
        forward = self.module.forward
        kinds = {parameter.kind for parameter in inspect.signature(forward).parameters.values()}
        by_position = {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.POSITIONAL_ONLY}
        return hasattr(forward, "__wrapped__") and not kinds & by_position

    def run(self, inputs: Inputs, training: bool) -> Outputs:
        """Runs the module itself, with fixed numbers for random ones."""
        self.set_mode(training)
        with FixedDraws():
            return self({name: x.clone() for name, x in inputs.items()})

    def locate(self, trace: TracebackType | None) -> str:
        """The innermost layer that a traceback passes through, with its line of code."""
        names = {id(layer): name for name, layer in self.layers.items()}
        place = describe_layer("", self.module)
        while trace:
            name = names.get(id(trace.tb_frame.f_locals.get("self")))
            file = trace.tb_frame.f_code.co_filename
            if name is not None and not file.endswith("torch/nn/modules/module.py"):
                place = f"{describe_layer(name, self.layers[name])}, at {file}:{trace.tb_lineno},"
            trace = trace.tb_next
        return place
