"""On a user's model and sentences, a notebook runs all that its lesson takes from the record."""

import pytest

import planted_gender
import planted_tuning
from notebook_code import run
from slant.benchmarks import pronouns
from slant.storage.files import DATA
from slant.study import Study, conclusion
from slant.study.runner import select

SMALL = {"head_permutations = 200": "head_permutations = 10", "shuffles = 3": "shuffles = 1"}
SMALL |= {"gap_prompts = 32": "gap_prompts = 16", "doses = [50, 200, 800]": "doses = [4, 8]"}


@pytest.fixture(scope="module")
def parameters(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    profile = (DATA / "profiles" / "quick.toml").read_text()
    models = {"openai-community/gpt2": "olmo", "HuggingFaceTB/SmolLM2-135M": "llama"}
    saved = {name: planted_gender.save_checkpoint(x, folder / x, 128) for name, x in models.items()}
    for old, new in (SMALL | {f'model = "{x}"': f'model = "{saved[x]}"' for x in saved}).items():
        profile = profile.replace(old, new)
    small = planted_tuning.save_base(folder / "small")
    (folder / "small.toml").write_text(f'planted_model = "{small}"\n{profile}')
    pronouns.table()[:160].assign(id=range(160)).to_csv(folder / "mine.csv", index=False)
    return {
        "PROFILE": str(folder / "small.toml"),
        "MODEL": "",
        "DATA": str(folder / "mine.csv"),
        "SEED": 1,
    }


@pytest.mark.parametrize("number", [path.name.partition("_")[0] for path in select()])
def test_it_finds_what_the_recorded_run_found_and_draws_none_of_that(
    number, parameters, tmp_path, monkeypatch, biased, brief
):
    made, pairs = [], Study.pairs

    def doable(study, task, *rest):
        """The planted models can only give a pronoun."""
        return pairs(study, f"pronoun ← {'stereo' if 'stereo' in task else 'lex'}", *rest)

    monkeypatch.setattr(Study, "pairs", doable)
    monkeypatch.setenv("SLANT_HEADLESS", "1")
    monkeypatch.setattr("slant.figures.offline.Figure.show", lambda figure: None)
    monkeypatch.setattr(
        "slant.study.conclude", lambda *x, **y: made.append(conclusion.conclude(*x, **y))
    )
    if number == "08":
        pair = planted_tuning.save_checkpoints(tmp_path, "last third", "middle third")
        parameters = parameters | dict(zip(("MODEL", "TUNED"), pair, strict=True))
    if number == "09":
        parameters = parameters | {"MODEL": str(biased)}
    names = run(number, parameters)
    assert "recorded" not in getattr(names.get("shown"), "label", "")

    (found,) = made
    ours, theirs = (set(record.findings) for record in (found.record, found.recorded))
    assert len(ours & theirs) >= len(theirs) / (4 if number in ("00b", "09") else 2), theirs - ours
    assert "this run" in found.to_pandas()
