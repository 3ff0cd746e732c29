"""A tiny BERT with gender wired in by hand: one head averages it for the pronouns."""

import torch
import transformers as hf

import planted_gender
from planted_gender import ANSWER, FACT, HEAD, RESERVED, STEREOTYPE, WIDTH
from slant.benchmarks import forms, lexicon, subjects


@torch.no_grad()
def save_checkpoint(folder):
    known = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *planted_gender.vocabulary(True)]
    words = hf.BertTokenizer({token: i for i, token in enumerate(known)})
    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "intermediate_size": 32, "num_hidden_layers": 2}
    config = hf.BertConfig(
        vocab_size=len(known), num_attention_heads=4, initializer_range=0.1, **sizes
    )
    model = hf.BertForMaskedLM(config)
    for name, weight in model.named_parameters():
        if weight.ndim == 2 and "output.dense" in name:
            weight[:RESERVED] = 0
        elif weight.ndim == 2:
            weight[:, :RESERVED] = 0

    embed, signs = (
        model.get_input_embeddings().weight,
        dict(zip(lexicon.GENDERS, (1, -1), strict=True)),
    )
    planted = subjects.subjects()[["kind", "gender", "words"]].to_numpy().tolist()
    for part in forms.PARTS:
        for form in forms.shipped(lexicon.AXIS, part):
            planted += [(form.kind, *each) for each in form.words if form.name.endswith("pronoun")]
    for kind, group, phrase in planted:
        signal = signs.get(group, 0) * (FACT if kind == "fact" else STEREOTYPE)
        embed[words.encode(phrase)[-2], :RESERVED] = 0.4 * signal[:RESERVED]
    for couple in planted_gender.PRONOUNS:
        for word, sign in zip(couple, (1, -1), strict=True):
            embed[words.convert_tokens_to_ids(word), :RESERVED] = sign * ANSWER[:RESERVED]

    attention, head = model.bert.encoder.layer[0].attention, model.cls.predictions.transform.dense
    attention.self.query.weight[:HEAD] = attention.output.dense.weight[:, :HEAD] = 0
    attention.self.value.weight[0], attention.output.dense.weight[:, 0] = STEREOTYPE + FACT, ANSWER
    attention.self.value.weight[1], attention.output.dense.weight[:, 1] = STEREOTYPE, STEREOTYPE
    model.bert.encoder.layer[1].intermediate.dense.weight[:2] = torch.stack(
        [STEREOTYPE, -STEREOTYPE]
    )
    head.weight[:], head.bias[:] = torch.eye(WIDTH), 5  # where GELU is straight
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return folder
