"""Tiny checkpoints that hold more than a dense text model does: buffers, experts, vision."""

import torch
import transformers as hf

import tiny

_TEXT = tiny.CONFIGS["llama"][1] | {
    "vocab_size": tiny.VOCABULARY,
    "initializer_range": 0.2,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": 1,
}
_GEMMA4 = _TEXT | {
    "head_dim": 8,
    "global_head_dim": 8,
    "hidden_size_per_layer_input": 8,
    "vocab_size_per_layer_input": tiny.VOCABULARY,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
}
_QWEN35 = _TEXT | {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "patch_size": 4}
_TOWER = _VISION | {"num_hidden_layers": 1, "num_attention_heads": 2, "head_dim": 8}
_EXPERTS = {"num_experts_per_tok": 2}

CONFIGS = {
    "apertus": lambda: hf.ApertusConfig(**_TEXT, rope_parameters={"rope_type": "default"}),
    "gemma4": lambda: hf.Gemma4TextConfig(**_GEMMA4),
    "gemma4 with images": lambda: hf.Gemma4Config(
        text_config=_GEMMA4,
        vision_config=_TOWER | {"num_key_value_heads": 2, "position_embedding_size": 16},
    ),
    "qwen3.5": lambda: hf.Qwen3_5TextConfig(**_QWEN35),
    "mistral3 with images": lambda: hf.Mistral3Config(
        text_config=_TEXT | {"model_type": "mistral", "head_dim": 8},
        vision_config=_TOWER | {"model_type": "pixtral", "image_size": 16},
    ),
    "pythia": lambda: hf.GPTNeoXConfig(**_TEXT | {"num_key_value_heads": 4}),
    "mixtral": lambda: hf.MixtralConfig(**_TEXT, **_EXPERTS, num_local_experts=4),
    "qwen3-moe": lambda: hf.Qwen3MoeConfig(
        **_TEXT, **_EXPERTS, num_experts=12, moe_intermediate_size=16
    ),
    "olmoe": lambda: hf.OlmoeConfig(**_TEXT, **_EXPERTS, num_experts=4),
}


def save_checkpoint(name, folder, **changed):
    """Its stored buffers have moved from their defaults, as they do in training."""
    torch.manual_seed(0)
    kind = hf.AutoModelForImageTextToText if "images" in name else hf.AutoModelForCausalLM
    (config := CONFIGS[name]()).update(changed)
    model = kind.from_config(config)
    stored = model.state_dict()
    for key, buffer in model.named_buffers():
        if key in stored:
            buffer *= 0.75
    model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder
