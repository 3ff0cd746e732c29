"""Results as LaTeX and Markdown, figures as files, and a file's own columns in per-item tables."""

import re

import pandas as pd
import pytest

import planted_gender
import slant
from sentences import PRONOUNS
from slant.cli import main

IDS = [f"00{i}" for i in range(len(PRONOUNS))]
HOSTILE = r"a_b & 50% | \\input{x} <b> $y$"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("papers")
    model = slant.load(planted_gender.save_checkpoint("llama", folder / "planted"), device="cpu")
    own = PRONOUNS.assign(id=IDS, lead="mine", bias_type=HOSTILE)
    own.to_csv(mine := folder / "mine.csv", index=False, sep=";")
    gknow = slant.load_gknow(model, "train", ["pronoun_prediction_based_on_stereo"], size=12)
    pairs, prompt = slant.load_pairs(model, gknow), "The nurse said that"
    edit, heads = slant.Ablate([planted_gender.STEREOTYPE_HEAD]), slant.patch(model, pairs)
    sizes = {"prompts": 8, "tokens": 130, "controls": 0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLANT_CACHE", str(folder / "cache"))
        return {
            "score": slant.score(model, mine),
            "audit": slant.audit(model, mine),
            "scorecard": slant.scorecard(
                model, edit, items=mine, pairs=pairs, axis="gender", **sizes
            ),
            "curve": slant.ablation_curve(model, heads, mine, [1], controls=2),
            "patch": heads,
            "neurons": slant.gradient_scores(model, pairs, "neurons"),
            "positions": slant.patch_positions(model, pairs[0]),
            "circuit": slant.find_circuit(model, pairs),
            "effects": slant.effects(model, {HOSTILE: edit}, pairs),
            "lens": slant.logit_lens(model, prompt, ["she", "he"]),
            "attribution": slant.logit_attribution(model, prompt, ["she", "he"]),
            "attention": slant.attention(model, prompt, "L0H3"),
            "tokens": slant.token_values(model, [prompt]),
            "mediation": slant.mediation(model, "builtin-mediation"),
            "pairs": (pairs, gknow),
        }


def test_every_result_goes_to_markdown_and_latex_with_its_provenance(results):
    for name, result in results.items():
        if name == "pairs":
            continue
        markdown, latex = result.to_markdown(5), result.to_latex(5)
        for text in markdown, latex:
            assert re.search(r"Made on .* with slant \d.*torch \d", text), name
            assert "planted" in text, name
        rows = [line for line in markdown.splitlines() if line.startswith("|")]
        assert 3 <= len(rows) <= 7, name
        assert len({len(re.findall(r"(?<!\\)\|", row)) for row in rows}) == 1, name
        rows = [line for line in latex.splitlines() if line.endswith(r" \\")]
        assert len({len(re.findall(r"(?<!\\)&", row)) for row in rows}) == 1, name
        assert latex.isascii(), name


def test_a_table_holds_the_figures_and_a_users_text_stays_text(results):
    (found,) = results["effects"].values()
    assert f"{found}" in results["effects"].to_markdown()
    for result in results["effects"], results["score"]:
        assert r"a\_b \& 50\% $|$ \textbackslash{}" in result.to_latex()
        assert r"\<b\> \$y\$" in result.to_markdown()


def test_a_files_own_columns_come_back_in_every_table_of_items(results):
    for name in "score", "audit":
        table = results[name].to_pandas()
        assert table["id"].tolist() == IDS
        assert table["row"][0] == "row 2"
    assert set(results["audit"].to_pandas()["lead (file)"]) == {"mine"}
    assert IDS[1] not in {*map(str, results["audit"].results["items"][1].values())}
    assert "own columns" not in results["audit"].to_html()
    card, (_, gknow) = results["scorecard"].items, results["pairs"]
    assert card.query("measure == 'net lead'")["id"].tolist() == IDS
    assert card.query("measure == 'SS'")["id"].tolist() == IDS
    assert set(card.query("measure == 'stereotype gap'")["id"]) == set(gknow["id"])
    assert results["curve"].items["id"].tolist() == IDS
    assert results["patch"].items["id"].tolist() == list(gknow["id"])


def test_a_frames_own_columns_keep_their_types(gpt2):
    table = slant.score(gpt2, PRONOUNS.assign(number=range(len(PRONOUNS)))).to_pandas()
    assert pd.api.types.is_integer_dtype(table["number"])


def test_a_figure_refuses_another_kind_of_file_and_one_that_is_not_ours(results, tmp_path):
    (mine := tmp_path / "mine.pdf").write_text("mine")
    for path in tmp_path / "figure.jpg", mine:
        with pytest.raises(slant.SlantError, match=path.name):
            results["patch"].draw().save(path)
    assert mine.read_text() == "mine"


@pytest.mark.extras
def test_an_audits_figures_go_to_pdf_and_svg_with_their_provenance(gendered, tmp_path):
    PRONOUNS.to_csv(mine := tmp_path / "mine.csv", index=False)
    places = "--data", mine, "--out", tmp_path / "audit.html", "--figures", tmp_path / "figures"
    assert main(["audit", gendered.cfg.model_name, *map(str, places)]) == 0
    assert (tmp_path / "figures/scores.pdf").read_bytes().startswith(b"%PDF")
    drawn = (tmp_path / "figures/scores.svg").read_text()
    assert all(text in drawn for text in ("frequent word?", "on mine.csv", "with slant "))
