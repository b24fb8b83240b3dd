"""The flags that choose each back end's kernels. CUDA's run on the stand-in, or with TEST_ON_GPU
set on a GPU."""

import os

import pytest

from command import BUILD

STAND_IN = BUILD / "tests/cuda/libcuda_stand_in.so"


def flags_for(backend, monkeypatch):
    if backend != "cuda":
        return "--device cpu" + (" --kernels portable" if backend == "portable" else "")
    if "TEST_ON_GPU" not in os.environ:
        if not STAND_IN.exists():
            pytest.skip("built without CUDA")
        monkeypatch.setenv("WEFT_CUDA_MODULE", str(STAND_IN))
    return "--device cuda"
