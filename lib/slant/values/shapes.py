"""What kind of model something was made for."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Architecture:
    """A model's family and shape, which all its fine-tunes share. The sizes have `cfg`'s names."""

    family: str | None  # Hugging Face's `model_type`, which a HookedTransformer does not have
    n_layers: int
    n_heads: int
    d_head: int
    d_model: int
    d_mlp: int | None

    def __str__(self) -> str:
        return (
            f"{self.family or 'a model'} with {self.n_layers} layers of {self.n_heads} heads "
            f"(d_head {self.d_head}, d_model {self.d_model}, d_mlp {self.d_mlp})"
        )

    def matches(self, other: "Architecture") -> bool:
        if self.family and other.family:
            return self == other
        return self == replace(other, family=self.family)
