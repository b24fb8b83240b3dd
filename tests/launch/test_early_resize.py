"""A Resize of opset 10 does not say how it rounds, so its exporter decides."""

import numpy as np
import pytest

from written import assert_runs, network


@pytest.mark.parametrize(
    ("producer", "kept"), [("pytorch", [0, 1, 3, 5, 6, 8]), ("another", [0, 2, 4, 5, 7, 9])]
)
def test_nearest_shrinks_as_the_files_exporter_does(producer, kept):
    body = "s = Constant<value: tensor = float[2] {1, 0.6}>() y = Resize(x, s)"
    net = network("(float[N, 10] x) => (float[N, 6] y)", body, {}, lambda _, x: x[:, kept], 10)
    net.model.producer_name = producer
    assert_runs(net, np.arange(20, dtype=np.float32).reshape(2, 10))
