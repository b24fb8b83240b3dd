"""PyTorch's tensors in a batch, and loading into a module. Skipped where there is no PyTorch."""

import copy

import onnx
import pytest

import networks
import weft
from reference import assert_close

torch = pytest.importorskip("torch")
nn = torch.nn

NETWORK = networks.perceptron()
DATA = networks.classes(12)


def perceptron(hidden=5, **more):
    return nn.ModuleDict({"first": nn.Linear(4, hidden), "second": nn.Linear(hidden, 3), **more})


def test_tensors_of_any_kind_and_a_loader_with_workers():
    x, label = map(torch.from_numpy, DATA.values())
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, label), 5, num_workers=1)
    negated = torch.complex(x, x).conj().imag
    forms = [x.T.contiguous().T[::2], x.bfloat16(), x > 0, x.clone().requires_grad_(), negated]
    with weft.Model(
        NETWORK.model.SerializeToString(), next(iter(loader)), loss="cross-entropy"
    ) as model:
        for form in forms:
            expected = NETWORK.forward(NETWORK.weights, form.float().numpy(force=True), None)
            assert_close(torch.from_dlpack(model.run(form)["y"]).numpy(), expected)
        with pytest.raises(weft.Refused, match="item 0 of the batch"):
            model.run(x.to_sparse())
        for batch in loader:
            model.step(batch)
        assert model.steps == 3


def test_loading_checks_first_and_keeps_types_and_ties():
    onnx.save(NETWORK.model, "model.onnx")
    with weft.Model("model.onnx", DATA, loss="cross-entropy") as model:
        for load in (model.load_into, lambda module: weft.load_into(module, "model.onnx")):
            module = perceptron(twin=nn.Linear(5, 3), unused=nn.PReLU()).double()
            module.twin.weight = module.second.weight
            assert load(module) == ["twin.bias", "unused.weight"]
            assert module.twin.weight is module.second.weight
            assert module.first.weight.dtype == torch.float64
            for name, array in NETWORK.weights.items():
                assert_close(module.state_dict()[name].numpy(), array)

            wider = nn.ModuleDict({"first": nn.Linear(4, 5), "second": nn.Linear(5, 4)})
            before = copy.deepcopy(wider)
            with pytest.raises(
                weft.Refused, match=r'"second.weight" has shape \[3, 5\], but \[4, 5'
            ):
                load(wider)
            assert torch.equal(wider.first.weight, before.first.weight)
            with pytest.raises(weft.Refused, match="no parameter"):
                load(nn.Linear(4, 5))
        with pytest.raises(weft.Refused, match=r"call model\.load_into"):
            weft.load_into(module, model)


def test_a_files_record_says_what_the_module_must_have():
    model = copy.deepcopy(NETWORK.model)
    weight, bias = model.graph.initializer[:2]
    weight.metadata_props.add(key="weft.role", value="parameter")
    weight.metadata_props.add(key="weft.aliases", value="twin.weight")
    onnx.save(model, "model.onnx")
    module = perceptron(twin=nn.Linear(4, 5, bias=False))
    assert weft.load_into(module, "model.onnx") == [bias.name, "second.weight", "second.bias"]
    assert_close(module.twin.weight.detach().numpy(), NETWORK.weights[weight.name])
    del module["first"], module["twin"]
    with pytest.raises(weft.Refused, match=r'no parameter or buffer "first\.weight"'):
        weft.load_into(module, "model.onnx")


def test_a_file_of_pytorchs_own_exporter():
    source, target = (nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 3)).eval() for _ in range(2))
    torch.onnx.export(source, (torch.zeros(2, 4),), "model.onnx", optimize=False, verbose=False)
    assert weft.load_into(target, "model.onnx") == []
    assert all(map(torch.equal, source.parameters(), target.parameters()))
    with pytest.raises(weft.Refused, match=r'no parameter or buffer "1\.'):
        weft.load_into(target[:1], "model.onnx")


def test_a_checkpoint_brings_its_run_to_a_module_with_other_random_weights():
    def build(seed, activation=nn.Tanh):
        torch.manual_seed(seed)
        return nn.Sequential(nn.Linear(4, 5).requires_grad_(False), activation(), nn.Linear(5, 3))

    x, label = batch = tuple(map(torch.from_numpy, DATA.values()))
    flags = {"loss": "cross-entropy", "optimizer": "sgd", "lr": 0.5, "momentum": 0.9}
    expected, rebuilt = build(0), build(1)
    with weft.Model(expected, batch, **flags) as model:
        model.step(batch)
        model.checkpoint("run")
    with weft.Model(rebuilt, batch, **flags) as model:
        model.set_lr(0.1)
        assert model.restore("run") == 1
        model.step(batch)
        model.checkpoint("next")
    with weft.Model(build(0, nn.ReLU), batch, **flags) as model:
        with pytest.raises(weft.Refused, match=r'open weft.Model\("next/checkpoints/module.onnx"'):
            model.restore("next")
        assert model.steps == 0
    with weft.Model("next/checkpoints/module.onnx", batch, **flags) as model:
        assert model.restore("next") == 2
        model.load_into(rebuilt)

    optimizer = torch.optim.SGD(expected.parameters(), momentum=0.9)
    for rate in (0.5, 0.1):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        nn.functional.cross_entropy(expected(x), label).backward()
        optimizer.step()
    torch.testing.assert_close(rebuilt.state_dict(), expected.state_dict())
