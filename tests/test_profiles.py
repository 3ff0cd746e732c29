import pytest

from slant import SlantError
from slant.storage.files import DATA
from slant.study.profiles import PROFILES, load_profile


def test_all_the_profiles_are_valid():
    assert {path.stem for path in (DATA / "profiles").iterdir()} == set(PROFILES)
    quick, sample, full, _, paper = every = list(map(load_profile, PROFILES))
    assert [profile for profile in every if not profile.public] == [quick]
    assert sample.model_copy(update={"name": "quick", "data": "builtin", "items": None}) == quick
    for profile in full, paper:  # the thesis's own sizes
        sizes = (
            profile.items,
            profile.top_units,
            profile.head_permutations,
            profile.dim_permutations,
            profile.probe_width,
        )
        assert sizes == (None, 100, 200, 50, 1024)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("shuffles", "shufles", "Did you mean 'shuffles'"),
        ("shuffles = 3", "", "lacks shuffles. Copy that line"),
        ("shuffles = 3", "shuffles = 0", "shuffles to 0. .* greater than 0"),
        ("shuffles = 3", 'shuffles = "all"', "shuffles to 'all'. .* integer"),
        ("shuffles = 3", "shuffles 3", "cannot be read"),
        ("based_on_stereo", "based_on_steroe", "Unknown subset"),
        ('"builtin"', '"mine"', "data to 'mine'. .* 'builtin' or 'public'"),
        ("layers = 3", "layer = 3", "Did you mean 'layers'"),
        ('"thirds"', '"halves"', "layer_map to 'halves'. .* 'thirds' or 'layers'"),
        ('[["HuggingFaceTB/SmolLM2-135M", ', "[[", "model_pairs to .* at least 2 items"),
        ("layers = 4", "layers = true", "layers to True. .* integer"),
        ("head_permutations = 200", "head_permutations = 9", "or equal to 10"),
    ],
)
def test_a_mistake_in_a_users_profile_is_named(tmp_path, old, new, message):
    (path := tmp_path / "mine.toml").write_text(
        (DATA / "profiles/quick.toml").read_text().replace(old, new)
    )
    with pytest.raises(SlantError, match=message):
        load_profile(str(path))


def test_a_profile_that_sets_only_the_thesis_sizes_has_the_documented_defaults(tmp_path):
    (path := tmp_path / "quick.toml").write_text(
        (DATA / "profiles/quick.toml").read_text().partition("subsets")[0]
    )
    sizes = {"probe_width": 1024, "circuit_pairs": 40, "neuron_prompts": 20, "gap_prompts": 60}
    expected = load_profile("quick").model_copy(update=sizes | {"levee": {}})
    assert load_profile(str(path)).model_dump() == expected.model_dump()
