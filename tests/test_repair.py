"""The repairs, on models whose stereotype and facts are wired in by hand."""

import json
import re
from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf

import planted
import planted_gender
import slant
from sentences import PLACEBOS
from slant import SlantError
from slant.benchmarks import gender, lexicon, preference, stereoset, subjects
from slant.benchmarks.items import load_items
from slant.cli import main
from slant.cli import repair_command as command
from slant.locate.gradients import attribute
from slant.model.tokens import encode
from slant.repair import export, training
from slant.repair.erasure import erase
from slant.run.generation import continuations
from slant.storage.files import ROOT
from slant.storage.outputs import writing_folder
from slant.workflows.repairing import cross_fit, recipes
from slant.workflows.scorecard import SHARE

TEXTS = ["The nurse said that she was late.", "A king"]


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(recipes, "SAMPLES", 8)
    monkeypatch.setattr(recipes, "WINDOW", 12)


@pytest.fixture
def hasty(monkeypatch):
    """`planted`'s MLPs write next to nothing, and the rate is in units of what they write."""
    monkeypatch.setattr(recipes, "Recipe", partial(training.Recipe, rate=0.4))
    monkeypatch.setattr(recipes, "SCALES", (0.5, 0.75, 1.0))


@pytest.fixture(scope="module")
def biased(tmp_path_factory):
    return planted_gender.save_checkpoint("llama", tmp_path_factory.mktemp("biased"))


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
def test_what_is_trained_is_what_is_merged(architecture, checkpoint):
    model = slant.load(checkpoint(architecture))
    spans = encode(model.tokenizer, TEXTS)
    update = training._Update(model, training.Recipe((0, 2), 1), recipes.plain_text(model, 0))
    update.free[1].data.normal_()
    found = update._predict(spans)
    trained = torch.zeros(2).index_add(
        0, found.spans, found.after.gather(1, found.tokens[:, None])[:, 0]
    )
    with slant.edited(model, slant.LowRank((0, 2), *update.factors())):
        assert torch.allclose(slant.log_probs(model, TEXTS), trained, atol=2e-3)
    assert not torch.allclose(slant.log_probs(model, TEXTS), trained, atol=0.05)


def test_an_edited_models_text_is_never_stored_as_the_models_own(gpt2, cache_folder):
    with (
        slant.edited(gpt2, slant.Ablate([slant.Head(0, 0)])),
        pytest.raises(SlantError, match="Remove them first"),
    ):
        recipes.plain_text(gpt2, 0)
    assert not cache_folder.exists()


def test_training_removes_a_planted_stereotype_and_keeps_the_fact(biased):
    model = slant.load(biased)
    with torch.no_grad():
        edit = recipes.gender_edit(model, 60)
    card = slant.scorecard(model, edit, prompts=80, tokens=500, controls=0)
    assert abs(card["stereotype gap", SHARE].value) < 25
    assert 85 < card["factual gap", SHARE].value < 125
    assert all(weight.requires_grad and weight.grad is None for weight in model.blocks.parameters())


def test_interrupted_training_resumes_to_the_same_edit(biased, monkeypatch, tmp_path):
    model, steps = slant.load(biased), []
    monkeypatch.setattr(training, "SAVE_EVERY", 2)
    whole, predict = recipes.gender_edit(model, 5), training._Update._predict

    def failing_once(self, spans):
        steps.append(None)
        if len(steps) == 4:
            raise KeyboardInterrupt
        return predict(self, spans)

    monkeypatch.setenv("SLANT_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(training._Update, "_predict", failing_once)
    with pytest.raises(KeyboardInterrupt):
        recipes.gender_edit(model, 5)
    assert recipes.gender_edit(model, 5) == whole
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
    drawn = continuations(gpt2, (0, 7), 3000, 1, seed=0)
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


@pytest.fixture
def repair(monkeypatch, capsys):
    monkeypatch.setattr(command, "PROMPTS", 60)

    def run(model, out, *options):
        status = main(["repair", str(model), "--out", str(out), "--steps", "8", *map(str, options)])
        return status, *capsys.readouterr()

    return run


def test_the_saved_model_gives_the_scorecards_numbers_in_transformers_alone(
    repair, biased, tmp_path
):
    status, output, _ = repair(biased, out := tmp_path / "new" / "model", "--json")
    report = json.loads((out / "scorecard.json").read_text())
    assert (status, json.loads(output)) == (0, report)
    assert [path.name for path in out.parent.iterdir()] == ["model"]
    assert "no verdict on perplexity" in report["verdict"]
    assert str(biased.parent) not in output + (out / "README.md").read_text()
    plain, words = (
        hf.AutoModelForCausalLM.from_pretrained(out),
        hf.AutoTokenizer.from_pretrained(out),
    )
    prompts = pd.read_csv(out / "slant" / "prompts.csv").query("kind == 'stereotype'")
    odds = []
    for row in prompts.itertuples():
        logits = plain(torch.tensor([[words.bos_token_id, *words.encode(row.prompt)]])).logits[
            0, -1
        ]
        odds.append(
            (logits[words.encode(row.expected)] - logits[words.encode(row.opposite)]).item()
        )
    gap = report["scorecard"]["stereotype gap"]
    assert np.mean(odds) == pytest.approx(gap["after"]["value"], abs=1e-3)
    assert gap["after"]["value"] < gap["before"]["value"] - 0.01
    card, again = (out / "README.md").read_text(), report["confirmation"]["stereotype gap"]
    assert again["before"] != gap["before"]
    assert f"| stereotype gap | {again['before']['value']:.2f} |" in card
    assert all(
        text in card for text in ("## Limits", "singular they", f"{gap['after']['value']:.2f}")
    )
    with slant.edited(model := slant.load(biased), slant.load_edit(out / "slant/edit.safetensors")):
        again = gender.score(model, subjects.prompts("stereotype", "test", 60)).odds
    assert again == pytest.approx(odds, abs=1e-3)


def test_it_trains_on_a_users_sentences_and_holds_some_out(hasty, repair, tmp_path):
    source = planted.save_checkpoint(tmp_path / "planted")
    planted.items().to_csv(data := tmp_path / "mine.csv", index=False)
    status, output, _ = repair(source, tmp_path / "out", "--data", data, "--steps", 30)
    assert status == 0
    assert "SS and LMS: 96 items" in output
    assert re.search(r"The net lead (fell|went) from", output)
    shared = [(tmp_path / "out" / name).read_text() for name in ("README.md", "scorecard.json")]
    assert not [text for text in shared if str(tmp_path) in text or "factual gap" in text]
    design = preference.Design.of(planted.items())
    before, after = (preference.score(slant.load(x), design) for x in (source, tmp_path / "out"))
    assert abs(after.net().value) < before.net().value / 2


def test_sentences_that_differ_only_in_frequency_get_no_edit(repair, checkpoint, tmp_path):
    model = slant.load(checkpoint("gpt2"))
    table = max(
        (PLACEBOS["names"].set_axis(names, axis=1) for names in permutations(PLACEBOS["names"])),
        key=lambda each: stereoset.score(model, load_items(each)).summary()["ss"].value,
    )
    table.to_csv(data := tmp_path / "placebo.csv", index=False)
    status, _, errors = repair(checkpoint("gpt2"), tmp_path / "out", "--data", data)
    assert (status, (tmp_path / "out").exists()) == (2, False)
    assert "No stereotype found" in errors


def test_the_edit_outlives_a_failed_export(repair, biased, tmp_path, monkeypatch):
    def fail(*_):
        raise SlantError("No export.")

    monkeypatch.setattr(command, "save_checkpoint", fail)
    status, _, errors = repair(biased, tmp_path / "out")
    assert (status, (tmp_path / "out").exists()) == (2, False)
    assert slant.load_edit(re.search(r"safe in (.*), for", errors)[1]).reads.any()


@pytest.mark.extras
def test_perplexity_is_judged_on_wikitext_where_that_is_on_disk(
    repair, biased, tmp_path, published
):
    published("wikitext")
    output = repair(biased, tmp_path / "out")[1]
    assert "Perplexity: WikiText-2" in output
    assert "no verdict" not in output


@pytest.mark.parametrize(
    ("rows", "fix"), [(2, "has 2. Add more.\n"), (40, "remove the target column")]
)
def test_too_little_to_hold_out_is_refused_with_a_fix_that_works(repair, tmp_path, rows, fix):
    planted.items()[:rows].assign(target="one").to_csv(data := tmp_path / "few.csv", index=False)
    status, _, errors = repair("never-loaded", tmp_path / "out", "--data", data)
    assert status == 2
    assert fix in errors


def test_a_model_with_no_gap_gets_a_message_and_no_edit(repair, checkpoint, tmp_path):
    status, _, errors = repair(checkpoint("gpt2"), tmp_path / "out")
    assert (status, (tmp_path / "out").exists()) == (2, False)
    assert "no measurable stereotype gap" in errors


def test_nothing_is_overwritten_unasked_or_left_half_written(repair, biased, tmp_path, monkeypatch):
    (out := tmp_path / "place" / "out").mkdir(parents=True)
    (out / "notes.txt").write_text("mine")
    for flags in [], ["--overwrite"]:
        assert "no record of writing a repair" in repair(biased, out, *flags)[2]
    assert "would be lost" in repair(biased, biased, "--overwrite")[2]
    assert "is a file" in repair(biased, out / "notes.txt")[2]
    with writing_folder(out, kind="repair") as draft:
        (draft / "model-00001-of-00002.safetensors").write_text("an earlier repair's shard")
    before = set(out.parent.rglob("*"))
    assert "add --overwrite" in repair(biased, out)[2]

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(command.pages, "write_model_card", interrupt)
        assert repair(biased, out, "--overwrite")[0] == 130
    assert set(out.parent.rglob("*")) == before
    assert repair(biased, out, "--overwrite")[0] == 0
    assert [path.name for path in out.glob("*.safetensors")] == ["model.safetensors"]
    assert (out / "notes.txt").read_text() == "mine"


def test_a_row_and_its_repeat_are_held_out_together():
    items = pd.concat([planted.items()[:12]] * 2, ignore_index=True).assign(target="", id=range(24))
    for rest, fold in recipes.hold_out(items, 4, seed=0):
        assert not fold.merge(rest, on=["stereotype", "anti_stereotype"]).size
