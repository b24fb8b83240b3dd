"""The shared library and its headers, as other languages see them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from command import BUILD, LIBRARY, ROOT, client_environment


def run(*arguments, **options):
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=60, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_numpy_exchanges_tensors_through_dlpack():
    def rows(name, width):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", width])

    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Tanh", ["product"], ["y"]),
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("MatMul", ["x", "v"], ["aside"]),
    ]
    w = numpy_helper.from_array(np.zeros((3, 2), np.float32), "w")
    v = numpy_helper.from_array(np.ones((3, 2048), np.float32), "v")
    outputs = [rows("y", 2), rows("flat", 3), rows("aside", 2048)]
    graph = helper.make_graph(nodes, "g", [rows("x", 3)], outputs, [w, v])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, "model.onnx", save_as_external_data=True, location="v.data")

    client = Path(__file__).with_name("dlpack_client.py")
    environment = client_environment()
    assert run(sys.executable, client, LIBRARY, "model.onnx", env=environment) == "exchanged\n"


@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
def test_headers_are_cxx_and_need_no_mpi():
    headers = sorted((ROOT / "include/weft").glob("*.h"))
    text = "".join(header.read_text() for header in headers)
    initializers = re.findall(r"#define (WEFT_\w+_OPTIONS) ", text)
    assert "WEFT_MODEL_OPTIONS" in initializers
    Path("all.cpp").write_text(
        "".join(f"#include <weft/{header.name}>\n" for header in headers)
        + "".join(f"auto options{i} = {name};\n" for i, name in enumerate(initializers))
    )
    dlpack = re.search(r"WEFT_dlpack_HEADERS:PATH=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
    flags = "-std=c++11 -Wall -Wextra -Wpedantic -Werror -fsyntax-only -MD -MF included"
    run("c++", *flags.split(), "-I", ROOT / "include", "-idirafter", dlpack, "all.cpp")
    assert "mpi.h" not in Path("included").read_text()
