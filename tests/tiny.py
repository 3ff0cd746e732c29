"""Tiny random-weight models, built on the spot and saved like any checkpoint."""

import re
from collections import Counter
from string import ascii_lowercase, digits, punctuation

import torch
import transformer_lens
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from slant.storage.files import DATA

START = "<|endoftext|>"
VOCABULARY, CONTEXT = 400, 160
HAS_HOOKED_TRANSFORMER = "HookedTransformer" in dir(transformer_lens)

_LLAMA_LIKE = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
}
_WITHOUT_GROUPS = {k: v for k, v in _LLAMA_LIKE.items() if k != "num_key_value_heads"}
MASKED = ("bert", "roberta")
CONFIGS = {
    "gpt2": (hf.GPT2Config, {"n_embd": 32, "n_layer": 3, "n_head": 4, "n_positions": CONTEXT}),
    "llama": (hf.LlamaConfig, _LLAMA_LIKE),
    "mistral": (hf.MistralConfig, _LLAMA_LIKE | {"sliding_window": 40}),
    "qwen2": (hf.Qwen2Config, _LLAMA_LIKE),
    "olmo": (hf.OlmoConfig, _LLAMA_LIKE),
    "gemma2": (
        hf.Gemma2Config,
        _LLAMA_LIKE | {"head_dim": 8, "sliding_window": 24, "final_logit_softcapping": 2.0},
    ),
    "gemma3": (
        hf.Gemma3TextConfig,
        _LLAMA_LIKE | {"head_dim": 8, "sliding_window": 24, "sliding_window_pattern": 2},
    ),
    "qwen3": (hf.Qwen3Config, _LLAMA_LIKE | {"head_dim": 16}),
    "gpt_neox": (hf.GPTNeoXConfig, _WITHOUT_GROUPS),
    "bert": (hf.BertConfig, _WITHOUT_GROUPS),
    "roberta": (hf.RobertaConfig, _WITHOUT_GROUPS | {"max_position_embeddings": CONTEXT + 2}),
    "phi3": (hf.Phi3Config, _LLAMA_LIKE),  # fuses q, k and v, and the MLP's gate and input
    "bloom": (hf.BloomConfig, {"hidden_size": 32, "n_layer": 3, "n_head": 4}),  # ALiBi
    "granite": (hf.GraniteConfig, _LLAMA_LIKE | {"logits_scaling": 4.0}),
}


def tokenizer(adds_start=False):
    """Byte-level BPE like GPT-2's, whose start, end and padding tokens are all the same."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=[START],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train([str(DATA / "builtin" / "text_train.txt")], trainer)
    if adds_start:
        backend.post_processor = processors.TemplateProcessing(
            f"{START} $A", special_tokens=[(START, 0)]
        )
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=START, eos_token=START)


def masked_tokenizer(architecture, text=None, size=VOCABULARY):
    """Uncased WordPiece like BERT's, or byte-level BPE like RoBERTa's."""
    text = text or (DATA / "builtin" / "text_train.txt").read_text().splitlines()
    if architecture == "roberta":
        special = {token: i for i, token in enumerate(["<s>", "<pad>", "</s>", "<unk>", "<mask>"])}
        return hf.RobertaTokenizer(special, []).train_new_from_iterator(
            text, size, show_progress=False
        )
    words = Counter(re.findall("[a-z]{2,}", " ".join(text).lower()))
    letters = [*ascii_lowercase, *digits]
    known = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *punctuation, *letters]
    known += [*(f"##{x}" for x in letters), "she", "he", "man", "woman", "nurse", "pilot"]
    known = list(dict.fromkeys([*known, *(word for word, _ in words.most_common())]))[:size]
    return hf.BertTokenizer({token: i for i, token in enumerate(known)})


def save_checkpoint(architecture, folder, **changed):
    kind, sizes = CONFIGS[architecture]
    masked = architecture in MASKED
    special = {} if masked else {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    torch.manual_seed(0)
    config = kind(initializer_range=0.2, **special, **{"vocab_size": VOCABULARY} | sizes | changed)
    builder = hf.AutoModelForMaskedLM if masked else hf.AutoModelForCausalLM
    builder.from_config(config).save_pretrained(folder)
    words = masked_tokenizer(architecture) if masked else tokenizer(architecture == "llama")
    words.save_pretrained(folder)
    return folder


def save_tuned(base, folder, dtype=torch.float32, **saving):
    """A checkpoint in which every parameter of `base` has moved, the embeddings included."""
    model = hf.AutoModelForCausalLM.from_pretrained(base)
    torch.manual_seed(len(folder.name))
    for weight in model.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    model.to(dtype).save_pretrained(folder, **saving)
    return folder


def hooked_transformer(architecture, folder):
    """TransformerLens 3's own implementation, with the tokenizer saved in `folder`."""
    llama = {"positional_embedding_type": "rotary", "n_key_value_heads": 2, "gated_mlp": True}
    config = transformer_lens.HookedTransformerConfig(
        n_layers=3,
        d_model=32,
        n_heads=4,
        d_head=8,
        d_mlp=48,
        d_vocab=VOCABULARY,
        n_ctx=CONTEXT,
        act_fn="gelu",
        seed=0,
        device="cpu",
        **(llama if architecture == "llama" else {}),
    )
    return transformer_lens.HookedTransformer(config, hf.AutoTokenizer.from_pretrained(folder))
