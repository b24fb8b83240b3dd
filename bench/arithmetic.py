"""Counts the floating-point operations that weft spends on a step's products and convolutions.

The textbook count includes work that weft avoids, and a share of the ceiling from it can pass 100%.
docs/performance.md states the rule that this follows. Run alone, it prints both counts.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from workloads import NAMES, WARM_UP, Gpt, Workload, workload

IGNORED_LABEL = -100
WINOGRAD_POINTS = 16  # multiplications for a tile of 2 x 2 results
WINOGRAD_PANEL = 32  # the channels and the filters must be multiples of this

Sizes = Sequence[int]
Formulas = dict[object, Callable[..., int]]
aten = torch.ops.aten


def taps_inside(length: int, size: int, stride: int, padding: int) -> int:
    """Along one axis, the taps of all windows that read the image and not its padding."""
    starts = range(-padding, length + padding - size + 1, stride)
    return sum(min(start + size, length) - max(start, 0) for start in starts)


def convolution(x: Sizes, weights: Sizes, stride: Sizes, padding: Sizes, bf16: bool) -> int:
    """One pass of an undilated convolution: forward, or either gradient."""
    filters, channels, *window = weights
    per_pair = math.prod(map(taps_inside, x[2:], window, stride, padding))
    whole_panels = channels % WINOGRAD_PANEL == 0 and filters % WINOGRAD_PANEL == 0
    if window == [3, 3] and set(stride) == {1} and whole_panels and not bf16:
        results = (length + 2 * pad - 2 for length, pad in zip(x[2:], padding, strict=True))
        tiles = math.prod(math.ceil(length / 2) for length in results)
        per_pair = min(per_pair, WINOGRAD_POINTS * tiles)
    return 2 * x[0] * filters * channels * per_pair


def convolution_forward(bf16: bool, *shapes: Any, **_: object) -> int:
    x, weights, _bias, stride, padding = shapes[:5]
    return convolution(x, weights, stride, padding, bf16)


def convolution_backward(bf16: bool, *shapes: Any, **_: object) -> int:
    _dy, x, weights, _bias, stride, padding = shapes[:6]
    wants_input, wants_weights, _wants_bias = shapes[-1]
    return int(wants_input + wants_weights) * convolution(x, weights, stride, padding, bf16)


def attention(products: int, causal: bool, *shapes: Any, **_: object) -> int:
    """Self-attention. The first shape is the queries' or the result's, and the two are equal."""
    *heads, length, width = shapes[0]
    pairs = length * (length + 1) // 2 if causal else length * length
    return int(2 * products * math.prod(heads) * pairs * width)


def count(job: Workload, formulas: Formulas) -> int:
    """PyTorch's own formulas serve the matrix products."""
    inputs = list(job.make_data(job.batch).values())[:-1]
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        job.model()(*map(torch.from_numpy, inputs)).sum().backward()
    return int(counter.get_total_flops())


def attention_formulas(backward_products: int, causal: bool) -> Formulas:
    return {
        aten._scaled_dot_product_flash_attention_for_cpu: partial(attention, 2, causal),
        aten._scaled_dot_product_flash_attention_for_cpu_backward: partial(
            attention, backward_products, causal
        ),
    }


def ignored_rows(job: Workload) -> float:
    """The operations of a language model's last layer on ignored labels, in a mean timed step."""
    model = job.model()
    if not isinstance(model, Gpt):
        return 0
    labels = job.data()["label"][WARM_UP * job.batch :]
    rows = (labels == IGNORED_LABEL).sum() / (job.steps - WARM_UP)
    return float(3 * 2 * rows * model.table.numel())


def operations(job: Workload, bf16: bool) -> float:
    # Attention's backward pass computes the scores again, so it has five products and not four.
    formulas = attention_formulas(5, causal=True) | {
        aten.convolution: partial(convolution_forward, bf16),
        aten.convolution_backward: partial(convolution_backward, bf16),
    }
    return count(job, formulas) - ignored_rows(job)


def main() -> None:
    print("GFLOP a step.\n")
    print("| workload | textbook | weft, float32 | weft, bf16 |\n|---|---|---|---|")
    for job in map(workload, NAMES):
        textbook = count(job, attention_formulas(4, causal=False))
        counts = textbook, operations(job, bf16=False), operations(job, bf16=True)
        print(f"| {job.name} | " + " | ".join(f"{each / 1e9:.2f}" for each in counts) + " |")


if __name__ == "__main__":
    main()
