"""Writes the graphs of the benchmark's tiny workloads here, without their large weights.

Needs what bench/workloads.py needs: PYTHONPATH=bench python tests/launch/workloads/export.py
"""

import tempfile
from pathlib import Path

import onnx

from workloads import NAMES, workload

# The metadata that says what trains. The rest is large, and has local paths.
RECORD = "graph_signature", "folded_from", "fx_node"

for name in NAMES:
    with tempfile.TemporaryDirectory() as scratch:
        workload(name, "tiny").write(Path(scratch))
        model = onnx.load(Path(scratch, "model.onnx"))
    graph = model.graph
    values = *graph.input, *graph.output, *graph.initializer, *graph.value_info
    for part in graph, *graph.node, *values:
        for entry in list(part.metadata_props):
            if entry.key.rpartition(".")[2] not in RECORD:
                part.metadata_props.remove(entry)
    for value in list(graph.value_info):
        if not value.metadata_props:
            graph.value_info.remove(value)
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.raw_data) > 256:
            tensor.ClearField("raw_data")
    onnx.save(model, Path(__file__).with_name(f"{name}.onnx"))
