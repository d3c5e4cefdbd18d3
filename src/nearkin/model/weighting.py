"""How much a pair says that a user likes an item."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nearkin.arrays import Floats, Mask
from nearkin.data import Pairs, Source

LIKED = 2 / 3  # Of the way up a rating scale: 4 on a scale of 1 to 5, 7 on 1 to 10.
FLOOR = 0.1  # What is left of a pair's weight, however old it is.


def _summary(pairs: Pairs) -> tuple[float, float, float]:
    logs = np.log(np.maximum(pairs.value, 1e-20)).sum(dtype=np.float64)
    return pairs.value.min(initial=np.inf), pairs.value.max(initial=-np.inf), logs


def _fade(pairs: Pairs, half_life: float) -> Floats:
    return np.ones_like(pairs.value) if pairs.age is None else FLOOR + np.exp2(pairs.age / -half_life)


def _faded(pairs: Pairs, half_life: float) -> float:
    return float(_fade(pairs, half_life).sum(dtype=np.float64))


@dataclass(frozen=True)
class Weighting:
    """Ratings count by their place on `scale`. Counts are damped by a logarithm, raised to `emphasis`.

    `typical` is the value of a plain like. With a `half_life` in days, weights fade with age, and `boost`
    brings their mean back to what it was.
    """

    scale: tuple[float, float] | None = None
    typical: float = 1.0
    emphasis: float = 1.0
    half_life: float = 0.0
    boost: float = 1.0

    @classmethod
    def of(cls, data: Source) -> Self:
        lows, highs, logs = zip(*data.graph.users.map(_summary), strict=True)
        if data.kind == "ratings":  # A scale starts at 1 or below, even if nobody rated that low.
            return cls(scale=(float(min(*lows, 1)), float(max(highs))), typical=float(max(highs)))
        return cls(typical=float(f"{np.exp(sum(logs) / data.graph.users.degrees.sum()):.4g}"))

    def fading(self, data: Source, half_life: float) -> Self:
        if not half_life:
            return self
        total = sum(data.graph.users.map(_faded, (), half_life)) / data.graph.users.degrees.sum()
        return replace(self, half_life=half_life, boost=float(f"{1 / total:.4g}"))

    def liked(self, value: Floats) -> Mask:
        """Whether each value counts as a like when a list is judged."""
        return value >= (self.scale[0] + LIKED * (self.scale[1] - self.scale[0]) if self.scale else 0)

    def weights(self, pairs: Pairs) -> Floats:
        """About 1 for an ordinary like, and 0 for a low rating."""
        if self.scale:
            low, high = self.scale
            weights = np.maximum(1.25 - (high - pairs.value) * (2 / (high - low or 1)), 0)
        else:
            weights = np.log2(1 + pairs.value / self.typical) ** self.emphasis
        if self.half_life and pairs.age is not None:
            weights *= self.boost * _fade(pairs, self.half_life)
        return weights

    def popularity(self, pairs: Pairs) -> Floats:
        """The summed weight of each column."""
        total = np.zeros(pairs.width)
        for first in range(0, pairs.height, 50_000):
            some = pairs.between(first, min(first + 50_000, pairs.height))
            total += np.bincount(some.cols, self.weights(some), pairs.width)
        return total.astype(np.float32)

    def __call__(self, pairs: Pairs) -> Pairs:
        """The same pairs, with weights for values."""
        return Pairs(pairs.starts, pairs.cols, self.weights(pairs), None, pairs.width)
