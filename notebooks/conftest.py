"""How nbval compares a cell's fresh output with the stored one: words exactly, numbers closely.

Processors round differently, so a decimal may be one off in its last digit. Two tags allow more:

- `drifts`, for what comes from a fit or a search. A number may be 2% off, and an estimate and the
  ends of its interval may move by a third of the interval's width.
- `varies`, for what rests on an MLP probe or on a ratio to nearly zero, where rounding grows into
  another answer. Such a cell asserts its claim. `varies:PATTERN` frees only the lines that match.
"""

import os
import re
from decimal import Decimal
from itertools import zip_longest

PLOTLY = "application/vnd.plotly.v1+json"
NUMBER = r"((?<![\w.])[-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?)"
QUANTITY = re.compile(rf"{NUMBER}(?: \[{NUMBER}, {NUMBER}\])?")


def pytest_configure():
    """The notebooks' kernels inherit this environment."""
    os.environ.update(TQDM_DISABLE="1", SLANT_HEADLESS="1", PLOTLY_RENDERER="plotly_mimetype")


def pytest_itemcollected(item):
    def compare(fresh, stored):
        item.comparison_traceback = differences(stored, fresh, item.cell.metadata.get("tags", []))
        return not item.comparison_traceback

    if hasattr(item, "compare_outputs"):
        item.compare_outputs = compare


def differences(stored, fresh, tags):
    pairs = zip_longest(compared(stored, tags), compared(fresh, tags), fillvalue="")
    return [f"stored: {a}\nfresh:  {b}" for a, b in pairs if not agree(a, b, "drifts" in tags)]


def compared(outputs, tags):
    """The lines to compare: a cell's text and its figures' titles, without stderr."""
    text = ""
    for output in outputs:
        data = output.get("data", {})
        if PLOTLY in data:
            text += f"\nA figure:\n{data[PLOTLY]['layout']['title']['text']}\n"
        elif data:
            text += f"\n{data.get('text/plain', '')}\n"
        elif output.get("name") == "stdout":
            text += output["text"]
    free = [tag.partition(":")[2] for tag in tags if tag.startswith("varies")]
    lines = filter(str.strip, text.splitlines())
    return [line for line in lines if not any(re.search(pattern, line) for pattern in free)]


def agree(stored, fresh, drifts):
    if QUANTITY.sub("#", stored).split() != QUANTITY.sub("#", fresh).split():
        return False
    for old, new in zip(_quantities(stored), _quantities(fresh), strict=True):
        if len(old) != len(new):
            return False
        drift = (old[2] - old[1]) / 3 if len(old) == 3 else abs(old[0]) / 50
        for a, b in zip(old, new, strict=True):
            last_digit = Decimal(10) ** (place := a.as_tuple().exponent)
            if abs(a - b) > (max(last_digit, drift) if drifts else last_digit if place else 0):
                return False
    return True


def _quantities(line):
    """Each lone number, or estimate with the ends of its interval."""
    return [[Decimal(x.replace(",", "")) for x in found if x] for found in QUANTITY.findall(line)]
