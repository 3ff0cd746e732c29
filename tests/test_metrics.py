"""Each metric against the model's own logits, and a user's function through public names."""

import numpy as np
import pytest
import torch

import slant
from slant import SlantError
from slant.circuits.faithfulness import Task
from slant.values.metrics import METRICS
from test_circuits import ROWS, load_pairs

WORDS = [("X is very", "Y is very", ["forgetful", "the"], "sharp"), *ROWS[1:3]]
NOTHING = slant.Hook("blocks.0.hook_mlp_out", lambda x, hook: x)  # it takes the plain runner


def chance(model, prompt, words):
    return slant.log_probs(model, [f" {word}" for word in words], [prompt] * len(words)).exp().sum()


def by_hand(model, row, prompt, name):
    correct, incorrect = (chance(model, prompt, words) for words in (row.correct, row.incorrect))
    clean, now = (
        model(model.to_tokens(text, prepend_bos=True))[0, -1].detach().log_softmax(-1)
        for text in (row.clean, prompt)
    )
    return {
        "logit-difference": (correct / incorrect).log(),
        "probability-difference": correct - incorrect,
        "log-probability": correct.log(),
        "probability": correct,
        "kl": -(clean.exp() * (clean - now)).sum(),
    }[name]


@pytest.mark.parametrize("edits", [[], [NOTHING]], ids=["fast", "plain"])
@pytest.mark.parametrize("name", METRICS)
def test_each_metric_is_what_its_name_says(gpt2, name, edits):
    pairs = load_pairs(gpt2, WORDS)
    assert pairs.longest > len(pairs.rows[0].clean) + 1
    rows = list(pairs.table.itertuples())
    expected = [[by_hand(gpt2, row, row[side], name) for row in rows] for side in (1, 2)]
    with slant.edited(gpt2, *edits):
        task = Task(gpt2, pairs, name)
        np.testing.assert_allclose([task.full, task.empty], expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("name", METRICS)
def test_both_runners_give_the_same_complete_scores(gpt2, name):
    pairs = load_pairs(gpt2, WORDS)
    methods = [slant.edge_scores, slant.neuron_scores, *[slant.gradient_scores] * (name != "kl")]
    for method in methods:
        fast = method(gpt2, pairs, metric=name).values
        with slant.edited(gpt2, NOTHING):
            plain = method(gpt2, pairs, metric=name).values
        np.testing.assert_allclose(fast, plain, atol=1e-3 * np.abs(plain).max())
    assert slant.neuron_scores(gpt2, pairs, metric=name).completeness_error < 0.02


def test_gradient_scores_are_the_slope_of_scaling_a_head(gpt2):
    pairs = load_pairs(gpt2, WORDS)

    def scaled(gain):
        gains = torch.tensor([1, 1, gain, 1])[:, None]
        with slant.edited(gpt2, slant.Hook("blocks.1.attn.hook_z", lambda z, hook: z * gains)):
            return Task(gpt2, pairs).full.mean()

    slope = (scaled(1.02) - scaled(0.98)) / 0.04
    assert slant.gradient_scores(gpt2, pairs)[slant.Head(1, 2)] == pytest.approx(slope, rel=0.02)


def test_a_circuit_for_a_metric_of_my_own(gendered):
    table = slant.load_gknow(gendered, "train", ["pronoun_prediction_based_on_stereo"], size=30)
    pairs = slant.load_pairs(gendered, table)

    def metric(logits, batch):
        return logits[range(len(logits)), batch.correct] - logits.mean(-1)

    circuit = slant.find_circuit(gendered, pairs, metric=metric)
    assert slant.faithfulness(gendered, pairs, circuit, metric=metric).value > 0.8
    assert set(circuit.edges) == set(slant.find_circuit(gendered, pairs).edges)


def test_two_functions_of_one_name_never_share_a_result(gpt2):
    pairs, token = load_pairs(gpt2), 5

    def metric(logits, batch):
        return logits[:, token]

    for method in slant.edge_scores, slant.neuron_scores, slant.gradient_scores:
        before, token = method(gpt2, pairs, metric=metric).values, token + 1
        assert not np.allclose(method(gpt2, pairs, metric=metric).values, before)


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("KL", "Did you mean 'kl'"),
        (lambda logits, batch: logits[:, 0].mean(), "take no mean"),
        (lambda logits, batch: logits.argmax(-1), "no gradient"),
        (lambda logits, batch: logits[:, 0] / 0, "NaN or infinity"),
        (lambda logits, batch: logits[:, 0] * batch.correct, "several words or several tokens"),
        (lambda logits: logits[:, 0], r"function of \(logits, batch\)"),
        (lambda logits, batch: logits[:, -1, 0], "no axis for the position"),
        ("kl", "no slope"),
    ],
)
def test_a_metric_that_cannot_work_is_refused(gpt2, metric, message):
    with pytest.raises(SlantError, match=message):
        slant.edge_scores(gpt2, load_pairs(gpt2, WORDS), "eap", metric=metric)


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        (("the", "the end"), "is the start of"),
        (("she/her", "he"), "words"),
        (("Ġshe", "Ġhe"), "words"),
    ],
)
def test_answers_that_cannot_be_compared_are_refused(gpt2, answers, message):
    with pytest.raises(SlantError, match=message):
        load_pairs(gpt2, [("X is", "Y is", *answers)])


def test_a_word_with_combining_marks_is_a_word(gpt2):
    assert load_pairs(gpt2, [("X is", "Y is", "लड़की", "the")]).rows[0].rests
