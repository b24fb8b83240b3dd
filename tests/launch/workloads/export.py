"""Writes the graphs of the benchmark's tiny workloads here, without their large weights.

Needs what bench/workloads.py needs: PYTHONPATH=bench python tests/launch/workloads/export.py
"""

import tempfile
from pathlib import Path

import onnx

from workloads import NAMES, workload

for name in NAMES:
    with tempfile.TemporaryDirectory() as scratch:
        workload(name, "tiny").write(Path(scratch))
        model = onnx.load(Path(scratch, "model.onnx"))
    graph = model.graph
    del graph.value_info[:]
    for part in graph, *graph.node, *graph.input, *graph.output, *graph.initializer:
        part.ClearField("metadata_props")  # the exporter's stack traces
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.raw_data) > 256:
            tensor.ClearField("raw_data")
    onnx.save(model, Path(__file__).with_name(f"{name}.onnx"))
