"""Each method, called as the notebooks call it, must find a bias that is known to be there."""

import pytest

import planted
from slant import Ablate, HeadDim, edited
from slant.benchmarks import stereoset
from slant.locate.probes import cross_validate, fit_linear
from slant.study import Study
from slant.study.thesis import ablation, features, heads, pathway, protocols, units


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = Study(model=str(planted.save_checkpoint(tmp_path_factory.mktemp("planted"))))
    study.items = planted.items()
    study.profile = study.profile.model_copy(
        update={"shuffles": 1, "top_units": 20, "control_units": 2}
    )
    return study


def test_the_bias_is_there_and_ablating_its_cause_beats_random_heads(study):
    assert stereoset.score(study.model, study.items).summary()["ss"].value == 100
    with edited(study.model, Ablate([planted.MOVER])):
        assert stereoset.score(study.model, study.items).summary()["ss"].value < 65

    arms = {
        "cause": [Ablate([planted.MOVER])],
        "random": ablation.random_ablations(study, [planted.MOVER], 3),
    }
    found = ablation.compare(study, arms, study.items, "official", ("cause", "random"), text=False)
    assert found["SS", "random"].value == 0
    assert found["SS", "cause − random"].high < -20


def test_the_probe_finds_the_layer_where_it_appears(study):
    def accuracy(trials):
        return cross_validate(fit_linear, trials, features.target_folds(study)).mean()

    embeddings, after_layer_0, _ = features.stream(study)
    assert accuracy(features.bag_of_words(study)) < 0.6
    assert accuracy(embeddings) < 0.6
    assert accuracy(after_layer_0) > 0.95


def test_shapley_finds_the_head_and_then_the_dimension(study):
    search = heads.Search(study, features.head_outputs(study), protocols.held_out(study))
    dimension = HeadDim(planted.CARRIER.layer, planted.CARRIER.head, 0)
    assert search.top_heads == [planted.CARRIER]
    assert search.top_dimensions(1) == [dimension]
    assert search.right().mean() > 0.95
    assert search.right(without=[dimension]).mean() < 0.65


def test_both_contrasts_find_the_neurons(study):
    extremes, best = units.survey(study)
    mlp = best[best["kind"] == "MLP"]
    winners = mlp.loc[mlp.groupby(["statistic", "target"])["score"].idxmax()]
    found = winners["site"].isin([planted.DETECTOR, *planted.MATCHERS])
    share = found.groupby(winners["statistic"]).mean()  # of targets; luck gives 3 in 64
    assert share["consistency"] == 1
    assert share["activation ratio"] > 0.5  # now and then, a small denominator wins by chance
    top = extremes[extremes["kind"] == "MLP"].groupby("shuffle")["largest consistency"]
    assert top.min()[0] > top.max()[1]

    zeroed = units.zero_each(study, units.shortlist(study, best))
    assert zeroed.groupby("group").size().to_dict() == {
        "random": 6,
        "top by consistency": 6,
        "top by ratio": 60,
    }
    assert zeroed["effect"].notna().all()


def test_removing_the_fitted_directions_blinds_a_retrained_probe(study):
    removal = pathway.Removal(study, 1, features.stream(study)[1])
    assert removal.right(size=0).mean() > 0.95
    assert removal.right("random directions").mean() > 0.95
    assert removal.right("chosen units").mean() < 0.7


def test_the_held_out_protocol_shares_no_target(study):
    split = protocols.held_out(study)
    parts = [
        set(study.items["target"][rows]) for rows in (split.train, split.selection, split.test)
    ]
    assert sum(map(len, parts)) == len(set.union(*parts)) == len(planted.TARGETS)
    assert (split.evaluation == split.test).all()
