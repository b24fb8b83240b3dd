"""One batch through the module and through weft: outputs in both modes, gradients and buffers."""

import math
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from weft import Refused
from weft.exporting.borrowing import keeping_state, other_weights
from weft.exporting.examples import Inputs, describe_shape
from weft.exporting.forward import Forward
from weft.exporting.probe import Probe, as_tensors, clipped, factor_name

# A difference is a fault if it exceeds this share of the tensor's norm, and is also several times
# what PyTorch's own result changes by when weights and inputs are shaken by SHAKE of themselves.
# That allows for ill-conditioned models, and for a ReLU that rounding tips over.
TOLERANCE = 1e-3
SHAKE, SHAKE_MARGIN = 1e-5, 4
# A gradient that should be 0, as of a bias before a norm, is rounding noise of the larger ones.
NOISE_FLOOR = 1e-5

TRAINING, BUFFER, GRADIENT, EVALUATION = "training", "buffer", "gradient", "evaluation"
Key = tuple[str, str]  # one of those four kinds, and a name
Results = dict[Key, Tensor]


@dataclass
class Difference:
    kind: str
    name: str
    detail: str
    others: list[str] = field(default_factory=list)  # the names of the same kind that differ too


def random_like(x: Tensor, seed: int) -> Tensor:
    return torch.randn(x.shape, generator=torch.Generator().manual_seed(seed))


def shaken(x: Tensor, number: int, seed: int, sign: int) -> Tensor:
    if not x.is_floating_point():
        return x
    return x * (1 + sign * SHAKE * random_like(x, 2 * number + seed).to(x.dtype))


def norm(x: Tensor) -> float:
    return float(x.double().nan_to_num(0, 0, 0).norm())


def distance(x: Tensor, y: Tensor) -> float:
    """Infinite if they are NaN in different places."""
    if not torch.equal(x.isnan(), y.isnan()):
        return math.inf
    return float(torch.where((x == y) | x.isnan(), 0, x.double() - y.double()).norm())


def scale_of(x: Tensor) -> float:
    """The norm, without the huge numbers that stand for a mask."""
    return norm(x.double().where(x.double().abs() < 1e8, 0))


class Comparison:
    def __init__(self, forward: Forward, probe: Probe, inputs: Inputs) -> None:
        self.forward, self.probe, self.inputs = forward, probe, inputs
        self.record = probe.record
        self.parameters = {
            name: x for name, x in forward.module.named_parameters() if x.requires_grad
        }
        self.buffers = {name: x.clone() for name, x in forward.module.named_buffers()}
        self.factors: dict[str, Tensor] = {}

    def in_pytorch(self, inputs: Inputs) -> Results:
        """A training step without its update, and then an evaluation."""
        module, results = self.forward.module, {}
        with keeping_state(module):
            outputs = self.forward.run(inputs, training=True)
            loss = torch.zeros((), requires_grad=True)
            for seed, (name, own) in enumerate(self.record.pairs.items()):
                y = results[TRAINING, name] = clipped(outputs[own])
                loss = loss + (y * self.factors.setdefault(name, random_like(y, seed))).sum()
            trained = list(self.parameters.values())
            gradients = torch.autograd.grad(loss, trained, allow_unused=True) if trained else ()
            for name, before in self.buffers.items():
                results[BUFFER, name] = change(before, module.get_buffer(name))
            # The last parameters come first, as in the backward pass, whose first fault spreads.
            for name, gradient in reversed(list(zip(self.parameters, gradients, strict=True))):
                if gradient is not None:
                    results[GRADIENT, name] = gradient.to_dense()
            for name, y in self.forward.run(inputs, training=False).items():
                results[EVALUATION, name] = y
        return {key: x.detach() for key, x in results.items()}

    def in_weft(self) -> Results:
        factors = {f"training/output/{name}": p for name, p in self.factors.items()}
        results = {}
        with self.probe.open(self.inputs, factors) as model:
            gradients = as_tensors(model.gradients(self.inputs)[1])
            for name, result in zip(self.factors, factors, strict=True):
                results[TRAINING, name] = gradients.pop(factor_name(result))
            results |= {(GRADIENT, name): x for name, x in gradients.items()}
            if self.buffers:
                model.step(self.inputs)
            for name, before in self.buffers.items():
                after = torch.as_tensor(model.read(name)) if name in self.record.stored else before
                results[BUFFER, name] = change(before, after)
            outputs = as_tensors(model.run(self.inputs))
        names = self.record.output_names
        return results | {(EVALUATION, name): outputs[own] for name, own in names.items()}

    def sensitivities(self, expected: Results) -> dict[Key, float]:
        """Shakes both ways, so that whatever lies at a kink crosses it."""
        largest = dict.fromkeys(expected, 0.0)
        for seed, sign in ((0, 1), (0, -1), (1, 1), (1, -1)):
            shake = partial(shaken, seed=seed, sign=sign)
            inputs = {name: shake(x, i) for i, (name, x) in enumerate(self.inputs.items())}
            with other_weights(self.forward.module.parameters(), shake):
                for key, x in self.in_pytorch(inputs).items():
                    if key in expected and x.shape == expected[key].shape:
                        largest[key] = max(largest[key], distance(x, expected[key]))
        return largest

    def difference(self) -> Difference | None:
        """The first of them. Raises Refused if weft cannot run the record on this batch."""
        expected = self.in_pytorch(self.inputs)
        for (kind, name), x in expected.items():
            if kind == TRAINING and x.isnan().any():
                raise Refused(f'the module\'s output "{name}" has NaN; export with real samples')
        found = self.in_weft()
        gradients = [x for (kind, _), x in expected.items() if kind == GRADIENT and x.numel()]
        largest = max((norm(x) / math.sqrt(x.numel()) for x in gradients), default=0)
        faults: dict[Key, str] = {}
        doubts: dict[Key, float] = {}
        for key in {**expected, **found}:
            if key not in expected or key not in found:
                faults[key] = f"only {'weft' if key in found else 'PyTorch'} has it"
            elif (x := found[key]).shape != (y := expected[key]).shape:
                faults[key] = f"{describe_shape(x.shape)} for {describe_shape(y.shape)}"
            else:
                floor = NOISE_FLOOR * math.sqrt(y.numel()) * self.noise_of(key, largest)
                if not (off := distance(x, y)) <= TOLERANCE * scale_of(y) + floor:
                    doubts[key] = off
        sensitivities = self.sensitivities(expected) if doubts else {}
        for key, off in doubts.items():
            if not off <= SHAKE_MARGIN * sensitivities[key]:
                faults[key] = f"off by {off:.2g}, where its norm is {scale_of(expected[key]):.2g}"
        for kind in (TRAINING, BUFFER, GRADIENT, EVALUATION):
            names = [key[1] for key in {**expected, **found} if key in faults and key[0] == kind]
            if names:
                return Difference(kind, names[0], faults[kind, names[0]], names[1:])
        return None

    def noise_of(self, key: Key, largest_gradient: float) -> float:
        """The size of the numbers whose rounding a result's elements may show."""
        kind, name = key
        if kind == BUFFER and (old := self.buffers[name]).is_floating_point():
            return max(scale_of(old) / math.sqrt(max(old.numel(), 1)), 0.01)
        return largest_gradient if kind == GRADIENT else 0


def change(before: Tensor, after: Tensor) -> Tensor:
    """Where a buffer was not finite, its new value."""
    if before.shape != after.shape:
        return after
    return after.double() - before.double().nan_to_num(0, 0, 0)
