"""Where a user or an item belongs, given its features and its pairs. Every trainer's newcomers come this way."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from nearkin.arrays import Floats, Ints, unit
from nearkin.data import Pairs
from nearkin.kernels.least_squares import solve
from nearkin.model.regression import regress
from nearkin.model.weighting import Weighting

STEPS = 16
PROFILE = 4  # Features weigh as much as this many ordinary likes.


@dataclass(frozen=True, eq=False)
class Context:
    """How a prior mean depends on what a row has rated, whatever the ratings were.

    It gains `growth * log(1 + n)` and the sum of `vectors[col] / sqrt(n)`, or `average` while n is 0.
    """

    vectors: Floats
    growth: Floats
    average: Floats

    def of(self, pairs: Pairs) -> Floats:
        counts, width = pairs.degrees[:, None], len(self.vectors)
        known = replace(pairs.where(pairs.cols < width), width=width)  # Later rows of the other side add nothing.
        pooled = known.matrix(np.ones(len(known), np.float32)) @ self.vectors / np.sqrt(np.maximum(counts, 1))
        return np.where(counts > 0, self.growth * np.log1p(counts) + pooled, self.average)


@dataclass(frozen=True, eq=False)
class Rule:
    """Places `dim` columns of a vector x, from `first` on, by the least squares that ALS and Gibbs use:

        (penalty + ridge * n + sum of weight * y y') x = precision @ mean + sum of value * y

    The sums run over the row's n pairs, and y is the other side's vector. The weight is the value for likes,
    and 1 for ratings. The prior mean is `base + features @ weights`, plus any `context`; a row with no pairs is
    placed there. With a `length`, x is scaled to it.
    """

    penalty: Floats
    precision: Floats
    base: Floats
    weights: Floats
    rated: bool = False
    ridge: float = 0.0
    length: float = 0.0
    first: int = 0
    context: Context | None = None

    @classmethod
    def for_likes(
        cls, vectors: Floats, degrees: Ints, features: Any, penalty: Floats, ridge: float = 0, length: float = 0
    ) -> Self:
        """The rule for vectors that rank."""
        weights = regress(features, vectors, degrees > 0)[0]
        precision = penalty * min(1.0, PROFILE / float(degrees[degrees > 0].mean()))
        return cls(penalty, precision, np.zeros(len(penalty), np.float32), weights, False, ridge, length)

    @classmethod
    def for_cosines(cls, vectors: Floats, other: Floats, degrees: Ints, features: Any, length: float = 1.0) -> Self:
        """The rule for vectors of one length that a softmax trained, for which least squares stands in."""
        penalty = other.T @ other * min(1e-3, 20 / len(other)) + 2 * length**2 * np.eye(
            other.shape[1], dtype=np.float32
        )
        rule = cls.for_likes(vectors, degrees, features, penalty, length=length)
        return replace(rule, precision=rule.precision / length**2)

    @classmethod
    def for_ratings(cls, vectors: Floats, degrees: Ints, features: Any, noise: float) -> Self:
        """The rule for vectors whose products are ratings, with errors of variance `noise`.

        The prior is the Gaussian that fits the trained vectors, so a constant column stays constant.
        """
        trained = degrees > 0
        base = vectors[trained].mean(axis=0)
        weights = regress(features, vectors - base, trained)[0]
        residuals = (vectors - base - features @ weights)[trained].astype(np.float64)
        covariance = residuals.T @ residuals / len(residuals)
        floor = 1e-3 * np.trace(covariance) / len(base) + 1e-6
        precision = (noise * np.linalg.inv(covariance + floor * np.eye(len(base)))).astype(np.float32)
        return cls(precision, precision, base, weights, rated=True)

    @cached_property
    def columns(self) -> slice:
        return slice(self.first, self.first + len(self.base))

    @cached_property
    def _spread(self) -> Floats:
        return np.full(len(self.base), 0.3 / len(self.base), np.float32)

    def weighed(self, pairs: Pairs, weighting: Weighting) -> Pairs:
        """The pairs with the values that this rule expects."""
        return pairs if self.rated else weighting(pairs)

    def _mean(self, pairs: Pairs, features: Any) -> Floats:
        mean = self.base[None].repeat(pairs.height, 0)
        if features is not None:
            mean += features @ self.weights
        if self.context is not None:
            mean += self.context.of(pairs)
        return mean

    def _solve(self, pairs: Pairs, target: Floats, other: Floats, pull: Floats, start: Floats) -> Floats:
        cols = pairs.cols
        if len(self.base) < other.shape[1]:  # The kernel wants these columns alone: copy the fewest rows.
            few = len(cols) < len(other)
            other = np.ascontiguousarray(other[cols if few else slice(None), self.columns])
            cols = np.arange(len(cols), dtype=np.int32) if few else cols
        weight = np.ones_like(pairs.value) if self.rated else pairs.value
        ridge = np.multiply(pairs.degrees, self.ridge, dtype=np.float32)
        solve(pairs.starts, cols, weight, target, other, self.penalty, ridge, self._spread, pull, start, STEPS)
        return start

    def place(self, pairs: Pairs, features: Any, other: Floats) -> Floats:
        """A vector for each row of `pairs`, whose values are weights or ratings. `features` may be None."""
        mean = self._mean(pairs, features)
        if not len(pairs):
            return mean
        centred = features is None and not self.rated  # The prior mean is zero: the commonest case, kept short.
        placed = self._solve(pairs, pairs.value, other, mean[:0] if centred else mean @ self.precision, mean.copy())
        placed = unit(placed) * np.float32(self.length) if self.length else placed
        return placed if centred else np.where(pairs.degrees[:, None] > 0, placed, mean)

    def credit(self, history: Pairs, other: Floats, targets: Ints) -> Floats:
        """How much each pair of a one-row history adds to each target's score: (targets, pairs).

        The solve is linear in the pairs, so the shares are exact (Hu, Koren & Volinsky, 2008, section 5).
        """
        pulls = history.value[:, None] * other[history.cols, self.columns]
        wanted = np.vstack([other[targets, self.columns], pulls.sum(axis=0)])
        copies = history.take(np.zeros(len(wanted), np.int32))
        solved = self._solve(copies, np.zeros_like(copies.value), other, wanted, np.zeros_like(wanted))
        scale = self.length / max(float(np.linalg.norm(solved[-1])), 1e-20) if self.length else 1
        return scale * solved[:-1] @ pulls.T


@dataclass(frozen=True, eq=False)
class Side:
    """A vector for each user, or each item, and the rules that place newcomers' columns."""

    vectors: Floats
    rules: tuple[Rule, ...]

    def place(self, pairs: Pairs, features: Any, other: Floats, weighting: Weighting) -> Floats:
        placed = [rule.place(rule.weighed(pairs, weighting), features, other) for rule in self.rules]
        return placed[0] if len(placed) == 1 else np.concatenate(placed, axis=1)

    @cached_property
    def _average(self) -> Floats:
        return self.vectors.mean(axis=0, dtype=np.float64).astype(np.float32)

    def at(self, rows: Ints) -> Floats:
        """The rows' vectors, with the average for -1."""
        vectors = self.vectors[rows]
        if (rows < 0).any():
            vectors[rows < 0] = self._average
        return vectors

    def beside(self, other: "Side") -> "Side":
        """Both sides' columns, so that their scores add up."""
        moved = (replace(rule, first=rule.first + self.vectors.shape[1]) for rule in other.rules)
        return Side(np.hstack([self.vectors, other.vectors]), (*self.rules, *moved))


@dataclass(frozen=True, eq=False)
class Space:
    """A score is the product of a user's vector and an item's. Biases are columns like any other."""

    users: Side
    items: Side

    def scores(self, users: Ints, items: Ints) -> Floats:
        scores = np.empty(len(users), np.float32)
        for run in (slice(at, at + 4096) for at in range(0, len(users), 4096)):
            scores[run] = np.einsum("ij,ij->i", self.users.at(users[run]), self.items.at(items[run]))
        return scores

    def beside(self, other: "Space") -> "Space":
        return Space(self.users.beside(other.users), self.items.beside(other.items))
