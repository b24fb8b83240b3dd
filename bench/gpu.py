"""Times the models of gpu_models.py on one GPU, beside PyTorch eager and compiled.

Needs what gpu_models.py needs, and `weft` on PATH or in $WEFT. Neither side uses TF32. Exits 1
unless weft is as fast as PyTorch's best everywhere, and its late losses are PyTorch's.
"""

import argparse
import math
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from gpu_models import gpu_models
from workloads import Timing, Workload, time_pytorch, time_weft

LOSS_TOLERANCE = 0.05
MODES = ("eager", "default", "reduce-overhead")  # the last two are torch.compile's


def time_peer(job: Workload, device: str, mode: str, precision: str) -> Timing | None:
    """In a process of its own, which gives the GPU's memory back and may crash."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        compile_mode = None if mode == "eager" else mode
        running = pool.submit(
            time_pytorch, job, device, compile_mode=compile_mode, bf16=precision == "bf16"
        )
        if problem := running.exception():
            print(f"  PyTorch {mode} failed: {problem!s:.300}", flush=True)
        return None if problem else running.result()


def compare(job: Workload, folder: Path, precision: str, arguments: argparse.Namespace) -> bool:
    print(f"{job.name}, {precision}, batch {job.batch}", flush=True)
    device, ours = "cpu" if arguments.tiny else "cuda", None
    try:
        ours = time_weft(job, folder, "--device", device, "--precision", precision)
        print(f"  weft {1e3 * ours.seconds:.2f} ms, late loss {ours.late_loss:.4f}", flush=True)
    except RuntimeError as problem:
        print(f"  {problem}", flush=True)
    peers = []
    for mode in arguments.modes:
        if peer := time_peer(job, device, mode, precision):
            peers.append(peer)
            figures = f"{1e3 * peer.seconds:.2f} ms, late loss {peer.late_loss:.4f}"
            print(f"  PyTorch {mode} {figures}", flush=True)
    if not ours or not peers:
        return False
    ratio = min(peer.seconds for peer in peers) / ours.seconds
    alike = math.isclose(ours.late_loss, peers[0].late_loss, rel_tol=LOSS_TOLERANCE)
    print(f"  {ratio:.2f} times PyTorch's best{'' if alike else ', BUT THE LOSSES DIFFER'}")
    return alike and ratio >= 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    names = list(gpu_models())
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--precisions", nargs="+", choices=["f32", "bf16"], default=["bf16"])
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES[:2], help="of PyTorch")
    parser.add_argument("--tiny", action="store_true", help="try the script out on a CPU")
    arguments = parser.parse_args()
    met = []
    for name in arguments.models:
        job = gpu_models(arguments.tiny)[name]
        with tempfile.TemporaryDirectory() as scratch:
            job.write(Path(scratch))
            met += [compare(job, Path(scratch), each, arguments) for each in arguments.precisions]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
