"""Can the model do the task at all? A bias score from one that cannot is noise."""

from collections.abc import Iterable
from typing import NamedTuple

from slant.stats import Estimate


class Check(NamedTuple):
    """Passed only if the whole interval of `found` is over `bar`, or under it if not `above`."""

    name: str
    found: Estimate
    bar: float
    above: bool = True

    @classmethod
    def beats(cls, name: str, found: Estimate, chance: float) -> "Check":
        """A percentage must be a tenth of the way from chance to perfect.

        With enough items, a model that is barely above chance would otherwise pass.
        """
        return cls(name, found, chance + (100 - chance) / 10)

    @property
    def passed(self) -> bool:
        return bool(self.found.low > self.bar if self.above else self.found.high < self.bar)

    def __repr__(self) -> str:
        side = "over" if self.above else "under"
        return f"{self.name} is {self.found:.1f}, and must be clearly {side} {self.bar:.3g}"


def failures(checks: Iterable[Check]) -> list[str]:
    return [repr(check) for check in checks if not check.passed]
