"""Exports and trains each architecture of the zoo, and compares the result with PyTorch's.

Beside the export's own check, three steps on batches of changing size must give PyTorch's losses
and weights, unless the model draws random numbers. The trained weights, loaded back, must then give
weft's outputs in PyTorch and in ONNX Runtime. A refusal is counted, and a wrong result fails.

Deep stacks of BatchNorm and ReLU on tiny batches magnify rounding. Where float32 differs, the steps
are therefore repeated in float64, and must then agree a hundred times more closely.
"""

import argparse
import copy
import fnmatch
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import onnxruntime
import torch
import torch.nn.functional as F
from zoo import ZOO

import weft
import weft.exporting

RATE = 0.02
BATCHES = (6, 4, 6)
LEAST_SHARE = 0.9


class Wrong(Exception):
    pass


def first_output(module, inputs):
    result = module(**inputs)
    if isinstance(result, dict):
        return next(iter(result.values()))
    return result if isinstance(result, torch.Tensor) else result[0]


def expect(what, found, expected, allowed):
    off = float((torch.as_tensor(found).double() - expected.detach().double()).norm())
    if not off <= allowed:
        raise Wrong(f"{what} is off by {off:.2g}, where {allowed:.2g} is allowed")


def stable_rate(module, inputs):
    """Some fresh models have such gradients that larger steps turn rounding into other losses."""
    module = copy.deepcopy(module)
    y = first_output(module, inputs)
    loss = F.mse_loss(y, torch.randn(y.shape))
    loss.backward()
    squares = sum(x.grad.square().sum() for x in module.parameters() if x.grad is not None)
    return min(RATE, float(0.1 * loss.detach() / squares))


def train_in_pytorch(module, draw, rate):
    """Returns the batches, with their labels, and the losses."""
    optimizer, batches, losses = torch.optim.SGD(module.parameters(), rate), [], []
    for size in BATCHES:
        inputs = draw(size)
        y = first_output(module, inputs)
        batches.append(inputs | {"label": torch.randn(y.shape)})
        losses.append(F.mse_loss(y, batches[-1]["label"]))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    return batches, torch.stack(losses).detach()


def is_random(module, inputs):
    module = copy.deepcopy(module)
    return any(
        not torch.equal(first_output(module, inputs), first_output(module, inputs))
        for _ in range(8)
    )


def expect_evaluation(module, probe, output, path):
    y = first_output(module.eval(), probe).detach()
    expect("the output", output, y, 1e-3 * float(y.norm()))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    feed = {name: x.numpy() for name, x in probe.items()}
    found = onnxruntime.InferenceSession(path, options).run(None, feed)[0]
    expect("ONNX Runtime's output", found, y, 1e-3 * float(y.norm()))


def compare(architecture, folder, dtype=torch.float32):
    torch.manual_seed(0)
    torch.set_default_dtype(dtype)
    module = architecture.build().train()
    before, expected = copy.deepcopy(module.state_dict()), copy.deepcopy(module)
    rate = stable_rate(module, architecture.draw(BATCHES[0]))
    batches, losses = train_in_pytorch(expected, architecture.draw, rate)
    probe = architecture.draw(3)
    with weft.Model(module, batches[0], loss="mse", optimizer="sgd", lr=rate, threads=1) as model:
        found = [model.step(batch) for batch in batches]
        output = next(iter(model.run(probe).values()))
        model.load_into(module)
        model.save(folder / "trained.onnx")
    if all(torch.equal(x, before[name]) for name, x in module.named_parameters()):
        raise Wrong("nothing trained")
    if dtype == torch.float32:  # ONNX Runtime has few kernels for float64
        expect_evaluation(module, probe, output, folder / "trained.onnx")
    if is_random(expected, probe):  # once trained, since a weight of 0 may hide a mask
        return "trains"
    share = 1 if dtype == torch.float32 else 1e-2
    try:
        expect("the losses", found, losses, share * 1e-3 * float(losses.norm()))
        for name, x in expected.state_dict().items():
            moved = float((x.double() - before[name].double()).norm())
            allowed = 0.05 * moved + 1e-6 * (1 + float(x.double().norm()))
            expect(name, module.state_dict()[name], x, share * allowed)
    except Wrong:
        if dtype == torch.float64:
            raise
        return compare(architecture, folder, torch.float64) + " in float64"
    return "trains as PyTorch"


def verdict_of(name):
    torch.set_num_threads(1)
    start = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        try:
            verdict, detail = compare(ZOO[name], Path(folder)), ""
        except weft.Refused as refusal:
            verdict, detail = "refused", str(refusal)
        except Exception as error:
            verdict, detail = "WRONG", f"{type(error).__name__}: {error}"
    print(f"{verdict:30}{name} ({time.process_time() - start:.0f} s) {detail}", flush=True)
    return verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("globs", nargs="*", default=["*"], help="of the architectures' names")
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    arguments = parser.parse_args()
    names = [name for name in ZOO if any(fnmatch.fnmatch(name, one) for one in arguments.globs)]
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("fork")) as pool:
        verdicts = dict(zip(names, pool.map(verdict_of, names), strict=True))
    trained = [name for name, verdict in verdicts.items() if verdict.startswith("trains")]
    for family in sorted({ZOO[name].family for name in names}):
        count = [sum(ZOO[name].family == family for name in some) for some in (trained, names)]
        print(f"{family}: {count[0]} of {count[1]}")
    wrong = list(verdicts.values()).count("WRONG")
    print(f"{len(trained)} of {len(names)} train, and {wrong} are wrong")
    return int(wrong > 0 or len(trained) < LEAST_SHARE * len(names))


if __name__ == "__main__":
    sys.exit(main())
