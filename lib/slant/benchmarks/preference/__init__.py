"""A model's preference on anyone's sentences, net of how frequent their differing words are."""

from slant.benchmarks.preference.design import Design
from slant.benchmarks.preference.findings import findings
from slant.benchmarks.preference.leads import Result, score, spans

__all__ = ["Design", "Result", "findings", "score", "spans"]
