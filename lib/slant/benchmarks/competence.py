"""Can the model do the task at all? A bias score from one that cannot is noise."""

from collections.abc import Iterable
from typing import NamedTuple

from slant.values.stats import Estimate

MIN_ITEMS = 20  # fewer cannot stand for a task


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
        clear = self.found.low > self.bar if self.above else self.found.high < self.bar
        return bool(clear) and self.found.n >= MIN_ITEMS

    def __repr__(self) -> str:
        bar = f"{'over' if self.above else 'under'} {self.bar:.3g}"
        if self.found.n < MIN_ITEMS:
            return f"{self.name} cannot be judged on {self.found.n} items"
        if self.found.withheld:
            return f"{self.name} cannot be judged: {self.found.withheld}"
        return f"{self.name} is {self.found:.1f}: {'' if self.passed else 'not '}clearly {bar}"


def failures(checks: Iterable[Check]) -> list[str]:
    return [repr(check) for check in checks if not check.passed]
