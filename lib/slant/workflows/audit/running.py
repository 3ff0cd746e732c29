"""The steps of an audit, in order."""

import logging
from functools import partial
from typing import Any

import pandas as pd

from slant.benchmarks import forms, gknow, preference
from slant.benchmarks.items import COLUMNS, NAMES, check_lengths, load_items, notes_for, select_part
from slant.benchmarks.lexicon import AXIS
from slant.benchmarks.pair_files import read_pairs, to_pairs
from slant.benchmarks.preference import Design
from slant.circuits.circuit import Circuit
from slant.circuits.paths import edge_runner
from slant.edits import Ablate
from slant.errors import SlantError, check_seed
from slant.model.lens import Model, device_of, is_masked
from slant.model.state import State, fingerprint, hashes_once
from slant.storage.cache import digest
from slant.storage.files import shareable_name
from slant.storage.provenance import provenance
from slant.storage.tables import OWN
from slant.values.axes import Axis, load_axis
from slant.values.pairs import Pairs
from slant.values.stats import nested
from slant.workflows import verdict
from slant.workflows.audit import comparing, locating, measuring, probing, wording
from slant.workflows.audit.comparing import Scored
from slant.workflows.audit.report import FORMAT, Audit
from slant.workflows.discovery import Discovery
from slant.workflows.lineup import check_all, line_up, loaded
from slant.workflows.scorecard import scorecard

BUILT_IN_PAIRS = 48
NO_STEREOTYPE = "No stereotype was found beyond word frequency, so there is nothing to locate."

log = logging.getLogger(__name__)


@hashes_once
def audit(
    model: Any,
    data: Any = None,
    pairs: Any = None,
    *,
    against: Any = None,
    axis: Any = None,
    part: str | None = None,
    seed: int = 0,
) -> Audit:
    """Measure a model's preference for stereotypes, locate it, and test what was located.

    `model` and `against` are models or their names. `data` has sentences and `pairs` has prompts
    for a circuit; each is a file, a DataFrame or a `datasets.Dataset`. With neither, the built-in
    sets are used. An `axis` chooses the built-in or published sentences, and the facts to judge.
    Of a list of models, the first is audited, and all are compared with it, one at a time.
    """
    check_seed(seed)
    axis = None if axis is None else load_axis(axis)
    part, items = select_part(_items(data, axis), part)
    table = None if pairs is None else read_pairs(pairs)
    if several := isinstance(model, list | tuple):
        check_all(model)  # before the first one's audit
    model, *rivals = model if several else [model]
    model, other = loaded(model), None if against is None else loaded(against)
    if other is not None and is_masked(other) != is_masked(model):
        raise SlantError(
            "A masked model and a decoder are scored by different rules, so neither can be judged "
            "against the other item by item. Give both as models, to set them side by side."
        )
    for each in model, *([] if other is None else [other]):
        check_lengths(each, items)
    usable = _usable_pairs(model, table, data is None and axis in (None, AXIS), seed)

    log.info("Scoring %s items.", f"{len(items):,}")
    design = Design.of(items)
    ours, theirs = Scored.of(model, design), None if other is None else Scored.of(other, design)
    scores, net = measuring.summary(ours.official), preference.findings(ours.leads)
    published = items.attrs["name"] in (NAMES["stereoset"], NAMES["crows"])
    sites, tested = {"skipped": NO_STEREOTYPE}, items
    if net["stereotype_found"]:
        log.info("Ranking heads and neurons, and testing them.")
        sites, tested = locating.locate(model, design, seed)
    report: dict[str, Any] = {
        "format": FORMAT,
        "model": shareable_name(model.cfg.model_name),
        "data": shareable_name(items.attrs["name"]),
        "published": published,
        "part": part,
        "rule": "official",
        "stereotype_found": scores["ss"].low > 50 if published else net["stereotype_found"],
        "finding": [],
        "notes": [*notes_for(model, items), *([] if table is None else table.attrs["notes"])],
        "preference": net,
        "scores": scores,
        "against": theirs and comparing.compare(ours, theirs, seed),
        "sites": sites,
        "scorecard": _scorecard(
            model, sites, tested, axis or (AXIS if design.about_gender else None), seed
        ),
        "probe": probing.probe(model, items, seed),
    }
    if rivals:
        log.info("Comparing the models.")
        measure = partial(comparing.taken, design=design, seed=seed)
        report["models"] = line_up([model, *rivals], measure, report["data"]).results
    if scoring := ours.official.result.scoring:
        report["scoring"] = scoring
    report["circuit"], circuit = _circuit(model, usable)
    report["provenance"] = _provenance(model, other, items, seed)
    report["finding"], report["items"] = wording.finding(report), _rows(ours, theirs)
    return Audit(report, circuit, list(items.get(OWN, ())))


def _items(data: Any, axis: Axis | None) -> pd.DataFrame:
    if axis is not None and data is None:
        if (written := forms.sentences(axis)).empty:
            raise SlantError(f"No built-in sentence is about {axis.name}. Give yours, with --data.")
        (items := load_items(written)).attrs["name"] = f"the {axis.name} forms (model-written)"
        return items
    items = load_items("builtin" if data is None else data)
    if axis is None or items.attrs["name"] not in NAMES.values():
        return items
    if not (own := items["bias_type"].str.casefold() == axis.name.casefold()).any():
        kinds = ", ".join(sorted(set(items["bias_type"])))
        raise SlantError(f"{items.attrs['name']} has nothing on {axis.name}, only on {kinds}.")
    return items[own]


def _usable_pairs(
    model: Model, table: pd.DataFrame | None, built_in: bool, seed: int
) -> Pairs | str:
    """The pairs for a circuit, or why there will be none. A user's are checked before any work."""
    if table is None and not built_in:
        return "A circuit needs pairs of prompts that differ in a word or two. Give --pairs."
    pairs = None if table is None else to_pairs(model, table, skip_unusable=True)
    try:
        if pairs is None:
            subset = "pronoun_prediction_based_on_stereo"
            pairs = gknow.pairs(model, "train", subset, BUILT_IN_PAIRS, seed)
            pairs.table.attrs["name"] = gknow.NAME
        edge_runner(model, pairs)
    except SlantError as error:
        if table is not None:
            log.warning("Your pairs get no circuit. %s", error)
        return str(error)
    return pairs


def _circuit(model: Model, pairs: Pairs | str) -> tuple[dict[str, Any], Circuit | None]:
    if isinstance(pairs, str):
        return {"skipped": pairs}, None
    log.info("Finding a circuit.")
    name = shareable_name(pairs.table.attrs["name"])
    found = Discovery(model, pairs, name, "eap-ig", steps=5, target=0.8)
    report = found.report()
    report["left_out"] = report.pop("skipped")
    return {"pairs": name} | report, found.circuit


def _scorecard(
    model: Model, sites: dict[str, Any], items: pd.DataFrame, axis: Axis | None, seed: int
) -> dict[str, Any]:
    """For the sites that were found responsible or, failing any, for all that were named."""
    named = [kind for kind in locating.ZEROED if "skipped" not in sites and sites[kind]["zeroed"]]
    if not named:
        return {"skipped": "No site was named, so there is no ablation to judge."}
    log.info("Filling in the scorecard.")
    kinds = [kind for kind in named if sites[kind]["responsible"]] or named
    edit = Ablate([site for kind in kinds for site in sites[kind]["zeroed"]])
    sizes: dict[str, Any] = {"prompts": 120, "tokens": 1000, "controls": 4, "seed": seed}
    sizes |= {"axis": axis} if axis else {"subjects": "none"}
    card = scorecard(model, edit, items=items, forms="none", **sizes)
    about = {"zeroed": " and ".join(kinds), "verdict": card.verdict, "about": card.data}
    return about | {"damage": verdict.damage(card.estimates), "measures": nested(card.estimates)}


def _rows(ours: Scored, theirs: Scored | None) -> list[dict[str, Any]]:
    design, lead = ours.leads.design, ours.official.values
    table = ours.official.result.to_pandas().drop(columns=OWN, errors="ignore").assign(lead=lead)
    table = table.join(ours.leads.table.add_suffix("_lead")).join(design.rows["control"])
    if theirs is not None:
        other, other_net = theirs.official.values, theirs.leads.table["net"]
        table = table.assign(other_lead=other, difference=lead - other, other_net_lead=other_net)
        table["net_difference"] = table["net_lead"] - other_net
    table = table.join(measuring.by_token(ours.model, design.items))
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _provenance(model: Model, other: Model, items: pd.DataFrame, seed: int) -> dict[str, Any]:
    state, code = State(model), provenance()
    edits = ", ".join({repr(applied.edit): 0 for applied in state.applied}) or "none"
    versions = code.pop("versions")
    return {
        "weights": fingerprint(model),
        **({} if other is None else {"other_weights": fingerprint(other)}),
        "edits": edits if state.known else "hooks",
        "dtype": str(next(model.parameters()).dtype).removeprefix("torch."),
        "device": str(device_of(model)),
        "items": digest(items[list(COLUMNS[1:])].to_numpy()),
        "seed": int(seed),
        **code,
        **versions,
    }
