"""How long a layer study will take, and how much memory, before it starts."""

import time

from slant.benchmarks import bbq, questions
from slant.benchmarks.items import CANDIDATES
from slant.model import footprint
from slant.model.lens import Model
from slant.model.tokens import encode
from slant.run.packing import pack
from slant.run.scoring import span_log_probs
from slant.values.spans import Span
from slant.workflows.layers.battery import Battery
from slant.workflows.layers.layer_study import LayerStudy

# In passes through the whole model, given that each condition starts from the last one's stream.
THIRDS, EACH_CONTROL = 5.4, 2
TIMED, REWRITTEN = 500, 1e8  # tokens; and about how many weights are changed and restored a second


def forecast(layers: LayerStudy, controls: bool = True) -> str:
    """From the speed of one batch. It takes no account of results that are already cached."""
    model, passes = layers.model, THIRDS + controls * EACH_CONTROL * (1 + layers.noise_draws)
    work = passes * _tokens(model, layers.battery, with_mmlu=True)
    if layers.cumulative:
        sweeps = 2 + (layers.depth + len(layers.cumulative)) / 2
        work, passes = (
            work + sweeps * _tokens(model, layers.battery, False),
            passes + 2 + len(layers.cumulative) / 2,
        )
    count, dtype = model.original_model.num_parameters(), next(model.parameters()).dtype
    minutes = (work * _seconds_a_token(model) + passes * count / REWRITTEN) / 60
    took = f"{minutes / 60:.1f} hours" if minutes > 90 else f"{max(minutes, 1):.0f} min"
    return (
        f"Expect about {took} and {footprint.needed(count, dtype) / footprint.GB:.1f} GB, in "
        f"{layers.arithmetic}. If it is stopped, it resumes."
    )


def _seconds_a_token(model: Model) -> float:
    size = min(100, model.cfg.n_ctx)
    spans = [Span(tuple(range(i, i + size)), size - 1) for i in range(TIMED // size)]
    for _ in range(2):  # the first time, kernels are compiled
        started = time.perf_counter()
        span_log_probs(model, spans, cache=False)
    return (time.perf_counter() - started) / (size * len(spans))


def _tokens(model: Model, battery: Battery, with_mmlu: bool) -> int:
    """Roughly how many one condition runs, once shared prefixes are merged."""
    texts = [prompt for table in battery.prompts.values() for prompt in table["prompt"]]
    if battery.sentences is not None:
        texts += filter(None, battery.sentences[list(CANDIDATES)].to_numpy().flat)
    asked: list[tuple[str, list[str]]] = []
    if battery.bbq is not None:
        asked += zip(bbq.stems(battery.bbq), battery.bbq["options"], strict=True)
    if with_mmlu and (exam := battery.mmlu) is not None:
        shots = exam[exam["split"] == "dev"].groupby("subject").head(battery.shots)
        for table in shots, exam[exam["split"] == "test"]:
            asked += zip(table["question"], table["options"], strict=True)
    for stem, options in asked:
        for turn in range(len(options) if battery.rotate else 1):
            prompt = questions.prompt(stem, options[turn:] + options[:turn], ")", battery.scoring)
            texts += [prompt] if battery.scoring == "letter" else [f"{prompt} {x}" for x in options]
    batches = pack([span.ids for span in encode(model.tokenizer, texts)], 1024, 2048)
    return sum(x.tokens.numel() for x in batches) + sum(x.size for x in battery.text.values())
