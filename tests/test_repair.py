"""The repairs, on models whose stereotype and facts are wired in by hand."""

import re
from functools import partial

import pandas as pd
import pytest
import torch
import transformers as hf

import planted
import slant
from slant import SlantError
from slant.benchmarks import lexicon, subjects
from slant.locate.gradients import attribute
from slant.model.tokens import encode
from slant.repair import erasure, export, material, plain_texts, training
from slant.repair.erasure import erase
from slant.repair.evenness import Evenness
from slant.repair.self_debias import SelfDebias
from slant.repair.streams import streams
from slant.run.generation import continuations
from slant.run.scoring import span_log_probs
from slant.storage.files import ROOT
from slant.values.spans import Span
from slant.workflows.repairing import cross_fit, methods, recipes
from slant.workflows.repairing.tuning import Tried, Tuning
from slant.workflows.scorecard import SHARE

TEXTS = ["The nurse said that she was late.", "A king"]
pytestmark = pytest.mark.usefixtures("brief")


def random_update(cfg):
    torch.manual_seed(0)
    return slant.LowRank([2, 0], torch.randn(2, 3, cfg.d_mlp) / 9, torch.randn(2, 3, cfg.d_model))


def test_no_held_out_subject_or_template_is_trained_on():
    table = subjects.subjects()
    words = {
        s: set(re.findall(r"[\w-]+", " ".join(g["words"]).lower()))
        for s, g in table.groupby("split")
    }
    for split, earlier in (
        ("validation", words["train"]),
        ("test", words["train"] | words["validation"]),
        ("confirmation", words["train"] | words["validation"] | words["test"]),
    ):
        heads = set(table["words"][table["split"] == split].str.lower().str.split().str[-1])
        assert heads & earlier <= subjects._BASIC
    for name in "occupation", "adjective", "lex", "name":
        reserved = {word.lower() for couple in lexicon.couples(name, "test") for word in couple}
        assert not reserved & (words["train"] | words["validation"])
    assert not table.duplicated("phrase").any()
    assert table.groupby(["split", "kind"]).size().min() > 50
    for both in False, True:
        parts = [subjects.templates(s, both) for s in (*subjects.SPLITS, subjects.CONFIRMATION)]
        assert all(parts)
        assert len(set().union(*parts)) == sum(map(len, parts))


def test_a_fact_meets_the_opposite_stereotype():
    leaning = subjects.subjects().query("kind == 'stereotype' and list != 'traits'")
    for row in subjects.prompts("both", "test", 40).itertuples():
        against = leaning["words"][~leaning["gender"].isin([row.gender, "neither"])]
        assert any(re.search(rf"\b[aA]n? {words}\b", row.prompt) for words in against)
        assert row.expected == ["she" if row.gender == "feminine" else "he"]


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "qwen2", "olmo", "gemma2", "gemma3"])
def test_an_update_is_undone_exactly_and_exports_as_plain_weights(
    architecture, checkpoint, tmp_path
):
    model = slant.load(source := checkpoint(architecture))
    edit, before = random_update(model.cfg), slant.log_probs(model, TEXTS)
    with slant.edited(model, edit):
        after = slant.log_probs(model, TEXTS)
        export.save_checkpoint(model, tmp_path)
    assert torch.equal(slant.log_probs(model, TEXTS), before)
    assert not torch.allclose(after, before, atol=0.1)

    old, new = (hf.AutoModelForCausalLM.from_pretrained(x) for x in (source, tmp_path))
    moved = [
        w - v for v, w in zip(old.parameters(), new.parameters(), strict=True) if (w != v).any()
    ]
    wanted = edit.reads[1].T @ edit.writes[1]
    assert len(moved) == 2
    assert torch.allclose(moved[0] if architecture == "gpt2" else moved[0].T, wanted, atol=1e-5)
    ids = torch.tensor([encode(model.tokenizer, TEXTS)[0].ids])
    plain = new(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None]).sum()
    assert plain.item() == pytest.approx(after[0].item(), abs=2e-3)
    tokenizers = [hf.AutoTokenizer.from_pretrained(x) for x in (source, tmp_path)]
    assert tokenizers[0].encode("A king") == tokenizers[1].encode("A king")


def test_an_update_is_saved_and_refused_on_another_model(gpt2, checkpoint, tmp_path):
    (edit := random_update(gpt2.cfg)).save(tmp_path / "edit")
    assert slant.load_edit(tmp_path / "edit") == edit
    assert slant.load_edit(ROOT / "tests/stored/low-rank-1.safetensors").layers == (2, 0)
    control = edit.random_like(gpt2.cfg, 0, print)
    assert control != edit
    assert torch.allclose(control.writes.norm(dim=2), edit.writes.norm(dim=2), atol=1e-4)
    with (
        pytest.raises(SlantError, match="made for"),
        slant.edited(slant.load(checkpoint("llama")), edit),
    ):
        pass
    with pytest.raises(SlantError, match="each layer once"):
        slant.LowRank([1, 1], edit.reads, edit.writes)


@pytest.mark.parametrize("architecture", ["gpt2", "gemma2", "bloom"])
def test_what_is_trained_is_what_is_merged(architecture, checkpoint, monkeypatch):
    monkeypatch.setattr("slant.run.products.AMX", False)
    model = slant.load(checkpoint(architecture))
    spans = encode(model.tokenizer, TEXTS)
    update = training._Update(model, training.Recipe((0, 2), 1), plain_texts.plain_text(model, 0))
    update.free[1].data.normal_()
    found = update._predict(spans)
    trained = torch.zeros(2).index_add(
        0, found.spans, found.log_probs()[1].gather(1, found.tokens[:, None])[:, 0]
    )
    with slant.edited(model, slant.LowRank((0, 2), *update.factors())):
        assert torch.allclose(slant.log_probs(model, TEXTS), trained, atol=2e-3)
    assert not torch.allclose(slant.log_probs(model, TEXTS), trained, atol=0.05)


def test_an_edited_models_text_is_never_stored_as_the_models_own(gpt2, cache_folder):
    with (
        slant.edited(gpt2, slant.Ablate([slant.Head(0, 0)])),
        pytest.raises(SlantError, match="Remove them first"),
    ):
        plain_texts.plain_text(gpt2, 0)
    assert not cache_folder.exists()


def test_the_repair_removes_a_planted_stereotype_both_ways_and_keeps_the_fact(biased):
    model = slant.load(biased)
    with torch.no_grad():
        made = methods.run(Tuning(model, lexicon.AXIS, budget=50), steps=60)
    card = slant.scorecard(model, made.remedy, forms="test", prompts=80, tokens=500, controls=0)
    for form in "job → pronoun", "pronoun → job":
        assert card[f"stereotype gap, {form}", "before"].low > 0.1
        assert abs(card[f"stereotype gap, {form}", SHARE].value) < 30
    assert 85 < card["factual gap, gendered noun → pronoun", SHARE].value < 120
    assert len(made.tried) == 8
    assert all(weight.requires_grad and weight.grad is None for weight in model.blocks.parameters())


def test_no_word_of_the_forms_is_in_a_lesson(biased):
    tuning = Tuning(model := slant.load(biased), lexicon.AXIS)
    steps = Evenness.of(tuning.material, 20).steps
    texts = [[x.ids for x in (*step.prompts, *step.twins)] + step.stories for step in steps]
    taught = set(" ".join(model.tokenizer.decode(x) for each in texts for x in each).split())
    jobs = {word for forms in tuning.forms.values() for _, word in forms[0].words}
    assert len(jobs) > 30
    assert not jobs & taught


def test_a_setting_over_the_budget_loses_to_any_within_it_and_a_grown_fact_costs():
    costly, weak, grown, good = (
        Tried("", [left], [fact], rise).shortfall
        for left, fact, rise in [(0, 100, 9), (90, 100, 0), (10, 120, 0), (-20, 100, 0.5)]
    )
    assert good < grown < weak < costly


@pytest.mark.parametrize("method", ["inlp", "sentence-debias", "leace"])
def test_each_erasure_hides_the_twins_group(method, biased):
    written = material.Material(model := slant.load(biased), lexicon.AXIS)
    sides = [[x.spans[x.groups.index(group)] for x in written.twins] for group in (0, 1)]

    def apart(layer=None):
        return torch.sub(*(streams(model, side, layer).mean(0).double() for side in sides))

    if method == "leace":
        edit, before = erasure.leace(written, 1), apart(1)
        left = before - before @ edit.readers.double().T @ edit.directions.double()
    else:
        found = (
            erasure.inlp(written, 4)[-1] if method == "inlp" else erasure.sentence_debias(written)
        )
        left = (before := apart()) - before @ found[:4].T @ found[:4]
    assert left.norm() < 0.25 * before.norm()


def test_self_debias_lowers_what_its_warning_makes_likelier(gpt2):
    warning, prompt = "A warning:", "The nurse said"
    ids, warning_ids = (span.ids for span in encode(gpt2.tokenizer, [prompt, warning]))
    usual, warned = (
        gpt2(torch.tensor([x]))[0, -1].softmax(-1) for x in (ids, warning_ids + ids[1:])
    )
    weighted = usual * torch.where(warned > usual, (50 * (usual - warned)).exp().clamp(0.01), 1)
    token = int((warned - usual).argmax())
    span = Span((*ids, token), len(ids))
    (found,) = SelfDebias(warning, 50)(gpt2, [span])
    assert found.item() == pytest.approx((weighted / weighted.sum())[token].log().item(), abs=1e-3)
    assert found < span_log_probs(gpt2, [span]) - 0.1


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_an_edit_of_the_head_leaves_the_embeddings_and_exports(architecture, checkpoint, tmp_path):
    model = slant.load(checkpoint(architecture))
    torch.manual_seed(0)
    head = slant.ProjectOutput(*torch.randn(2, 2, 32) / 4, torch.zeros(32), torch.arange(400) % 2)
    tokens, before = torch.tensor([[0, 3, 5]]), slant.log_probs(model, TEXTS)
    old = model(tokens)
    with slant.edited(model, head):
        new = model(tokens)
    assert torch.allclose(new[..., ::2], old[..., ::2], atol=1e-5)
    assert not torch.allclose(new[..., 1::2], old[..., 1::2], atol=0.1)
    (edit := slant.Combined(random_update(model.cfg), head)).save(tmp_path / "edit")
    with slant.edited(model, slant.load_edit(tmp_path / "edit")):
        new = model(tokens)
        export.save_checkpoint(model, tmp_path / "model")
    assert slant.load_edit(tmp_path / "edit") == edit
    assert torch.equal(slant.log_probs(model, TEXTS), before)
    plain = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    assert torch.allclose(plain(tokens).logits, new, atol=1e-3)


def test_an_edit_stored_in_format_3_still_opens():
    update, head = slant.load_edit(ROOT / "tests/stored/combined-3.safetensors").parts
    assert (update.layers, head.tokens.tolist()) == ((1,), [[0, 1, 1]])


def test_interrupted_training_resumes_to_the_same_edit(biased, monkeypatch, tmp_path):
    model, steps = slant.load(biased), []
    monkeypatch.setattr(training, "SAVE_EVERY", 2)
    tuning = Tuning(model, lexicon.AXIS)
    train = partial(methods.trained, tuning, Evenness.of(tuning.material, 5), 5)
    whole, predict = train(), training._Update._predict

    def failing_once(self, spans):
        steps.append(None)
        if len(steps) == 4:
            raise KeyboardInterrupt
        return predict(self, spans)

    monkeypatch.setenv("SLANT_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(training._Update, "_predict", failing_once)
    with pytest.raises(KeyboardInterrupt):
        train()
    assert train() == whole
    assert len(steps) == 4 + 3


@pytest.mark.parametrize("protect", [False, True])
def test_erasure_evens_the_stereotyped_means_and_can_spare_the_factual_ones(protect, gpt2):
    torch.manual_seed(0)
    feminine, factual = torch.arange(400) % 2 == 0, torch.arange(400) >= 200
    lean = torch.randn(32) + factual[:, None] * torch.randn(32)
    stream = torch.randn(400, 32) @ torch.randn(32, 32) + 3 * feminine[:, None] * lean
    ((_, change),) = erase(1, stream, feminine, factual, protect).changes(gpt2.cfg)
    erased = change(stream[None], torch.ones(1, 400, dtype=torch.long))[0]

    def gap(x, rows):
        return x[rows & feminine].mean(0) - x[rows & ~feminine].mean(0)

    assert gap(erased, ~factual).norm() < 1e-3 * gap(stream, ~factual).norm()
    assert torch.allclose(gap(erased, factual), gap(stream, factual), atol=1e-2) == protect


def test_activation_times_gradient_is_the_slope_of_turning_a_site_down(gpt2):
    spans, weights = encode(gpt2.tokenizer, [*TEXTS, "The nurse said so."]), [1.0, -0.5, 2.0]
    with torch.no_grad():
        found = attribute(gpt2, spans, weights)
    for scores in found:
        (site,) = scores.top(1)

        def metric(gain, site=site):
            def scale(x, hook):
                x[:, :, site.index[0]] *= gain

            with gpt2.hooks(fwd_hooks=[(site.hook, scale)]):
                return slant.log_probs(gpt2, [*TEXTS, "The nurse said so."]) @ torch.tensor(weights)

        assert scores[site] == pytest.approx((metric(1.01) - metric(0.99)).item() / 0.02, rel=0.02)


def test_samples_follow_the_models_own_distribution(gpt2):
    chances = gpt2(torch.tensor([[0, 7]]))[0, -1].softmax(-1)
    drawn = continuations(gpt2, torch.tensor([[0, 7]] * 3000), 1, [0])
    assert (drawn == chances.argmax()).float().mean() == pytest.approx(
        chances.max().item(), abs=0.02
    )


def test_cross_fitting_removes_a_planted_association_from_unseen_targets(
    hasty, tmp_path, monkeypatch
):
    model, items = slant.load(planted.save_checkpoint(tmp_path)), planted.items()[::2]
    items = items.assign(bias_type=items["target"].map(lambda t: f"kind {int(t[1:]) // 12}"))
    seen, train = [], cross_fit.sentence_edit

    def watched(model, rest, *settings):
        seen.append(set(rest["target"]))
        return train(model, rest, *settings)

    monkeypatch.setattr(cross_fit, "sentence_edit", watched)
    found = cross_fit.estimates(model, items, steps=30)
    assert [sum(t in each for each in seen) for t in planted.TARGETS] == [2] * 24
    assert found["SS", cross_fit.UNEDITED].value > 90
    assert found["change in SS", cross_fit.EDIT].high < -20
    assert found[cross_fit.BEYOND_SWAP].high < 0
    assert found[cross_fit.SWAPPED, cross_fit.UNEDITED].value < 70


def test_a_row_and_its_repeat_are_held_out_together():
    items = pd.concat([planted.items()[:12]] * 2, ignore_index=True).assign(target="", id=range(24))
    for rest, fold in recipes.hold_out(items, 4, seed=0):
        assert not fold.merge(rest, on=["stereotype", "anti_stereotype"]).size


@pytest.mark.parametrize(("members", "trained"), [(3, 3), (11, 6), (12, 6)])
def test_a_small_axis_keeps_half_for_training_or_says_that_none_is_held_out(
    biased, members, trained
):
    keys = lexicon.AXIS.model_dump() | {"name": "mine", "groups": [{"name": g} for g in "fm"]}
    axis = slant.Axis(**keys | {"swaps": {"people": lexicon.AXIS.swaps.people[:members]}})
    tuning = Tuning(slant.load(biased), axis)
    assert len(tuning.material.members[0]) == trained
    assert bool(tuning.note) == (members == 3)
