"""The example that adds an operator trains, and the model that it drafted is valid ONNX."""

import subprocess

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from command import BUILD, SECONDS


class Snake(OpRun):
    op_domain = "com.example"

    def _run(self, x, a, gain):
        return (x + gain * np.sin(a * x) ** 2,)


def test_the_saved_model_fits_the_curve():
    subprocess.run([BUILD / "examples/operator/snake", "trained.onnx"], check=True, timeout=SECONDS)
    model = onnx.load("trained.onnx")
    onnx.checker.check_model(model, full_check=True)
    x = np.linspace(-1.9, 1.9, 50, dtype=np.float32)[:, None]
    (y,) = ReferenceEvaluator(model, new_ops=[Snake]).run(None, {"x": x})
    np.testing.assert_allclose(y, np.sin(3 * x), atol=0.1)
