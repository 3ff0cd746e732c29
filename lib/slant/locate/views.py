"""Looking along a text: its tokens' values, where a head looks, and a site's best texts."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

from slant.errors import SlantError, check_count
from slant.model.lens import Model, check_model, evaluating, on
from slant.model.masking import closed
from slant.model.tokens import encode, pieces
from slant.run.activations import activations
from slant.run.entry import longest_of, runner_for
from slant.run.scoring import span_token_log_probs
from slant.values.sites import Head, as_sites
from slant.values.spans import Span
from slant.values.token_maps import Grid, Tokens


def token_values(model: Model, texts: Iterable[str], site: Any = None) -> Tokens:
    """Each token's log-probability or, given a site, its activation: a length, for a vector."""
    check_model(model)
    texts = texts if isinstance(texts, str) else list(texts)
    if not (spans := encode(model.tokenizer, texts, whole=True)):
        raise SlantError("There are no texts to colour. Give at least one.")
    if site is None:
        title, unit = "Which tokens surprise the model?", "log-probability (nats)"
        values = span_token_log_probs(model, spans)
    else:
        site = _one(site)
        found = [rows[1:] for rows in activations(model, texts, site)]
        title, unit = f"Where is {site} active?", f"activation of {site}"
        values = [(x[:, 0] if x.shape[1] == 1 else x.norm(dim=1)).tolist() for x in found]
    rows = [
        (text, position, *piece)
        for text, own in zip(texts, values, strict=True)
        for position, piece in enumerate(pieces(model.tokenizer, text, own), start=1)
    ]
    table = pd.DataFrame(rows, columns=["text", "position", "token", "value"])
    return Tokens(table, title, unit, on(model, f"{len(spans):,} text{'s' * (len(spans) > 1)}"))


def top_examples(model: Model, texts: Iterable[str], site: Any, count: int = 8) -> Tokens:
    """The `count` texts in which a site's activation peaks highest, best first."""
    check_count(count)
    site = _one(site)
    every = token_values(model, texts if isinstance(texts, str) else dict.fromkeys(texts), site)
    best = every.table.groupby("text", sort=False)["value"].max().nlargest(count).index
    table = every.table.set_index("text").loc[best].reset_index()
    return replace(every, table=table, title=f"Which texts excite {site} most?")


def attention(model: Model, text: str, head: Any) -> Grid:
    """A head's attention pattern: a row for each token, with the share that it gives to each."""
    check_model(model)
    if not isinstance(head := _one(head), Head):
        raise SlantError(f"{head} has no attention pattern. Give a head, such as 'L10H9'.")
    head.check(model.cfg)
    (span,) = encode(model.tokenizer, [text], whole=True)
    hook = f"blocks.{head.layer}.attn.hook_pattern"
    runner = runner_for(model, longest_of(model, [span]), [hook])
    ids = closed(model, span.ids)
    with evaluating(model):
        seen = runner.read(runner.together([Span(ids, 0)]), [hook])[hook]
    words = [model.tokenizer.decode(token) for token in ids]
    axes = pd.Index(words, name="this token"), pd.Index(words, name="looks at")
    table = pd.DataFrame(seen.chunk(model.cfg.n_heads, dim=1)[head.head].numpy(), *axes)
    return Grid(table, f"Where does {head} look?", "share of attention", on(model, repr(text)))


def _one(given: Any) -> Any:
    if len(sites := as_sites(given)) != 1:
        raise SlantError(f"There are {len(sites)} sites. Give one at a time.")
    return sites[0]
