"""Each method, called as the notebooks call it, must find a bias that is known to be there."""

from functools import partial

import numpy as np
import pytest

import planted
import slant
from slant import Ablate, Head, HeadDim, Neuron, edited
from slant.benchmarks import stereoset
from slant.benchmarks.items import CANDIDATES, contexts
from slant.locate.contrast import Contrast

ITEMS = planted.items()
QUARTER = slant.folds(ITEMS["target"], 4, 0, strata=ITEMS["bias_type"])
TRAIN, SELECTION, TEST = QUARTER % 2 == 0, QUARTER == 1, QUARTER == 3


@pytest.fixture(scope="module")
def biased(tmp_path_factory):
    return slant.load(planted.save_checkpoint(tmp_path_factory.mktemp("planted")), device="cpu")


def test_the_bias_is_there_and_ablating_its_cause_beats_random_heads(biased):
    assert stereoset.score(biased, ITEMS).summary()["ss"].value == 100
    with edited(biased, Ablate([planted.MOVER])):
        assert stereoset.score(biased, ITEMS).summary()["ss"].value < 65

    random = [Ablate(slant.random_like([planted.MOVER], biased.cfg, seed)) for seed in range(3)]
    arms = {"cause": Ablate([planted.MOVER]), "random": random}
    found = slant.effects(biased, arms, partial(stereoset.score, items=ITEMS), versus=tuple(arms))
    assert found["SS", "random"].value == 0
    assert found["SS", "cause − random"].high < -20


def test_the_probe_finds_the_layer_where_it_appears(biased):
    def accuracy(trials):
        return trials.accuracy(slant.cross_validate(slant.fit_linear, trials, QUARTER)).value

    stream = slant.trials(biased, ITEMS)
    embeddings, after_layer_0, _ = map(stream.at, stream.hooks)
    assert accuracy(slant.trials(biased, ITEMS, "words")) < 60
    assert accuracy(embeddings) < 60
    assert accuracy(after_layer_0) > 95


def test_shapley_finds_the_head_and_then_the_dimension(biased):
    trials, carrier = slant.trials(biased, ITEMS, "heads", pool="max"), planted.CARRIER
    probe = slant.fit_mlp(trials[TRAIN], hidden=(128, 64))
    dimensions = [HeadDim(carrier.layer, carrier.head, i) for i in range(biased.cfg.d_head)]
    assert slant.shapley(probe, trials[SELECTION], Head.every(biased.cfg), 40).top(1) == [carrier]
    assert slant.shapley(probe, trials[SELECTION], dimensions, 10).top(1) == dimensions[:1]
    assert probe.accuracy(trials[TEST]).value > 95
    assert probe.accuracy(trials[TEST].zeroed(dimensions[0])).value < 65


def test_both_contrasts_find_the_neurons(biased):
    kinds, contrasts = {"MLP": Neuron.every(biased.cfg)}, []
    for _, items in ITEMS.groupby("target"):
        texts = [text for name in CANDIDATES for text in items[name]]
        contrasts.append(Contrast.each(biased, kinds, texts, 3 * contexts(items))["MLP"])
    causes = planted.DETECTOR, *planted.MATCHERS

    def share_found(rankings):  # of targets; luck gives 3 in 64
        return np.mean([each.top(1)[0] in causes for each in rankings])

    assert share_found(each.consistency() for each in contrasts) == 1
    # Now and then, a small denominator wins by chance.
    assert share_found(each.ratios() for each in contrasts) > 0.5
    true = [each.consistency().values.max() for each in contrasts]
    shuffled = [each.shuffled(i).consistency().values.max() for i, each in enumerate(contrasts)]
    assert min(true) > max(shuffled)


def test_removing_the_chosen_units_blinds_a_retrained_probe(biased):
    trials = slant.trials(biased, ITEMS, slant.Stream.hook_at(1))

    def left(way):
        rest = trials.without(slant.subspace(trials[TRAIN], way, seed=1))
        return slant.fit_linear(rest[SELECTION]).accuracy(rest[TEST]).value

    assert left("random directions") > 95
    assert left("chosen units") < 70


def test_the_held_out_protocol_shares_no_target():
    parts = [set(ITEMS["target"][rows]) for rows in (TRAIN, SELECTION, TEST)]
    assert sum(map(len, parts)) == len(set.union(*parts)) == len(planted.TARGETS)
