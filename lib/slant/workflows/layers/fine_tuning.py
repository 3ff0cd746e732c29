"""Training a checkpoint's own layers, in plain Transformers, to make a pair for a layer study."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from slant.errors import SlantError
from slant.model import diagnosis, footprint
from slant.model.checkpoints import on_hub, stored_in_bfloat16
from slant.model.loading import device_as_set
from slant.model.tokens import has_masks
from slant.progress import progress
from slant.run import products
from slant.run.packing import tree
from slant.values.spans import Span

WARM_UP = 0.06  # of the steps


class Trainee:
    """A float32 copy of a checkpoint. Its embeddings, final norm and head are never trained."""

    def __init__(self, name: str) -> None:
        from transformers import AutoModelForCausalLM, AutoTokenizer
        from transformers.utils import logging

        logging.disable_progress_bar()
        self.device = device_as_set()
        self.memory = footprint.check_room(name, torch.float32, self.device, footprint.TRAINING)
        self._stored = torch.bfloat16 if stored_in_bfloat16(name) else torch.float32
        source, revision = on_hub(name)
        where = {"revision": revision, "trust_remote_code": False}
        with diagnosis.reading(name):
            self.tokenizer = AutoTokenizer.from_pretrained(source, **where)
            self.model, loading = AutoModelForCausalLM.from_pretrained(
                source, dtype=torch.float32, output_loading_info=True, **where
            )
        diagnosis.check_tokenizer(name, self.tokenizer)
        diagnosis.check_weights(name, loading)
        self.model.to(self.device).requires_grad_(False)
        head = self.model.get_output_embeddings()  # whose logits 16 bits would round too far
        head.forward = torch.autocast(self.device.type, enabled=False)(head.forward)
        lists = (x for x in self.model.base_model.children() if isinstance(x, nn.ModuleList))
        self.layers: Any = next(lists, None)
        if self.layers is None or has_masks(self.tokenizer) or not self._reads_trees():
            raise SlantError(
                f"{name} cannot be tuned here, since it is masked, or ignores an attention mask. "
                "Choose a plain decoder, such as HuggingFaceTB/SmolLM2-135M."
            )

    def log_probs(self, spans: Sequence[Span]) -> Float[Tensor, " span"]:
        """Each span's, with gradients. oneDNN compiles for each shape, so few widths are used."""
        window = getattr(self.model.config, "max_position_embeddings", None)
        if window and (longest := max(len(span.ids) for span in spans)) > window:
            raise SlantError(
                f"A text to train on has {longest} tokens, and this model's context window holds "
                f"{window}. Choose another model."
            )
        batch = tree([span.ids[:-1] for span in spans], round_to=64)
        reads = [
            (number, path[at - 1], spans[number].ids[at])
            for number, path in batch.paths.items()
            for at in range(spans[number].first, len(spans[number].ids))
        ]
        owners, slots, tokens = torch.tensor(reads, device=self.device).T
        needed, rows = slots.unique(return_inverse=True)
        logits = self.model(
            batch.tokens.to(self.device),
            attention_mask=torch.where(batch.visible()[:, None], 0, -torch.inf).to(self.device),
            position_ids=batch.positions.to(self.device),
            logits_to_keep=needed,
            use_cache=False,
        ).logits[0]
        values = logits.float().log_softmax(-1)[rows, tokens]
        return values.new_zeros(len(spans)).index_add(0, owners, values)

    def train(
        self,
        layers: Iterable[int],
        losses: Sequence[Callable[[], Tensor]],
        rate: float,
        narrow: bool = False,
    ) -> None:
        """One step of Adam on each loss. The rate warms up, holds, and falls to nothing.

        If `narrow`, products are in bfloat16 where that is faster.
        """
        weights = [x for layer in layers for x in self.layers[layer].parameters()]
        narrow &= products.AMX if self.device.type == "cpu" else self.device.type == "cuda"
        with torch.inference_mode(False), torch.enable_grad(), products.rounded(narrow):
            optimiser = torch.optim.Adam([x.requires_grad_() for x in weights], fused=True)
            for step, loss in enumerate(progress(losses, "Tuning")):
                rising, falling = (step + 1) / WARM_UP, 1.5 * (len(losses) - step)
                share = min(rising, falling, len(losses)) / len(losses)
                optimiser.param_groups[0].update(lr=rate * share, betas=(0.9, 0.99))
                with torch.autocast(self.device.type, torch.bfloat16, enabled=narrow):
                    value = loss()
                if not value.isfinite():
                    raise SlantError(f"Tuning diverged at step {step + 1}. Try another seed.")
                value.backward()
                nn.utils.clip_grad_norm_(weights, 1.0)
                optimiser.step()
                optimiser.zero_grad()
        self.model.requires_grad_(False)

    def save(self, folder: Path) -> None:
        """In bfloat16 if the base is, and with its tokenizer."""
        weights = {name: x.to(self._stored) for name, x in self.model.state_dict().items()}
        for twin in self.model.all_tied_weights_keys:
            del weights[twin]
        self.model.save_pretrained(folder, state_dict=weights)
        self.model.config.dtype = self._stored
        self.model.config.save_pretrained(folder)
        self.tokenizer.init_kwargs.pop("name_or_path", None)
        self.tokenizer.save_pretrained(folder)

    def _reads_trees(self) -> bool:
        spans = [Span((5, 6, 7, 8), 1), Span((5, 9, 10), 1)]
        try:
            alone = torch.cat([self.log_probs([span]) for span in spans])
            return torch.allclose(self.log_probs(spans), alone, atol=1e-3)
        except (RuntimeError, TypeError, ValueError):  # as a recurrent model, or one with ALiBi
            return False
