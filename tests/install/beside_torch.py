"""Trains with an installed weft in PyTorch's process, alone or on several ranks.

Usage: python beside_torch.py MODULE..., which are imported first, in that order.
"""

import importlib
import re
import sys
from pathlib import Path

MODEL = Path(__file__).parents[2] / "examples/fashion_mnist/model.onnx"


def mapped(pattern):
    files = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    return {file for file in files if re.match(pattern, file.name)}


for name in sys.argv[1:]:
    importlib.import_module(name)
torch, weft = sys.modules["torch"], sys.modules["weft"]
assert Path(weft.__file__).is_relative_to(sys.prefix)

torch.manual_seed(0)
batch = {"image": torch.randn(16, 1, 28, 28), "label": torch.arange(16) % 10}
losses = []
with weft.Model(MODEL, batch, loss="cross-entropy", optimizer="adamw", lr=0.003) as model:
    for _ in range(30):
        losses.append(model.step(batch))
        # PyTorch's own oneDNN, BLAS and threads, between weft's steps.
        sums = torch.conv2d(torch.ones(8, 8, 32, 32), torch.ones(8, 8, 3, 3))
        assert sums.eq(8 * 3 * 3).all()
        assert (torch.ones(256, 256) @ torch.ones(256, 256)).eq(256).all()
assert losses[-1] < losses[0] / 2, losses

assert len(mapped(r"lib[gi]?omp\b")) == 1, mapped(r"lib[gi]?omp\b")
if weft.size() == 1:
    assert not mapped("libmpi"), mapped("libmpi")
else:
    assert mapped("libmpi") == {Path(sys.prefix, "lib/libmpi.so.40").resolve()}, mapped("libmpi")
if "mpi4py.MPI" in sys.modules:
    assert sys.modules["mpi4py.MPI"].COMM_WORLD.allreduce(1) == weft.size()
print(f"{weft.rank()} of {weft.size()}: from a loss of {losses[0]:.3f} to {losses[-1]:.3f}")
