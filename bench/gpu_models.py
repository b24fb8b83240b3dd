"""Five models that people train on GPUs, at full size and with random weights.

They are GPT-2 124M, a Llama of 400M weights, BERT base, ResNet-50 and a DLRM. Needs what
workloads.py needs, with transformers and torchvision.
"""

from functools import partial

import numpy as np
import torchvision
import transformers
from torch import Tensor, nn

from workloads import Arrays, Dlrm, Workload, images, impressions

STEPS = 14
TABLE_HEIGHT = 200_000


class LanguageModel(nn.Module):
    def __init__(self, config: transformers.PretrainedConfig) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_config(config)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(input_ids=tokens, use_cache=False).logits


class TextClassifier(nn.Module):
    def __init__(self, config: transformers.PretrainedConfig) -> None:
        super().__init__()
        self.model = transformers.AutoModelForSequenceClassification.from_config(config)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.model(input_ids=tokens, attention_mask=mask).logits


def packed_texts(length: int, vocabulary: int, samples: int) -> Arrays:
    """Every position has a label."""
    text = np.random.default_rng(0).zipf(1.2, (samples, length + 1)) % vocabulary
    return {
        "tokens": np.ascontiguousarray(text[:, :-1]),
        "label": np.ascontiguousarray(text[:, 1:]),
    }


def padded_texts(length: int, vocabulary: int, samples: int) -> Arrays:
    random = np.random.default_rng(0)
    ends = random.integers(length // 8, length, (samples, 1), endpoint=True)
    mask = np.int64(np.arange(length) < ends)
    tokens = mask * (random.zipf(1.2, (samples, length)) % vocabulary)
    return {"tokens": tokens, "mask": mask, "label": random.integers(2, size=samples)}


def gpu_models(tiny: bool = False, dropout: float = 0) -> dict[str, Workload]:
    """Tiny ones are for trying a script out on a CPU. With dropout, losses cannot be compared."""

    def pick(full: int, small: int) -> int:
        return small if tiny else full

    gpt2 = transformers.GPT2Config(
        n_layer=pick(12, 1),
        n_embd=pick(768, 96),
        attn_pdrop=dropout,
        embd_pdrop=dropout,
        resid_pdrop=dropout,
    )
    llama = transformers.LlamaConfig(
        hidden_size=pick(2048, 128),
        intermediate_size=pick(5632, 256),
        num_hidden_layers=pick(6, 1),
        num_attention_heads=16,
        num_key_value_heads=4,
    )
    bert = transformers.BertConfig(
        num_hidden_layers=pick(12, 1),
        hidden_size=pick(768, 96),
        attention_probs_dropout_prob=dropout,
        hidden_dropout_prob=dropout,
    )

    def language_model(
        name: str, config: transformers.PretrainedConfig, length: int, batch: int
    ) -> Workload:
        data = partial(packed_texts, pick(length, 16), config.vocab_size)
        return Workload(
            name, partial(LanguageModel, config), data, pick(batch, 4), STEPS, "adamw", 1e-4
        )

    reviews = partial(padded_texts, pick(256, 16), bert.vocab_size)
    resnet50 = partial(torchvision.models.resnet50, num_classes=100, zero_init_residual=True)
    side = pick(224, 32)
    pictures, clicks = partial(images, (3, side, side), 100), partial(impressions, TABLE_HEIGHT)
    dlrm = partial(Dlrm, TABLE_HEIGHT, pick(128, 8))
    models = (
        language_model("gpt2", gpt2, 1024, 16),
        language_model("llama", llama, 2048, 4),
        Workload("bert", partial(TextClassifier, bert), reviews, pick(64, 4), STEPS, "adamw", 1e-6),
        Workload("resnet50", resnet50, pictures, pick(128, 4), STEPS, "sgd", 1e-3),
        Workload("dlrm", dlrm, clicks, pick(32768, 64), 3 * STEPS, "adagrad", 1e-3, "bce"),
    )
    return {model.name: model for model in models}
