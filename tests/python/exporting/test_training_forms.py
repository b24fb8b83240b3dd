"""What PyTorch's own exporter loses trains as in PyTorch. An export takes seconds, so each module
holds many cases."""

import copy

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
import transformers
from modules import Net, assert_close, assert_trains_alike, linear
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm, weight_norm
from torch.utils.checkpoint import checkpoint

import weft


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x, strength):
        context.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return -context.strength * gradient, None


class ClippedSign(torch.autograd.Function):
    forward = staticmethod(lambda x: x.sign())
    setup_context = staticmethod(lambda context, inputs, _: context.save_for_backward(*inputs))
    backward = staticmethod(lambda context, g: g * (context.saved_tensors[0].abs() < 0.5))


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(y := x.softmax(1))
        return y

    @staticmethod
    def backward(context, gradient):
        (y,) = context.saved_tensors
        return y * (gradient - (gradient * y).sum(1, keepdim=True))


def rows(*sizes, shape=(6,)):
    return [torch.randn(size, *shape) for size in sizes]


def test_gradients_stop_and_turn_where_they_do_in_pytorch():
    def forward(m, x):
        with torch.no_grad():
            y = m.silent(x) * m.shared(x)
        y = y + m.frozen(m.shared(x)) + m.tied(x) * m.detached(x).detach() + m.by_data(x).data
        y = y + Reverse.apply(m.reversed(x), 0.5) + ClippedSign.apply(m.signs(x))
        y = y + Softmax.apply(m.soft(x)) + checkpoint(m.again, x, use_reentrant=False)
        y = y + m.table(m.chooser(x).argmax(1) % 3) + x @ m.listed[0]
        return (y + m.auxiliary(x) if m.training else y).view(len(x), -1)

    names = "silent shared frozen tied detached by_data reversed signs soft again chooser auxiliary"
    module = Net(forward, **{name: linear() for name in names.split()}, unused=linear())
    module.table = nn.Embedding(3, 6, padding_idx=1)
    module.frozen.requires_grad_(False)
    module.tied.weight = module.shared.weight
    module.listed = [module.again.weight]
    assert_trains_alike(module, rows(8, 1, 5))


class Habits(nn.Module):
    """Caches, a train() of its own, and a layer that PyTorch does not know of."""

    def __init__(self):
        super().__init__()
        self.layer, self.norm, self.hidden = linear(), nn.BatchNorm1d(6), [linear()]
        self.gate, self.cache = nn.Parameter(torch.tensor([1.0, 0.0, -1.0] * 2)), None
        self.register_buffer("positions", None)
        self.notes = self.layer.notes = {}
        self.real, self.imaginary = map(nn.Parameter, torch.randn(6, 2).unbind(1))

    def train(self, mode=True):
        super().train(mode).norm.eval()
        return self

    def forward(self, x):
        if self.positions is None:
            self.positions = torch.arange(6.0)
        if self.training or self.cache is None:
            self.cache = self.layer.weight.tanh()
        weight, self.cache = self.cache, None if self.training else self.cache
        y = self.norm(x @ weight) * (1 + self.gate) + self.hidden[0](x) + self.positions
        self.notes["skip"] = x * self.real + self.imaginary
        y = y + self.layer.notes.pop("skip", 0)
        y = y + self.gate.clamp(0, 1) + F.hardtanh(self.gate) + F.relu6(self.gate)
        return torch.distributions.Normal(y, y.exp()).entropy().squeeze(1)


def test_habits_of_real_modules():
    module = Habits()
    module.hidden[0].requires_grad_(False)
    assert_trains_alike(module, rows(4, 3))


def test_a_frozen_weight_that_is_woken_follows_a_custom_backward():
    module = Net(lambda m, x: m.head(Reverse.apply(m.trunk(x), 1)), trunk=linear(), head=linear())
    x = torch.randn(4, 6)
    expected = torch.autograd.grad(F.mse_loss(module(x), x), module.trunk.bias)[0]
    module.trunk.requires_grad_(False)
    with weft.Model(module, (x, x), loss="mse", train="trunk.*") as model:
        assert_close(model.gradients((x, x))[1]["trunk.bias"], expected)


def test_buffers_change_as_in_pytorch():
    def forward(m, x):
        h = m.convolution(x)
        y = m.twice(h) * m.twice(h.tanh()) + m.cumulative(h) + m.instance(h) + m.fixed(h)
        y = y + m.bare(h) + m.watched(h) + m.watched.running_var.unsqueeze(1)
        if m.training:
            m.calls += 1
            m.average = 0.9 * m.average + 0.1 * h.detach().mean((0, 2))
            m.by_data.data = m.by_data + h.mean()
            with torch.no_grad():
                m.least.copy_(torch.minimum(m.least, h.amin()))
        return m.head(y.mean(2) * m.average + m.least + m.by_data) / m.calls, m.aside(h)

    norms = {name: nn.BatchNorm1d(4) for name in ("twice", "fixed", "watched", "aside")}
    norms["cumulative"] = nn.BatchNorm1d(4, momentum=None, affine=False)
    norms["bare"] = nn.BatchNorm1d(4, track_running_stats=False)
    norms["instance"] = nn.InstanceNorm1d(4, affine=True, track_running_stats=True)
    buffers = {"calls": torch.tensor(1), "average": torch.ones(4), "by_data": torch.zeros(())}
    buffers["least"] = torch.tensor(torch.inf)
    layers = {
        "convolution": weight_norm(nn.Conv1d(2, 4, 3)),
        "head": spectral_norm(nn.Linear(4, 3)),
    }
    module = Net(forward, **norms, **buffers, **layers)
    module.fixed.eval()
    assert_trains_alike(module, [torch.randn(8, 2, 9), torch.randn(3, 2, 12), torch.randn(8, 2, 9)])


def test_sequence_layers_take_any_length():
    def forward(m, ids):
        x = m.table(ids)
        y, (last, _) = m.lstm(x)
        z = m.rnn(m.gru(x.transpose(0, 1))[0])[0].transpose(0, 1)
        attended = m.attention(y, z, z, key_padding_mask=ids == 0, need_weights=False)[0]
        heads = y.unflatten(2, (2, 3)).transpose(1, 2)
        one = heads[:, :1]
        causal = F.scaled_dot_product_attention(heads, one, one, is_causal=True, enable_gqa=True)
        mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
        attended = m.encoder(attended, mask)
        return attended + causal.transpose(1, 2).flatten(2) + (m.bag(ids) + last.mean())[:, None]

    module = Net(
        forward,
        table=nn.Embedding(9, 6),
        bag=nn.EmbeddingBag(9, 6, padding_idx=0),
        lstm=nn.LSTM(6, 3, 2, batch_first=True, bidirectional=True),
        gru=nn.GRU(6, 6, bias=False),
        rnn=nn.RNN(6, 6),
        encoder=nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 4, 0, batch_first=True), 1),
        attention=nn.MultiheadAttention(6, 2, batch_first=True),
    )
    batches = [torch.randint(9, shape) for shape in ((4, 5), (3, 7), (1, 2))]
    assert_trains_alike(module, [ids.index_fill(1, torch.tensor(0), 1) for ids in batches])


def test_operators_that_the_exporter_lacks():
    def forward(m, x):
        h = F.pixel_unshuffle(m.convolution(x), 2)
        y = F.adaptive_avg_pool2d(h, 3) + F.adaptive_max_pool2d(h, 3) + F.adaptive_avg_pool2d(h, 1)
        y = y[:, :, 0] + F.adaptive_max_pool2d(h, 1)[:, :, 0]
        y = torch.cdist(y, m.codes) + y.cumprod(2) + y.median(2, keepdim=True).values
        ids = (y[:, 2] > y[:, 3]).long()
        means = y[:, 0].scatter_reduce(1, ids, y[:, 1], "mean", include_self=False)
        y = y.index_add(0, ids[:, 0], y) + means[:, None]
        y = y + F.interpolate(h.roll(5, 3), (46, 3))[:, :, 23:26].mean(2, keepdim=True)[:, :, 0]
        return y + (m.ties * x.mean()).max(0).values

    parts = {"codes": nn.Parameter(torch.randn(3, 3)), "ties": nn.Parameter(torch.ones(2))}
    module = Net(forward, convolution=nn.Conv2d(2, 2, 1), **parts)
    assert_trains_alike(module, [torch.randn(4, 2, 8, 10), torch.randn(3, 2, 28, 4)])


def test_experts_of_transformers_as_they_are():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 9}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "tie_word_embeddings": True}
    config = transformers.MixtralConfig(**sizes, **heads, initializer_range=0.3)
    inner = transformers.MixtralForCausalLM(config)
    module = Net(lambda m, ids: m.inner(ids).logits, inner=inner)
    assert_trains_alike(module, [torch.randint(9, (4, 5)), torch.randint(9, (2, 3))])
    assert inner.config.use_cache


def test_random_layers_draw_in_training_only(tmp_path):
    def forward(m, x):
        y = m.lstm(x)[0] + m.layers(x) + F.dropout(x * 1, 0.3, m.training, inplace=True)
        y = y + F.scaled_dot_product_attention(x, x, x, dropout_p=0.2 * m.training)
        if not m.training or torch.rand([]) < 0.0:
            return y
        y = y + m.scale(x) * torch.randn_like(x) + torch.empty_like(x).uniform_(-1, 1)
        y = y + F.gumbel_softmax(y, hard=True) + torch.normal(y, 0.1) + torch.randint(3, y.shape)
        picked = torch.multinomial(y[:, 0].softmax(1), 2)
        return y[:, torch.randperm(y.shape[1])] + picked.sum(1)[:, None, None]

    layers = nn.Sequential(linear(), nn.Dropout1d(), nn.AlphaDropout(), nn.RReLU())
    lstm = nn.LSTM(6, 6, 2, dropout=0.5, batch_first=True)
    module, x = Net(forward, lstm=lstm, layers=layers, scale=linear()), torch.randn(4, 5, 6)
    weft.export(module, x, tmp_path / "model.onnx")
    with weft.Model(tmp_path / "model.onnx", (x, x), loss="mse", lr=0) as model:
        assert model.step((x, x)) != model.step((x, x))
        assert_close(model.run(x)["output"], module.eval()(x))


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm = linear(), nn.BatchNorm1d(6)
        self.history = []

    def forward(self, features, labels=None, *, doubled=False):
        logits = self.norm(self.layer(features)) * (2 if doubled else 1)
        self.history.append(logits)
        weight = torch.arange(1.0, 7.0)
        loss = F.cross_entropy(logits, labels, weight, label_smoothing=0.2)
        loss = loss + F.cross_entropy(logits, features.softmax(1), label_smoothing=0.1)
        return {"loss": loss, "logits": logits, "features": (features, None, "text")}


def test_keywords_and_named_outputs_and_the_module_stays_as_it_was(tmp_path):
    module = Scorer().eval().to(torch.bfloat16)
    module.layer.weight.grad = gradient = torch.ones_like(module.layer.weight)
    before, memory = copy.deepcopy(module.state_dict()), module.layer.weight.data_ptr()
    batch = {"labels": torch.tensor([0, 5, -100, 2]), "features": np.float32(np.eye(4, 6))}
    state = torch.get_rng_state()
    with torch.no_grad():
        weft.export(module, batch | {"doubled": True}, tmp_path / "new" / "model.onnx")

    assert torch.equal(state, torch.get_rng_state())
    assert (module.training, module.history) == (False, [])
    assert module.layer.weight.grad is gradient
    assert module.layer.weight.data_ptr() == memory
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert [file.name for file in (tmp_path / "new").iterdir()] == ["model.onnx"]
    written = onnx.load(tmp_path / "new" / "model.onnx")
    onnx.checker.check_model(written, full_check=True)
    assert [port.name for port in written.graph.output] == ["loss", "logits", "features.0"]
    assert __file__.encode() not in written.SerializeToString()
    with weft.Model(tmp_path / "new" / "model.onnx", batch, loss="output:loss") as model:
        tensors = torch.tensor(batch["features"]), batch["labels"]
        expected = module.float().train()(*tensors, doubled=True)["loss"]
        assert_close(model.step(batch), expected)


def test_a_size_that_took_another_branch_is_refused_and_not_computed():
    module = Net(lambda m, x: m.a(x if x.shape[1] <= 8 else -x).squeeze(), a=linear())
    with weft.Model(module, torch.randn(4, 5, 6)) as model:
        x = torch.randn(2, 8, 6)
        assert_close(model.run(x)["output"], module(x))
        with pytest.raises(weft.Refused, match=r"x\.shape\[1\] <= 8.*test_training_forms\.py"):
            model.run(torch.randn(2, 9, 6))


def test_convolutions_take_batches_on_both_sides_of_where_pytorch_changes_kernels():
    module = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Conv2d(4, 4, 1))
    assert_trains_alike(module, [torch.randn(samples, 2, 5, 5) for samples in (16, 3)])
