"""The refactors, each with arguments that make its model small."""

from __future__ import annotations

from typing import NamedTuple


class Case(NamedTuple):
    name: str
    old: str  # Releases.
    new: str
    module: str
    call: str
    input: tuple[int, ...]  # Two axes are token ids, more are floats.


def _transformers(name: str, model: str, config: str, shape: tuple[int, ...]) -> Case:
    family = name.partition("-")[0]
    module = f"transformers.models.{family}.modeling_{family}"
    releases = "transformers==4.57.1", "transformers==5.27.1"
    return Case(name, *releases, module, f"{model}({config})", shape)


def _timm(family: str, old: str, call: str, size: int) -> Case:
    module = f"timm.models.{family}"
    return Case(family, f"timm=={old}", "timm==1.0.32", module, call, (2, 3, size, size))


IMAGE, PHOTO, VIDEO, TOKENS = (2, 3, 32, 32), (2, 3, 64, 64), (2, 4, 3, 32, 32), (2, 7)

_LAYERS = "hidden_size=16, num_hidden_layers=2, num_attention_heads=2"
_ENCODER = f"{_LAYERS}, intermediate_size=24"
_PATCHES = "image_size=32, patch_size=8"
_VIT = f"{_ENCODER}, {_PATCHES}"
_TEXT = f"{_ENCODER}, vocab_size=50, pad_token_id=0, bos_token_id=1, eos_token_id=2"
_DECODER = f"{_TEXT}, num_key_value_heads=1"
_DETR = (
    "d_model=32, encoder_layers=2, decoder_layers=2, encoder_attention_heads=2, "
    "decoder_attention_heads=2, encoder_ffn_dim=24, decoder_ffn_dim=24, num_queries=5, num_labels=3"
)
_RESNET = (
    "use_timm_backbone=False, use_pretrained_backbone=False, backbone=None, "
    "backbone_config=dict(model_type='resnet', embedding_size=8, hidden_sizes=[8, 16, 24, 32], "
    "depths=[1, 1, 1, 1], out_indices=[2, 3, 4])"
)
_SWIN = "img_size=32, patch_size=2, embed_dim=8, depths=(2, 2, 2), num_heads=(2, 2, 2)"

# fmt: off
CASES = [
    _transformers("audio_spectrogram_transformer", "ASTForAudioClassification",
        f"ASTConfig({_ENCODER}, max_length=36, num_mel_bins=26)", (2, 36, 26)),
    _transformers("beit", "BeitForImageClassification",
        f"BeitConfig({_VIT}, use_relative_position_bias=True)", IMAGE),
    _transformers("beit-segmentation", "BeitForSemanticSegmentation",
        f"BeitConfig({_PATCHES}, hidden_size=16, num_hidden_layers=4, num_attention_heads=2, "
        "intermediate_size=24, out_indices=[1, 2, 3, 4], auxiliary_channels=8)", IMAGE),
    _transformers("conditional_detr", "ConditionalDetrForObjectDetection",
        f"ConditionalDetrConfig({_DETR}, {_RESNET})", PHOTO),
    _transformers("deepseek_v3", "DeepseekV3ForCausalLM",
        f"DeepseekV3Config({_TEXT}, num_key_value_heads=2, moe_intermediate_size=8, "
        "n_routed_experts=4, n_group=2, topk_group=1, num_experts_per_tok=2, "
        "first_k_dense_replace=1, kv_lora_rank=8, q_lora_rank=12, qk_rope_head_dim=4, "
        "qk_nope_head_dim=6, v_head_dim=8)", TOKENS),
    _transformers("deformable_detr", "DeformableDetrForObjectDetection",
        f"DeformableDetrConfig({_DETR}, {_RESNET})", PHOTO),
    _transformers("deit", "DeiTForImageClassificationWithTeacher", f"DeiTConfig({_VIT})", IMAGE),
    _transformers("dinov2", "Dinov2ForImageClassification",
        f"Dinov2Config({_LAYERS}, {_PATCHES})", IMAGE),
    _transformers("dinov2_with_registers-swiglu", "Dinov2WithRegistersModel",
        f"Dinov2WithRegistersConfig({_LAYERS}, {_PATCHES}, use_swiglu_ffn=True)", IMAGE),
    _transformers("dinov3_convnext", "DINOv3ConvNextModel",
        "DINOv3ConvNextConfig(hidden_sizes=[8, 12, 16, 20], depths=[1, 1, 2, 1])", IMAGE),
    _transformers("dinov3_vit", "DINOv3ViTModel",
        f"DINOv3ViTConfig({_VIT}, num_register_tokens=2)", IMAGE),
    _transformers("ernie4_5_moe", "Ernie4_5_MoeForCausalLM",
        f"Ernie4_5_MoeConfig({_DECODER}, moe_intermediate_size=8, moe_num_experts=4, moe_k=2)",
        TOKENS),
    _transformers("gpt_neox", "GPTNeoXForCausalLM", f"GPTNeoXConfig({_TEXT})", TOKENS),
    _transformers("granitemoe", "GraniteMoeForCausalLM",
        f"GraniteMoeConfig({_DECODER}, num_local_experts=4)", TOKENS),
    _transformers("jamba", "JambaForCausalLM",
        f"JambaConfig({_DECODER}, num_experts=4, attn_layer_period=2, attn_layer_offset=1, "
        "use_mamba_kernels=False, mamba_d_state=4)", TOKENS),
    _transformers("phimoe", "PhimoeForCausalLM",
        f"PhimoeConfig({_DECODER}, num_local_experts=4)", TOKENS),
    _transformers("qwen2_moe", "Qwen2MoeForCausalLM",
        f"Qwen2MoeConfig({_DECODER}, moe_intermediate_size=8, shared_expert_intermediate_size=12, "
        "num_experts=4, num_experts_per_tok=2)", TOKENS),
    _transformers("segformer", "SegformerForSemanticSegmentation",
        "SegformerConfig(depths=[1, 2, 1, 1], hidden_sizes=[8, 12, 16, 20], "
        "num_attention_heads=[1, 2, 2, 2], decoder_hidden_size=8)", PHOTO),
    _transformers("siglip", "SiglipVisionModel", f"SiglipVisionConfig({_VIT})", IMAGE),
    _transformers("vit_mae", "ViTMAEForPreTraining",
        f"ViTMAEConfig({_VIT}, decoder_hidden_size=16, decoder_num_hidden_layers=2, "
        "decoder_num_attention_heads=2, decoder_intermediate_size=24)", IMAGE),
    _transformers("vivit", "VivitForVideoClassification",
        f"VivitConfig({_ENCODER}, image_size=32, num_frames=4, tubelet_size=[2, 8, 8])", VIDEO),
    _transformers("yolos", "YolosForObjectDetection",
        f"YolosConfig({_ENCODER}, image_size=[32, 32], patch_size=8, num_detection_tokens=5)",
        IMAGE),
    _timm("sequencer", "0.6.13", "sequencer2d_s(num_classes=5)", 224),
    _timm("swin_transformer_v2", "0.6.13",
        f"SwinTransformerV2({_SWIN}, window_size=4, num_classes=5)", 32),
    _timm("swin_transformer_v2_cr", "0.6.13",
        "SwinTransformerV2Cr(img_size=(32, 32), patch_size=2, embed_dim=8, depths=(2, 2), "
        "num_heads=(2, 2), window_size=4, num_classes=5)", 32),
]
# fmt: on
