"""Architectures of transformers, timm and torchvision at tiny sizes, with random weights.

Sizes are changed, and little else. Some models lose their dropout, since one without randomness
can be compared more closely.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import timm
import torch
import torchvision.models as tv
import transformers
from torchvision.models.convnext import CNBlockConfig
from torchvision.models.efficientnet import FusedMBConvConfig, MBConvConfig
from torchvision.models.resnet import BasicBlock, Bottleneck

CLASSES, VOCABULARY = 5, 60


@dataclass
class Architecture:
    family: str
    build: Callable[[], torch.nn.Module]
    draw: Callable[[int], dict]  # the inputs of a batch of so many samples


def pictures(side, name="x", frames=()):
    return lambda n: {name: torch.randn(n, 3, *frames, side, side)}


def texts(n, decoder=False, length=None):
    """Each batch size has a length of its own, and texts are padded on the right."""
    length = length or n + 6
    mask = (torch.arange(length) < torch.randint(3, length + 1, [n, 1])).long()
    batch = {"input_ids": torch.randint(4, VOCABULARY, mask.shape) * mask, "attention_mask": mask}
    return batch | (
        {"decoder_input_ids": torch.randint(4, VOCABULARY, [n, n + 1])} if decoder else {}
    )


def waves(n):
    return {"input_values": torch.randn(n, 400 + 40 * n)}


def spectra(name, *shape, decoder=True):
    def draw(n):
        ids = {"decoder_input_ids": torch.randint(4, VOCABULARY, [n, n + 1])} if decoder else {}
        return {name: torch.randn(n, *shape), **ids}

    return draw


def pretrained_class(name, settings):
    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings))


def hugging_face(family, draw, common, models):
    return {
        f"transformers/{name}": Architecture(
            family, partial(pretrained_class, name, common | settings), draw
        )
        for name, settings in models.items()
    }


SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4}
TEXT = SIZES | {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | {"num_key_value_heads": 2, "max_position_embeddings": 64}
STEADY = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
BART = {"vocab_size": VOCABULARY, "d_model": 32, "pad_token_id": 0, "decoder_start_token_id": 1}
BART |= {"bos_token_id": 1, "eos_token_id": 2}
for side in ("encoder", "decoder"):
    BART |= {f"{side}_layers": 1, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 48}
T5 = {
    "vocab_size": VOCABULARY,
    "d_model": 32,
    "d_kv": 8,
    "d_ff": 48,
    "num_layers": 2,
    "num_heads": 4,
}
WAVE = SIZES | {"conv_dim": (16, 16), "conv_stride": (5, 4), "conv_kernel": (10, 8)}
WAVE |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2, "num_labels": CLASSES}
PLAIN_WAVE = {"layerdrop": 0.0, "apply_spec_augment": False}
IMAGE = SIZES | {"image_size": 32, "patch_size": 8, "num_labels": CLASSES}

ZOO = {}
ZOO |= hugging_face(
    "text",
    texts,
    TEXT,
    {
        "BertForSequenceClassification": {},
        "RobertaForMaskedLM": STEADY,
        "DistilBertForTokenClassification": {"hidden_dim": 48},
        "AlbertForMaskedLM": {"embedding_size": 16},
        "ElectraForTokenClassification": {"embedding_size": 16} | STEADY,
        "DebertaV2ForMaskedLM": {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}
        | STEADY,
        "ModernBertForMaskedLM": {"local_attention": 4, "cls_token_id": 1, "sep_token_id": 2},
        "MPNetForMaskedLM": STEADY,
        "ConvBertForMaskedLM": {"embedding_size": 32} | STEADY,
        "GPT2LMHeadModel": {},
        "GPTNeoXForCausalLM": {},
        "GPTJForCausalLM": {"rotary_dim": 4},
        "OPTForCausalLM": {"ffn_dim": 48, "word_embed_proj_dim": 32, "dropout": 0.0},
        "BloomForCausalLM": {},
        "FalconForCausalLM": {},
    },
)
ZOO |= hugging_face(  # its Python loop over the positions fixes the length
    "text", partial(texts, length=6), TEXT, {"MambaForCausalLM": {"num_hidden_layers": 1}}
)
ZOO |= hugging_face(
    "text",
    texts,
    DECODER,
    {
        "LlamaForCausalLM": {"tie_word_embeddings": True},
        "LlamaForSequenceClassification": {},
        "MistralForCausalLM": {"sliding_window": 4},
        "Qwen2ForCausalLM": {},
        "Qwen3ForCausalLM": {"head_dim": 8},
        "Gemma2ForCausalLM": {"head_dim": 8, "sliding_window": 4},
        "Gemma3ForCausalLM": {"head_dim": 8, "sliding_window": 4},
        "PhiForCausalLM": {},
        "Phi3ForCausalLM": {},
        "Olmo2ForCausalLM": {},
        "CohereForCausalLM": {},
        "Starcoder2ForCausalLM": {},
    },
)
ZOO |= hugging_face(
    "text",
    partial(texts, decoder=True),
    {},
    {
        "T5ForConditionalGeneration": T5,
        "MT5ForConditionalGeneration": T5 | {"dropout_rate": 0.0},
        "BartForConditionalGeneration": BART,
        "MarianMTModel": BART | {"dropout": 0.0, "decoder_vocab_size": VOCABULARY},
        "PegasusForConditionalGeneration": BART | {"dropout": 0.0},
    },
)
ZOO |= hugging_face(
    "experts",
    texts,
    DECODER,
    {
        "MixtralForCausalLM": {"num_local_experts": 4},
        "Qwen2MoeForCausalLM": EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 16},
        "Qwen3MoeForCausalLM": EXPERTS | {"num_experts": 4},
        "OlmoeForCausalLM": {"num_experts": 4, "num_experts_per_tok": 2},
        "GraniteMoeForCausalLM": {"num_local_experts": 4},
        "GptOssForCausalLM": {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 8},
        "DeepseekV3ForCausalLM": EXPERTS
        | {"n_routed_experts": 8, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 1}
        | {"kv_lora_rank": 8, "q_lora_rank": 8, "num_key_value_heads": 4}
        | {"qk_rope_head_dim": 4, "qk_nope_head_dim": 4, "v_head_dim": 8},
    },
)
ZOO |= hugging_face(
    "experts",
    partial(texts, decoder=True),
    T5,
    {
        "SwitchTransformersForConditionalGeneration": {"num_experts": 4, "num_decoder_layers": 2}
        | {"num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1}
    },
)
ZOO |= hugging_face(
    "speech",
    waves,
    WAVE,
    {
        "Wav2Vec2ForSequenceClassification": {},
        "Wav2Vec2ForCTC": PLAIN_WAVE,
        "HubertForSequenceClassification": PLAIN_WAVE,
        "WavLMForSequenceClassification": PLAIN_WAVE,
        "Wav2Vec2ConformerForSequenceClassification": PLAIN_WAVE
        | {"conv_depthwise_kernel_size": 5},
    },
)
ZOO |= hugging_face(
    "speech",
    spectra("input_features", 8, 20),
    BART,
    {"WhisperForConditionalGeneration": {"num_mel_bins": 8, "max_source_positions": 10}},
)
ZOO |= hugging_face(
    "speech",
    spectra("input_features", 20, 8),
    BART,
    {"Speech2TextForConditionalGeneration": {"input_feat_per_channel": 8, "conv_channels": 16}},
)
ZOO |= hugging_face(
    "speech",
    spectra("input_values", 36, 26, decoder=False),
    SIZES,
    {"ASTForAudioClassification": {"max_length": 36, "num_mel_bins": 26}},
)
ZOO |= hugging_face(
    "vision",
    pictures(32, "pixel_values"),
    {"num_labels": CLASSES},
    {
        "ViTForImageClassification": IMAGE,
        "Dinov2ForImageClassification": IMAGE,
        "BeitForImageClassification": IMAGE | {"use_relative_position_bias": True},
        "SwinForImageClassification": {"image_size": 32, "embed_dim": 8, "depths": [2, 1]}
        | {"num_heads": [2, 2], "window_size": 4},
        "ConvNextV2ForImageClassification": {"hidden_sizes": [8, 16], "depths": [1, 1]}
        | {"num_stages": 2},
        "ResNetForImageClassification": {"hidden_sizes": [16, 32], "depths": [1, 1]},
        "SegformerForSemanticSegmentation": {"hidden_sizes": [8, 16], "depths": [1, 1]}
        | {"num_encoder_blocks": 2, "num_attention_heads": [1, 2], "decoder_hidden_size": 16},
        "CLIPForImageClassification": {"vision_config": IMAGE},
    },
)

VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 4}
STAGES = {"depths": (1, 1, 1, 1)}
for name, (side, settings) in {
    "test_resnet": (64, {}),
    "test_efficientnet": (64, {}),
    "test_efficientnet_gn": (64, {}),
    "test_efficientnet_evos": (64, {}),
    "test_byobnet": (64, {}),
    "test_nfnet": (64, {}),
    "test_convnext": (64, {"drop_path_rate": 0.2}),
    "test_mambaout": (64, {}),
    "tf_mobilenetv3_small_minimal_100": (64, {}),
    "resnetv2_18": (64, {"layers": [1, 1, 1, 1], "channels": (16, 16, 32, 32)}),
    "resnest14d": (64, {"channels": (16, 16, 32, 32)}),
    "vit_tiny_patch16_224": (32, VIT | {"drop_path_rate": 0.1, "patch_drop_rate": 0.25}),
    "deit_tiny_distilled_patch16_224": (32, VIT),
    "eva02_tiny_patch14_224": (32, VIT),
    "cait_xxs24_224": (32, VIT),
    "xcit_nano_12_p8_224": (32, VIT),
    "mixer_s16_224": (32, {"img_size": 32}),
    "swinv2_tiny_window8_256": (
        32,
        {"img_size": 32, "window_size": 4, "embed_dim": 16, "depths": (2, 1), "num_heads": (2, 2)},
    ),
    "edgenext_xx_small": (64, STAGES | {"dims": (8, 16, 16, 32)}),
    "pvt_v2_b0": (64, STAGES | {"embed_dims": (8, 16, 20, 32)}),
}.items():
    build = partial(timm.create_model, name, num_classes=CLASSES, **settings)
    ZOO[f"timm/{name}"] = Architecture("vision", build, pictures(side))

ONE_EACH = [1, 1, 1, 1]
for name, (build, draw) in {
    "resnet": (partial(tv.ResNet, BasicBlock, ONE_EACH), pictures(64)),
    "resnext": (
        partial(tv.ResNet, Bottleneck, ONE_EACH, groups=4, width_per_group=4),
        pictures(64),
    ),
    "alexnet": (tv.alexnet, pictures(64)),
    "squeezenet": (tv.squeezenet1_1, pictures(64)),
    "densenet": (partial(tv.DenseNet, 8, (2, 2), 16), pictures(32)),
    "googlenet": (partial(tv.googlenet, init_weights=False), pictures(64)),
    "shufflenet_v2": (partial(tv.ShuffleNetV2, [2, 1, 1], [8, 16, 16, 32, 32]), pictures(64)),
    "mobilenet_v2": (
        partial(tv.MobileNetV2, inverted_residual_setting=[[1, 8, 1, 1], [4, 16, 2, 2]]),
        pictures(32),
    ),
    "efficientnet_v2": (
        partial(
            tv.EfficientNet,
            [FusedMBConvConfig(1, 3, 1, 8, 8, 1), MBConvConfig(4, 3, 2, 8, 16, 2)],
            0.2,
        ),
        pictures(32),
    ),
    "convnext": (
        partial(tv.ConvNeXt, [CNBlockConfig(8, 16, 1), CNBlockConfig(16, None, 2)]),
        pictures(32),
    ),
    "vision_transformer": (partial(tv.VisionTransformer, 32, 8, 2, 4, 32, 48), pictures(32)),
    "swin": (partial(tv.SwinTransformer, [4, 4], 8, [2, 1], [2, 2], [4, 4]), pictures(32)),
    "r3d": (
        partial(
            tv.video.VideoResNet,
            tv.video.resnet.BasicBlock,
            [tv.video.resnet.Conv3DSimple] * 4,
            ONE_EACH,
            tv.video.resnet.BasicStem,
        ),
        pictures(32, frames=[4]),
    ),
    "lraspp": (
        partial(tv.segmentation.lraspp_mobilenet_v3_large, weights_backbone=None),
        pictures(64, "input"),
    ),
}.items():
    ZOO[f"torchvision/{name}"] = Architecture("vision", partial(build, num_classes=CLASSES), draw)
