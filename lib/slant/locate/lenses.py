"""Reading the stream as if it were the model's last: the logit lens, and direct attribution."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd
import plotly.graph_objects as go
import torch
from jaxtyping import Float
from torch import Tensor

from slant import figures
from slant.errors import SlantError, brief, check_count
from slant.model import masking
from slant.model.architectures import setting
from slant.model.lens import Model, check_decoder, check_model, evaluating, is_bridge, is_masked, on
from slant.model.tokens import encode
from slant.model.weights import mlp_output
from slant.run.entry import longest_of, runner_for
from slant.run.parts import Linear, Norm, capped, shares
from slant.values.metrics import Examples, Logits, Metric, as_metric
from slant.values.scores import Scores
from slant.values.shown import Drawn
from slant.values.sites import Head, Mlp, Neuron, Site, Stream, as_sites
from slant.values.spans import Span


@dataclass(frozen=True, eq=False, repr=False)
class Lens(Drawn):
    """By the number of layers run: each word's standing, the metric, and the likeliest token."""

    table: pd.DataFrame  # layer, word, logit, log_probability, rank
    metric: pd.Series
    top: pd.Series
    about: str

    def to_pandas(self) -> pd.DataFrame:
        return self.table

    def for_print(self) -> pd.DataFrame:
        ranks = self.table.pivot(index="layer", columns="word", values="rank")
        ranks.columns = [f"rank of {word!r}" for word in ranks]
        return ranks.assign(**{self.metric.name: self.metric.round(2), "top": self.top.map(repr)})

    def caption(self) -> str:
        return f"The logit lens; {self.about}"

    def draw(self, title: str = "") -> go.Figure:
        rows = self.table.assign(value=self.table["log_probability"], panel="log-probability")
        own = (
            self.metric.rename("value").reset_index().assign(panel=self.metric.name, word="metric")
        )
        table = pd.concat([rows, own]).rename(columns={"layer": "layers run"})
        return figures.curves(
            table.assign(low=table["value"], high=table["value"], n=1),
            "layers run",
            colour="word",
            panels="panel",
            title=title or "What would the model say if it stopped early?",
            data=self.about,
            axis="nats",
            reference=0,
        )


@dataclass(frozen=True, eq=False, repr=False)
class Attribution(Drawn):
    """What each head and MLP adds to the `total` directly. With the `rest`, they sum to it."""

    scores: Scores[Site]
    rest: dict[str, float]
    total: float

    def to_pandas(self) -> pd.DataFrame:
        rest = pd.Series(self.rest, name=self.scores.name).rename_axis("site")
        return pd.concat([self.scores.to_pandas(), rest.to_frame()])

    def for_print(self) -> pd.DataFrame:
        values = self.to_pandas().iloc[:, 0]
        largest = values[values.abs().nlargest(8).index].sort_values(ascending=False)
        summed = pd.Series({"all the others": self.total - largest.sum(), "total": self.total})
        return pd.concat([largest, summed]).round(2).rename_axis("site").to_frame(values.name)

    def caption(self) -> str:
        return self.scores.caption()

    def draw(self, title: str = "") -> go.Figure:
        table = self.for_print().iloc[:, 0].rename("value").reset_index()
        return figures.intervals(
            table.assign(low=table["value"], high=table["value"], n=1),
            "site",
            title=title or "Which parts write the answer?",
            data=self.scores.about,
            axis=self.scores.name,
            reference=0,
        )


def logit_lens(model: Model, prompt: str, words: Any, *, metric: Any = None) -> Lens:
    """Send the stream at the prompt's last token to the logits, from before each layer and the end.

    The metric takes the first word as correct. By default it is its logit, less the others'.
    """
    asked = _Question(model, prompt, words, metric)
    streams = torch.stack(list(asked.read(_streams(model)).values()))
    logits, ids = asked.logits(streams), asked.tokens
    ranks = (logits[:, None] > logits[:, ids, None]).sum(-1) + 1
    columns = {"logit": logits[:, ids], "log_probability": logits.log_softmax(-1)[:, ids]}
    index = pd.MultiIndex.from_product([range(len(logits)), asked.words], names=["layer", "word"])
    table = pd.DataFrame({k: x.flatten() for k, x in (columns | {"rank": ranks}).items()}, index)
    metrics = pd.Series(asked.measure(logits), name=asked.name).rename_axis("layer")
    top = pd.Series([model.tokenizer.decode(token) for token in logits.argmax(-1).tolist()])
    return Lens(table.reset_index(), metrics, top.rename_axis("layer"), on(model, repr(prompt)))


def logit_attribution(model: Model, prompt: str, words: Any, *, metric: Any = None) -> Attribution:
    """Divide the logit lens's last metric between the parts that wrote to the stream.

    The final norm's scale is held at its real value, which makes the logits a sum. A metric that
    is not linear in them is divided by its slope, and what that misses is listed as its curvature.
    A soft cap on the logits, such as Gemma 2's, counts as a part of the metric.
    """
    asked, cfg = _Question(model, prompt, words, metric), model.cfg
    asked.metric.check_slope()
    norm, unembed = _ending(model)
    layers, (first, *_, last) = range(cfg.n_layers), _streams(model)
    seen = asked.read([first, last, *(kind.hook_at(i) for kind in (Head, Mlp) for i in layers)])
    cap, real = setting(model, "final_logit_softcapping"), asked.logits(seen[last][None])
    plain = unembed(norm(seen[last][None].to(norm.weight))).float().cpu()
    with torch.inference_mode(False), torch.enable_grad():
        logits = (plain if cap else real).clone().requires_grad_()
        (slope,) = torch.autograd.grad(total := asked.measure(capped(logits, cap))[0], logits)
    gain, logits = norm.weight.float().cpu(), logits.detach()
    pull = (slope.to(unembed.weight) @ unembed.weight)[0].float().cpu()  # on the normed stream
    final = seen[last] - seen[last].mean() * norm.centred
    reader = pull * gain / (final.square().mean() + norm.eps).sqrt()
    reader -= reader.mean() * norm.centred

    parts, biases = dict[Site, Tensor](), _along(norm.bias, pull) + _along(unembed.bias, slope[0])
    for layer in layers:
        out = Linear.of(model.blocks[layer].attn.o)
        own = Norm.among(model.blocks[layer], "ln1_post", model)
        heads = seen[Head.hook_at(layer)].to(norm.weight).view(1, cfg.n_heads, -1)
        written = shares(heads, out, own)[:, 0].cpu() @ reader
        parts |= {Head(layer, i): x for i, x in enumerate(written)}
        parts[Mlp(layer)] = seen[Mlp.hook_at(layer)] @ reader
        biases += 0 if own else _along(out.bias, reader)
    rest = {"embedding": _along(seen[first], reader), "biases": biases}
    scores = Scores[Site](parts, name=f"share of the {asked.name}")
    scores.about, linear = on(model, repr(prompt)), float((slope * logits).sum())
    rounding = max(1e-3, 8 * torch.finfo(unembed.weight.dtype).eps)
    scale = abs(scores.values).sum() + float((slope * logits).abs().sum())
    missed = abs(scores.values.sum() + sum(rest.values()) - linear) / (scale or 1)
    if max(missed, (capped(plain, cap) - real).abs().max() / real.abs().max()) > rounding:
        raise SlantError(
            "The parts do not add up to this model's logits: it rescales them, or an edit "
            "changes the stream itself. Use slant.patch_paths for each head's direct effect."
        )
    if abs(curvature := total.item() - linear) > 1e-4 * max(1, abs(linear)):
        rest["the metric's curvature"] = curvature
    return Attribution(scores, rest, total.item())


def neuron_words(model: Model, neurons: Any, count: int = 5) -> pd.DataFrame:
    """The tokens that each neuron's output raises and lowers most, if no later layer touched it.

    An early neuron acts mostly through later layers, so its tokens may mean nothing.
    """
    check_count(count)
    (norm, unembed), rows = _ending(model), {}
    for neuron in as_sites(neurons):
        if not isinstance(neuron, Neuron):
            raise SlantError(f"{neuron} is not a neuron. Give one such as slant.Neuron(0, 17).")
        neuron.check(model.cfg)
        written = mlp_output(model, neuron.layer)[1][neuron.unit].detach()
        if own := Norm.among(model.blocks[neuron.layer], "ln2_post", model):
            written = written * own.weight
        centred = written - written.mean() * norm.centred
        ranked = (unembed.weight.to(norm.weight) @ (centred * norm.weight)).argsort().tolist()
        ends = {"raises": ranked[: -count - 1 : -1], "lowers": ranked[:count]}
        rows[neuron] = {end: [model.tokenizer.decode(t) for t in ids] for end, ids in ends.items()}
    return pd.DataFrame.from_dict(rows, orient="index")


class _Question:
    """A prompt, and the one-token words that might follow it."""

    def __init__(self, model: Model, prompt: str, words: Any, metric: Any) -> None:
        check_model(model)
        if not isinstance(prompt, str):
            raise SlantError("Give one prompt, as a string.")
        masking.check_fillable(model, prompt)
        self.model, self.spans = model, encode(model.tokenizer, [prompt.rstrip(" ")])
        several = [words] if isinstance(words, str | Integral) else words
        self.tokens = given = list(dict.fromkeys(_token(model, prompt, word) for word in several))
        if not given:
            raise SlantError("There are no words to follow. Give some, as in [' she', ' he'].")
        self.words = [model.tokenizer.decode(token) for token in given]
        alone = Metric("logit", lambda logits, _: logits.whole()[:, self.tokens[0]])
        default = "logit-difference" if given[1:] else alone
        self.metric = as_metric(default if metric is None else metric)
        self.name = self.metric.name.replace("-", " ")
        self.runner = runner_for(model, longest_of(model, self.spans), _streams(model))
        ids, self.place = self.spans[0].ids, -1
        if is_masked(model):
            (span,) = masking.answered(model.tokenizer, [" a"], [prompt.rstrip(" ")])
            longest_of(model, [span])
            ids, self.place = masking.row(model.tokenizer, span), span.first
        self.batch = self.runner.together([Span(ids, 0)])

    def read(self, hooks: Sequence[str]) -> dict[str, Float[Tensor, " _column"]]:
        with evaluating(self.model):
            seen = self.runner.read(self.batch, hooks)
        return {hook: seen[hook][self.place] for hook in hooks}

    def logits(self, streams: Float[Tensor, "row d_model"]) -> Float[Tensor, "row d_vocab"]:
        """By the model's own ending, so that a cap or a scale on its logits counts."""
        taps = {_streams(self.model)[-1]: lambda x, _: streams[:, None].to(x) + 0 * x}
        last = torch.tensor([self.batch.paths[0][self.place]], device=self.runner.device)
        with evaluating(self.model):
            return self.runner.logits(self.batch, last, taps, len(streams)).whole().cpu()

    def measure(self, logits: Float[Tensor, "row d_vocab"]) -> Float[Tensor, " row"]:
        count, others = len(logits), self.tokens[1:] or self.tokens
        answers = torch.tensor([self.tokens[:1] * len(others), others]).expand(count, -1, -1)
        later = torch.zeros(answers.shape)
        later[:, 0, 1:], later[:, 1] = -torch.inf, 0 if self.tokens[1:] else -torch.inf
        if not self.tokens[1:] and self.metric.name == "logit-difference":
            raise SlantError("A logit difference needs two words. Give another.")
        final = logits[-1:].detach().expand_as(logits)
        examples = Examples(torch.zeros(count, dtype=torch.long), answers, later, lambda: final)
        return self.metric.measure(Logits(logits), examples)


def _token(model: Model, prompt: str, word: Any) -> int:
    """A word gets a space before it, unless it has one or the prompt leaves no room for one."""
    word = word.item() if hasattr(word, "item") else word
    if isinstance(word, int) and 0 <= word < model.cfg.d_vocab:
        return word
    if not isinstance(word, str):
        raise SlantError(f"{brief(word)} is neither a word nor a token's id. Give one of those.")
    opened = re.search(r"(\s|(^|\s)[\"'“‘(\[]+)\Z", prompt := prompt.rstrip(" "))
    word = " " * (word[:1].isalnum() and not opened) + word
    (span,) = masking.answered(model.tokenizer, [word], [prompt])
    if span.ids[-1] == model.tokenizer.unk_token_id != model.tokenizer.eos_token_id:
        raise SlantError(f"This model has no token for {word!r}. Choose another word.")
    if span.size > 1:
        raise SlantError(
            f"{word!r} is {span.size} tokens, so no one logit is its own. Choose another word, or "
            "use slant.patch, which reads answers of any length."
        )
    return span.ids[-1]


def _streams(model: Model) -> list[str]:
    depth = model.cfg.n_layers
    return [*map(Stream.hook_at, range(depth)), f"blocks.{depth - 1}.hook_resid_post"]


def _ending(model: Model) -> tuple[Norm, Linear]:
    check_model(model)
    check_decoder(model, "reading a part's output as logits", "Use slant.patch_paths.")
    if not is_bridge(model):
        raise SlantError("This needs a model's raw weights. Get the model from slant.load.")
    return Norm.of(model.ln_final, model), Linear.of(model.unembed)


def _along(vector: Tensor | None, reader: Tensor) -> float:
    return 0.0 if vector is None else float(vector.float().cpu() @ reader)
