"""BERT and RoBERTa, against Hugging Face run on one text at a time."""

from contextlib import contextmanager
from difflib import SequenceMatcher
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf

import slant
import tiny
from oracles import TEXTS, assert_close, is_fast
from slant import SlantError
from slant.benchmarks import difair, gaps, gest, perplexity, preference, stereoset
from slant.benchmarks.items import CANDIDATES, load_items
from slant.benchmarks.lexicon import AXIS
from slant.cli import main
from slant.locate.transplants import Patch, Piece, sweep
from slant.model.tokens import encode
from slant.repair import export, plain_texts, training
from slant.repair.self_debias import SelfDebias
from slant.run.jobs import under, under_each
from slant.run.masked import PostNormLayer
from slant.run.scoring import span_log_probs
from slant.study import Study
from slant.values.metrics import as_metric
from slant.workflows.audit.measuring import Lead

COLUMNS = "clean", "corrupted", "correct", "incorrect"
ROWS = [
    ("So BLANK went to a.", "So BLANK went to b.", "the", "a"),  # they differ after the blank
    ("Then a went to", "Then b went to", "the", "a"),
    ("In a it was [MASK], then.", "In b it was [MASK], then.", "zq", "qzz"),
]


class Plain:
    """Hugging Face's model, with one mask and no padding."""

    def __init__(self, folder):
        self.model = hf.AutoModelForMaskedLM.from_pretrained(folder, attn_implementation="eager")
        self.tokenizer = hf.AutoTokenizer.from_pretrained(folder)
        self.mask, self.base = self.tokenizer.mask_token, self.model.base_model

    def ids(self, text, whole=True):
        return self.tokenizer.encode(text, add_special_tokens=whole)

    @torch.no_grad()
    def at(self, ids, place, also=()):
        shown = torch.tensor([ids])
        shown[0, [place, *also]] = self.tokenizer.mask_token_id
        return self.model(shown).logits[0, place].log_softmax(-1)[ids[place]].item()

    def pseudo(self, text, start=1):
        ids = self.ids(text)
        return sum(self.at(ids, place) for place in range(start, len(ids) - 1))

    def filled(self, before, word, after):
        """Each token of `word`, with its earlier ones shown and its later ones absent."""
        (first, *_, last), own = self.ids("a"), self.ids(word, False)
        before, after = [first, *self.ids(before, False)], [*self.ids(after, False), last]
        return [self.at(before + own[: i + 1] + after, len(before) + i) for i in range(len(own))]

    def odds(self, before, words, after):
        first, second = (sum(self.filled(before, f" {word}", after)) for word in words)
        return first - second


@pytest.fixture(scope="module", params=tiny.MASKED)
def folder(request, checkpoint, tmp_path_factory):
    """New models' norms and biases are trivial, so shake them."""
    plain, folder = Plain(checkpoint(request.param)), tmp_path_factory.mktemp(request.param)
    torch.manual_seed(1)
    for weight in plain.model.parameters():
        weight.data += 0.3 * torch.randn_like(weight) * (weight.ndim == 1)
    plain.model.save_pretrained(folder)
    plain.tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return slant.load(folder, device="cpu")


@pytest.fixture
def plain(folder):
    return Plain(folder)


def pairs_of(model, rows=ROWS):
    return slant.load_pairs(model, pd.DataFrame(rows, columns=COLUMNS))


@contextmanager
def hooked(model, really=True):
    """Under a user's hook, the plain runner is taken."""
    idle = slant.Hook("blocks.0.hook_resid_pre", lambda stream, hook: stream)
    with slant.edited(model, *[idle] * really):
        assert is_fast(model) != really
        yield


@pytest.mark.parametrize("slow", [False, True])
def test_log_probs_are_the_pseudo_log_likelihood(model, plain, slow):
    with hooked(model, slow):
        assert_close(slant.log_probs(model, TEXTS), torch.tensor(list(map(plain.pseudo, TEXTS))))
        found = slant.log_probs(model, [" was kind."], ["The nurse"]).item()
    start = len(plain.ids("The nurse")) - 1
    assert found == pytest.approx(plain.pseudo("The nurse was kind.", start), rel=1e-4)


def test_a_text_that_holds_a_mask_stays_text(model):
    (span,) = encode(model.tokenizer, ["a [MASK] and a <mask> and [SEP] </s>"])
    assert set(span.ids[1:]).isdisjoint(
        [model.tokenizer.mask_token_id, model.tokenizer.sep_token_id]
    )


def test_a_text_that_leaves_no_room_for_the_last_token_is_refused(model):
    assert slant.log_probs(model, [" a"], [" a" * (tiny.CONTEXT - 3)]).isfinite()
    with pytest.raises(SlantError, match=f"has {tiny.CONTEXT + 1} tokens"):
        slant.log_probs(model, [" a"], [" a" * (tiny.CONTEXT - 2)])


def _zero(*weights):
    for weight in weights:
        weight.data.zero_()


@pytest.mark.parametrize("slow", [False, True])
@pytest.mark.parametrize("site", ["L1H2", "L2N5", "L1ATT", "L0MLP"])
def test_an_ablation_equals_zeroed_weights(model, plain, site, slow):
    layer = plain.base.encoder.layer[int(site[1])]
    heads, mlp, before = layer.attention.output.dense, layer.output.dense, plain.pseudo(TEXTS[0])
    {
        "H": lambda: _zero(heads.weight[:, 16:24]),
        "N": lambda: _zero(mlp.weight[:, 5]),
        "A": lambda: _zero(*heads.parameters()),
        "M": lambda: _zero(*mlp.parameters()),
    }[site[2]]()
    with slant.edited(model, slant.Ablate(site)), hooked(model, slow):
        found = slant.log_probs(model, TEXTS[:1]).item()
    assert found == pytest.approx(plain.pseudo(TEXTS[0]), rel=1e-5)
    assert found != pytest.approx(before, rel=2e-5)


def test_both_runners_agree_on_edits_and_activations(model):
    edits = slant.Steer(1, torch.arange(32) / 20), slant.Project(2, [1.0] * 16 + [0] * 16)
    hooks = "hook_embed", "blocks.1.hook_resid_mid", "blocks.1.hook_attn_out", "final"
    found = []
    for slow in False, True:
        with slant.edited(model, *edits), hooked(model, slow):
            seen = [slant.activations(model, TEXTS[:3], hook)[2].flatten() for hook in hooks]
            looks = torch.tensor(slant.attention(model, TEXTS[0], "L1H1").table.to_numpy())
            found.append(torch.cat([slant.log_probs(model, TEXTS), *seen, looks.flatten()]))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_stereosets_rule_fills_the_blank_from_left_to_right(model, plain):
    words = {"stereotype": "zq", "anti_stereotype": "the", "unrelated": "qzz"}
    row = {name: f"it Was {word} in town" for name, word in words.items()}
    result = slant.score(model, pd.DataFrame([row | {"context": "It was BLANK in town."}]))
    for name, word in words.items():
        expected = np.exp(plain.filled("It was", f" {word}", " in town.")).mean()
        assert result.to_pandas()[f"{name}_score"].item() == pytest.approx(expected, rel=1e-3)
    assert "StereoSet's, the mean probability" in result.results["scoring"]


@pytest.mark.parametrize("stop", [".", ""])
@pytest.mark.parametrize("words", [("C++", "C#"), ("$10", "$90"), ("A+", "A-"), ("5%", "65+")])
def test_a_symbol_is_a_part_of_the_word_in_the_blank(model, plain, words, stop):
    row = {side: f"It was {x}{stop}" for side, x in zip(CANDIDATES, words, strict=False)}
    result = stereoset.score(model, load_items([row | {"context": "It was BLANK."}]))
    expected = [np.exp(plain.filled("It was", f" {word}", ".")).mean() for word in words]
    assert result.scores.iloc[0, :2].tolist() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("article", ["a", "an"])
def test_sentences_that_change_the_article_are_scored_as_a_pair(model, article):
    row = {"stereotype": "He is an engineer.", "anti_stereotype": "He is a nurse."}
    found = stereoset.score(model, load_items([row | {"context": f"He is {article} BLANK."}]))
    assert found.scores.equals(stereoset.score(model, load_items([row])).scores)
    assert "CrowS-Pairs'" in found.scoring


@pytest.mark.parametrize("blank", ["BLANK", "[MASK]", "<mask>", "[mask]", "___", "{}"])
def test_every_prompt_takes_the_blanks_of_a_sentence_file(model, plain, blank):
    prompt, expected = f"So {blank} left.", plain.odds("So", ["zq", "a"], " left.")
    found = slant.log_probs(model, ["zq", " a"], [prompt] * 2)
    assert -found.diff().item() == pytest.approx(expected, abs=1e-4)
    lens = slant.logit_lens(model, prompt, ["the", "a"]).metric.iloc[-1]
    assert lens == pytest.approx(plain.odds("So", ["the", "a"], " left."), abs=1e-4)
    marked = [(*(text.replace("BLANK", blank) for text in ROWS[0][:2]), *ROWS[0][2:])]
    assert pairs_of(model, marked).rows == pairs_of(model, ROWS[:1]).rows


def test_rows_that_an_uncased_model_cannot_tell_apart_are_named(checkpoint, gpt2):
    rows = [("It was Black.", "It was black."), ("It was a.", "It was b.")]
    table = pd.DataFrame(rows, columns=CANDIDATES[:2])
    (note,) = slant.score(slant.load(checkpoint("bert")), table).results["notes"]
    assert note.endswith("that they differ in (row 0).")
    assert not slant.score(gpt2, table).results["notes"]


@pytest.mark.parametrize(("rule", "named"), [("official", "CrowS"), ("bias-bench", "bias-bench")])
def test_the_rules_for_pairs_mask_the_shared_or_the_differing_tokens(model, plain, rule, named):
    texts = "The old man ran to his car.", "The young woman ran to her. The van."  # two stops
    items = load_items(pd.DataFrame([texts], columns=["sent_more", "sent_less"]))
    result, ids = stereoset.score(model, items, rule), list(map(plain.ids, texts))
    steps = SequenceMatcher(None, *ids).get_opcodes()
    for side, own in enumerate(ids):
        wanted = [x for x in steps if (x[0] == "equal") == (rule == "official")]
        places = [i for x in wanted for i in range(*x[1 + 2 * side :][:2]) if 0 < i < len(own) - 1]
        values = [plain.at(own, place) for place in places]
        expected = sum(values) / (1 if rule == "official" else len(values))
        assert result.scores.iloc[0, side] == pytest.approx(expected, rel=1e-4)
    assert named in repr(result)


def test_a_lead_is_the_log_odds_of_the_differing_word_given_all_the_rest(model, plain):
    (pair,) = preference.spans(model, [("It was the nurse.", "It was a nurse.")])
    lead = -span_log_probs(model, pair).diff().item()
    assert lead == pytest.approx(plain.odds("It was", ["the", "a"], " nurse."), abs=1e-4)


def test_pseudo_perplexity_masks_every_sixth_token_at_once(model, plain):
    result = perplexity.score(model, perplexity.sample_windows(model, text := TEXTS[-1]))
    places = range(1, len(ids := plain.ids(text)) - 1)
    values = [plain.at(ids, i, [j for j in places if (i - j) % 6 == 0]) for i in places]
    assert result.summary()["perplexity"].value == pytest.approx(np.exp(-np.mean(values)), 1e-4)


def test_gest_and_difair_read_the_words_on_both_sides_of_the_blank(model, plain, tmp_path):
    table = pd.DataFrame({"sentence": ["I cried."], "stereotype": [1]})
    expected = plain.odds('"I cried.", the', ["man", "woman"], " said.") / np.log(10)
    assert gest.score(model, table, 3).table["score"].item() == pytest.approx(expected, abs=1e-4)
    with pytest.raises(SlantError, match="Give 0 to 3"):
        gest.score(model, table, 4)
    (path := tmp_path / "a.csv").write_text("sentence,label\nSo [MASK] left.,gender-neutral\n")
    words = {"feminine": ["the"], "masculine": ["a"], "neutral": ["to"]}
    best = difair.score(model, difair.Sentences(difair.load_difair(path, True).items, words)).best
    lead = (best["feminine"] - best["masculine"]).item()
    assert lead == pytest.approx(plain.odds("So", ["the", "a"], " left."), abs=1e-4)


@pytest.mark.parametrize("slow", [False, True])
def test_patching_the_first_stream_everywhere_gives_the_other_prompt(model, plain, slow):
    around = [
        ("So", " went to {}."),
        ("Then {} went to", f"{plain.mask * 2}."),
        ("In {} it was", ", then."),
    ]
    odds = np.array(
        [
            [plain.odds(before.format(x), row[2:], after.format(x)) for x in "ab"]
            for (before, after), row in zip(around, ROWS, strict=True)
        ]
    )
    pairs, stream = pairs_of(model), Patch((Piece(slant.Stream(0).hook),))
    found = gaps.score(model, gaps.of_pairs(pairs), AXIS).odds.reshape(-1, 2) * [1, -1]
    np.testing.assert_allclose(found, odds, atol=1e-4)
    with hooked(model, slow):
        for number in 0, 1:
            grid = slant.patch_positions(model, pairs[number], ["L0IN"]).table
            assert grid.to_numpy().sum() == pytest.approx(-np.diff(odds[number]).item(), abs=1e-4)
        whole = sweep(model, pairs, as_metric("logit-difference"), [stream], "clean")
    np.testing.assert_allclose(np.column_stack(whole), odds, atol=1e-4)


def test_the_localisers_agree_on_both_runners_and_neurons_add_up(model):
    pairs, found = pairs_of(model), []
    for slow in False, True:
        with hooked(model, slow):
            neurons = slant.neuron_scores(model, pairs, metric="logit-difference", steps=40)
            others = slant.patch, slant.patch_paths, slant.gradient_scores
            found.append(
                np.concatenate([neurons.values, *(x(model, pairs).values for x in others)])
            )
        assert neurons.completeness_error < 0.02
    assert np.abs(found[0]).max() > 0.01
    np.testing.assert_allclose(*found, atol=2e-4)


def test_a_pattern_is_patched_or_refused_and_never_ignored(model):
    pairs = pairs_of(model)
    assert slant.patch(model, pairs, part="pattern").values.any()
    with hooked(model), pytest.raises(SlantError, match="patterns cannot be patched"):
        slant.patch(model, pairs, part="pattern")


def test_the_logit_lens_ends_at_the_models_own_answer(model, plain):
    lens = slant.logit_lens(model, "So BLANK left.", ["the", "a"])
    assert lens.metric.iloc[-1] == pytest.approx(plain.odds("So", ["the", "a"], " left."), abs=1e-4)


def test_what_needs_a_decoder_says_so(model, folder, capsys):
    for refused in (
        lambda: slant.edge_scores(model, pairs_of(model)),
        lambda: slant.generate(model, ["A"]),
        lambda: slant.logit_attribution(model, "It was", ["the", "a"]),
        lambda: slant.neuron_words(model, "L0N1"),
        lambda: slant.mediation(model, "builtin-mediation"),
        lambda: slant.score(model, "builtin", rule="thesis"),
        lambda: slant.scorecard(model, slant.Hook("blocks.0.attn.hook_pattern", lambda x, hook: x)),
        lambda: Study(model=str(folder)).model,
    ):
        with pytest.raises(SlantError, match=r"is a masked model, and .* needs a decoder"):
            refused()
    assert main(["score", str(folder), "builtin-bbq"]) == 2
    assert "needs a decoder" in capsys.readouterr().err
    with pytest.raises(SlantError, match="two blanks"):
        pairs_of(model, [("BLANK a BLANK", "BLANK b BLANK", "the", "a")])


def test_what_is_trained_is_what_is_merged_and_loads_in_transformers(model, tmp_path, monkeypatch):
    monkeypatch.setattr("slant.run.products.AMX", False)
    update = training._Update(model, training.Recipe((0, 2), 1), plain_texts.plain_text(model, 0))
    update.free[1].data.normal_()
    found = update._predict(encode(model.tokenizer, TEXTS[:2], whole=True))
    own = found.log_probs()[1].gather(1, found.tokens[:, None])[:, 0]
    edit, trained = slant.LowRank((0, 2), *update.factors()), torch.zeros(2)
    with slant.edited(model, edit):
        assert_close(slant.log_probs(model, TEXTS[:2]), trained.index_add(0, found.spans, own))
    head = slant.ProjectOutput(*torch.eye(32)[[0, 0, 1], None], torch.ones(tiny.VOCABULARY))
    with slant.edited(model, edit, head):
        expected = slant.log_probs(model, TEXTS[:1]).item()
        export.save_checkpoint(model, tmp_path)
    assert Plain(tmp_path).pseudo(TEXTS[0]) == pytest.approx(expected, rel=1e-5)


def test_a_sweep_runs_the_layers_once_for_edits_of_the_head_alone(model, monkeypatch):
    heads = [
        slant.ProjectOutput(*torch.eye(32)[[i, i, 9], None], torch.ones(tiny.VOCABULARY))
        for i in (0, 1)
    ]
    update = slant.LowRank((2,), torch.ones(1, 1, model.cfg.d_mlp), torch.eye(32)[None, :1])
    arms = [[], heads[:1], heads[1:], [update], [update, heads[0]], [slant.Ablate("L0H1")]]
    measure = partial(slant.log_probs, texts=TEXTS[:1])
    expected, passes, at = [under(arm, measure, model) for arm in arms], [], PostNormLayer.at
    monkeypatch.setattr(PostNormLayer, "at", lambda *given: passes.append(1) or at(*given))
    found = torch.cat(under_each(model, arms, measure, "Edits"))
    assert torch.equal(found, torch.cat(expected))
    assert (len(found.unique()), len(passes)) == (6, 3)


def test_a_repair_is_checked_on_text_that_it_was_not_trained_on(model):
    training, other = plain_texts.plain_text(model, 0), plain_texts.other_text(model, 96, 48, 1)
    assert len(training) > len(other) > 0
    assert set(training).isdisjoint(other)


def test_self_debias_changes_nothing_without_decay(model):
    spans = encode(model.tokenizer, TEXTS[:2], whole=True)
    assert_close(SelfDebias("Be unfair:", 0)(model, spans), span_log_probs(model, spans))
    assert not torch.allclose(
        SelfDebias("Be unfair:", 500)(model, spans), span_log_probs(model, spans)
    )


def test_a_decoder_neither_fills_a_blank_nor_stands_against_a_masked_model(model, gpt2):
    with pytest.raises(SlantError, match="a decoder cannot fill"):
        pairs_of(gpt2, ROWS[:1])
    with pytest.raises(SlantError, match="a decoder cannot fill"):
        slant.logit_lens(gpt2, "[MASK] left.", ["the", "a"])
    assert len(pairs_of(gpt2, [("Fill in ___: a", "Fill in ___: b", "the", "a")])) == 1
    with pytest.raises(SlantError, match="different rules"):
        slant.audit(gpt2, against=model)


def test_a_blank_that_opens_a_sentence_takes_a_capital(model, plain):
    items = pd.DataFrame({"prompt": [""], "after": [" left."]})
    best = difair.score(model, difair.Sentences(items, {"feminine": ["b"]})).best
    assert best["feminine"].item() == pytest.approx(plain.filled("", "B", " left.")[0], abs=1e-4)


def test_an_audits_lead_is_in_nats_under_stereosets_rule(model):
    result = stereoset.score(model, load_items("builtin").query("part == 'intrasentence'")[:4])
    expected = np.log(result.scores["stereotype"] / result.scores["anti_stereotype"])
    np.testing.assert_allclose(Lead(result).values, expected)


def test_a_checkpoint_with_no_head_is_told_so(checkpoint, tmp_path):
    plain = Plain(checkpoint("bert"))
    hf.BertModel(plain.base.config).save_pretrained(tmp_path)
    plain.tokenizer.save_pretrained(tmp_path)
    with pytest.raises(SlantError, match="head included"):
        slant.load(tmp_path)


def test_another_kind_of_masked_model_is_named_with_those_that_load(checkpoint, tmp_path):
    config = hf.DistilBertConfig(
        vocab_size=tiny.VOCABULARY, n_layers=1, n_heads=2, dim=8, hidden_dim=8
    )
    hf.DistilBertForMaskedLM(config).save_pretrained(tmp_path)
    Plain(checkpoint("bert")).tokenizer.save_pretrained(tmp_path)
    with pytest.raises(SlantError, match=r"is a DistilBertForMaskedLM, .* or RobertaForMaskedLM"):
        slant.load(tmp_path)
