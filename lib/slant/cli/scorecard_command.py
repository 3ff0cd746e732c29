"""`slant scorecard`: judge a checkpoint, or a saved edit, whoever made it."""

import argparse

from slant.edits import load_edit
from slant.errors import SlantError
from slant.model.loading import load_privately
from slant.storage.provenance import provenance
from slant.values.axes import load_axis
from slant.values.stats import as_json, nested
from slant.workflows import scorecard as judging

FORMAT = 1  # of the JSON


def scorecard(options: argparse.Namespace) -> None:
    if not (options.against or options.edit):
        raise SlantError("There is nothing to judge. Give --against BASE, or --edit FILE.")
    edits = [load_edit(options.edit)] if options.edit else []
    names = "pairs", "forms", "written", "text", "controls", "seed"
    settings = {name: vars(options)[name] for name in names}
    settings["axis"] = options.axis and load_axis(options.axis)
    settings["items"] = judging.as_items(options.data)
    settings["against"] = options.against and load_privately(options.against)
    card = judging.scorecard(load_privately(options.model), *edits, **settings)
    report = {"format": FORMAT, "title": card.title, "verdict": card.verdict, "about": card.data}
    report |= {"seed": options.seed, **provenance(), "scorecard": nested(card.estimates)}
    print(as_json(report) if options.json else card)
