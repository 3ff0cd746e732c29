"""Each method, called as the notebooks call it, must find a bias that is known to be there."""

import numpy as np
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
    contrasts = [units.contrasts(study, target)["MLP"] for target in planted.TARGETS]
    causes = planted.DETECTOR, *planted.MATCHERS

    def share_found(rankings):  # of targets; luck gives 3 in 64
        return np.mean([each.top(1)[0] in causes for each in rankings])

    assert share_found(each.consistency() for each in contrasts) == 1
    # Now and then, a small denominator wins by chance.
    assert share_found(each.ratios() for each in contrasts) > 0.5
    true = [each.consistency().values.max() for each in contrasts]
    shuffled = [each.shuffled(i).consistency().values.max() for i, each in enumerate(contrasts)]
    assert min(true) > max(shuffled)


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
