"""Gradients reach the tensors of a sequence."""

import numpy as np
import pytest
from onnx.helper import make_node

import networks
import reference
from command import train
from networks import constant, normal
from reference import SGD_FLAGS, assert_trained_as, batches


def shuffled_pieces():
    """Of the pieces a, b and c of x w, a is used twice and b not at all. Neither is "spare"."""
    nodes = [
        constant("first", 0),
        constant("second", 1),
        constant("two", 2),
        make_node("MatMul", ["x", "w"], ["sum"]),
        make_node("SplitToSequence", ["sum", "two"], ["abc"], axis=1),
        make_node("SequenceErase", ["abc", "second"], ["ac"]),
        make_node("SequenceAt", ["ac", "first"], ["a"]),
        make_node("SequenceConstruct", ["spare", "scale"], ["weights"]),
        make_node("SequenceAt", ["weights", "second"], ["factor"]),
        make_node("Mul", ["a", "factor"], ["d"]),
        make_node("SequenceInsert", ["ac", "d", "second"], ["adc"]),
        make_node("SequenceInsert", ["adc", "a"], ["adca"]),
        make_node("ConcatFromSequence", ["adca"], ["y"], axis=-1, new_axis=1),
    ]

    def forward(w, x, statistics):
        a, _, c = np.split(x @ w["w"], 3, axis=1)
        return np.stack([a, a * w["scale"], c, a], axis=-1)

    weights = {"w": normal(4, 6) / 2, "scale": normal(2), "spare": normal(3)}
    return networks.assemble(nodes, [4], [2, 4], weights, forward)


@pytest.mark.parametrize("ranks", [None, 3])
def test_training_through_a_sequence(ranks):
    network, data = shuffled_pieces(), {"x": normal(10, 4), "label": normal(10, 2, 4)}
    run = train(network, data, f"--loss mse {SGD_FLAGS} --batch 4 --no-shuffle", ranks)
    assert_trained_as(run, reference.train(network, data, batches(range(10), 4), "mse"))
    np.testing.assert_array_equal(run.weights["w"][:, 2:4], network.weights["w"][:, 2:4])
    assert 'the loss does not use "spare"' in run.done.stderr
