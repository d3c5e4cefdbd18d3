"""Bayesian matrix factorization with side information (Salakhutdinov & Mnih, 2008; Simm et al., 2017).

A rating is the mean, two biases and the product of two vectors, with Gaussian noise whose scale belongs in
part to the user and in part to the item. Each row's bias and vector are normal around a linear map of its
design. Gibbs sampling draws all of these and their priors, so nothing is left to tune. The mean of the draws
leaves two plain matrices.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import linalg

from nearkin.arrays import Floats, Ints, aligned
from nearkin.data import Pairs
from nearkin.data.shards import Shards
from nearkin.kernels.least_squares import solve
from nearkin.kernels.ratings import perturb, squared_errors
from nearkin.model import Rule, Side, Space
from nearkin.model.placing import Context
from nearkin.trainers.base import Inputs
from nearkin.trainers.checkpoints import resumable
from nearkin.trainers.designs import Design, designs

STEPS = 3
STEADINESS = 20  # A row's noise scale is pulled towards 1 as if by this many ratings.


def _draw_rows(
    pairs: Pairs,
    vectors: Floats,
    means: Floats,
    own_trust: Floats,
    seeds: Ints,
    other: Floats,
    other_bias: Floats,
    other_trust: Floats,
    spread: Floats,
) -> Floats:
    """Draw rows whose prior is N(mean, I), with a last column for each row's weighted squared error.

    Solving with noise added to the ratings and to the prior mean is a draw from the posterior (Papandreou &
    Yuille, 2010), so the solver of ALS serves here too, and no row needs a factorization.
    """
    rng, vectors = np.random.default_rng(seeds[0]), vectors.copy()
    ratings = pairs.starts, pairs.cols, pairs.value, other_bias, other_trust
    weight, target = np.empty_like(pairs.value), rng.random(len(pairs), np.float32)
    perturb(*ratings, own_trust, weight, target)
    pull, no_ridge = means + rng.standard_normal(means.shape, np.float32), np.zeros_like(own_trust)
    identity = np.ones_like(spread)[None]
    solve(pairs.starts, pairs.cols, weight, target, other, identity, no_ridge, spread, pull, vectors, STEPS)
    squared_errors(*ratings, vectors, other, errors := np.empty_like(own_trust))
    return np.column_stack([vectors, errors])


class _Other(NamedTuple):
    """The side that stands still."""

    vectors: Floats
    trust: Floats
    degrees: Ints


def _draw_side(
    shards: Shards, vectors: Floats, means: Floats, precision: Floats, trust: Floats, other: _Other, rng: Generator
) -> tuple[Floats, Floats]:
    """New rows for one side, and each one's weighted squared error."""
    factors, shares = other.vectors.copy(), (other.degrees / other.degrees.sum()).astype(np.float32)
    biases, factors[:, 0] = factors[:, 0].copy(), 1
    # On these axes the prior is the identity and the data's term is nearly diagonal.
    spread, axes = linalg.eigh((factors.T * shares) @ factors, precision, check_finite=False)
    onto, axes, spread = (part.astype(np.float32) for part in (precision @ axes, axes, spread.clip(0)))
    own = vectors @ onto, means @ onto, trust, rng.integers(2**62, size=len(shards))
    drawn = np.empty((len(shards), len(axes) + 1), np.float32)
    shards.fill(
        drawn, _draw_rows, own, np.matmul(factors, axes, out=aligned(factors.shape)), biases, other.trust, spread
    )
    return drawn[:, :-1] @ axes.T, drawn[:, -1]


def _draw_prior(
    design: Design, vectors: Floats, precision: Floats, ridges: Floats, rng: Generator
) -> tuple[Floats, Floats, Floats, Floats]:
    """The map from design to prior mean, those means, the prior's precision, and a ridge for each group."""
    dim, ridge = vectors.shape[1], ridges[design.groups]
    root = linalg.cholesky(design.gramian + np.diag(ridge), check_finite=False)
    noise = rng.standard_normal((len(ridge), dim)) @ np.linalg.inv(np.linalg.cholesky(precision))
    half = linalg.solve_triangular(root, design.matrix.T @ vectors, "T", check_finite=False)
    mapping = linalg.solve_triangular(root, half + noise, check_finite=False)
    means = design.matrix @ mapping.astype(np.float32)

    residuals = (vectors - means)[design.trained]
    scatter = residuals.T @ residuals + mapping.T @ (ridge[:, None] * mapping) + np.eye(dim)
    freedom = len(residuals) + len(ridge) + dim - np.arange(dim)
    bartlett = np.tril(rng.standard_normal((dim, dim)), -1) + np.diag(np.sqrt(rng.chisquare(freedom)))
    factor = np.linalg.cholesky(np.linalg.inv(scatter)) @ bartlett  # Its square is a Wishart draw.
    sizes = np.bincount(design.groups, np.square(mapping @ factor).sum(axis=1))
    ridges = rng.gamma(1 + np.bincount(design.groups) * dim / 2, 1 / (0.1 + sizes / 2))
    return mapping, means, factor @ factor.T, ridges


def fit(inputs: Inputs, dim: int, sweeps: int, seed: int) -> Space:
    """Column 0 of a drawn row is its bias. Ratings are standardised, so the priors suit any scale."""
    mean, deviation = _moments(inputs)
    graph = inputs.data.graph.changed(lambda pairs: replace(pairs, value=(pairs.value - mean) / deviation, age=None))
    rng, count, burn_in = np.random.default_rng(seed), inputs.degrees[0].sum(), min(10, sweeps // 4)
    design = designs(inputs, 5 * dim, rng)

    # Each list holds the users' part, then the items'. Trust is the precision of a rating's noise.
    vectors = [0.1 * rng.standard_normal((len(shards), dim), np.float32) for shards in graph]
    precisions: list[Floats] = [10 * np.eye(dim), 10 * np.eye(dim)]
    ridges: list[Floats] = [np.full(side.groups.max() + 1, 3.0) for side in design]
    trust = [np.ones(len(shards), np.float32) for shards in graph]
    common_trust: list[Any] = [np.float64(1)]
    totals: list[list[Any]] = [[np.float32(0)] * 3 for _ in graph]  # Of the kept vectors, maps and precisions.

    for sweep in resumable("ratings", sweeps, vectors, precisions, ridges, trust, common_trust, *totals):
        rng = np.random.default_rng((seed, sweep))
        for at, shards in enumerate(graph):
            prior = _draw_prior(design[at], vectors[at], precisions[at], ridges[at], rng)
            mapping, means, precisions[at], ridges[at] = prior
            other = _Other(vectors[1 - at], trust[1 - at] * np.float32(common_trust[0]), graph[1 - at].degrees)
            vectors[at], errors = _draw_side(shards, vectors[at], means, precisions[at], trust[at], other, rng)
            if sweep > 2:
                trust[at] = rng.gamma((STEADINESS + shards.degrees) / 2, 2 / (STEADINESS + errors)).astype(np.float32)
            common_trust[0] = np.float64(rng.gamma(1 + count / 2, 2 / (2 + errors @ trust[at] / common_trust[0])))
            if sweep >= burn_in:
                totals[at][:] = map(np.add, totals[at], (vectors[at], mapping, precisions[at] / common_trust[0]))

    averages = [[total / (sweeps - burn_in) for total in side] for side in totals]
    return Space(*(_side(at, design[at], averages[at], mean, deviation) for at in (0, 1)))


def _sums(pairs: Pairs) -> tuple[int, float, float]:
    values = pairs.value.astype(np.float64)
    return len(values), values.sum(), np.square(values).sum()


def _moments(inputs: Inputs) -> tuple[float, float]:
    count, total, squares = np.sum(list(inputs.data.graph.users.map(_sums)), axis=0)
    return float(total / count), float(max(squares / count - (total / count) ** 2, 0) ** 0.5) or 1.0


def _side(at: int, design: Design, averages: list[Floats], mean: float, deviation: float) -> Side:
    """Lay rows out so that a plain product is a rating: users are (bias, 1, vector), items (1, bias, vector)."""
    vectors, mapping, precision = averages
    dim, constant = vectors.shape[1], 1 - at
    scales = np.array([deviation, *[deviation**0.5] * (dim - 1)])

    def widened(rows: Floats, fill: float = 0) -> Floats:
        return np.insert(rows * scales.astype(np.float32), constant, fill, axis=-1).astype(np.float32, order="C")

    precision = precision * deviation**2 / np.outer(scales, scales)
    precision = np.insert(np.insert(precision, constant, 0, 0), constant, 0, 1).astype(np.float32)
    precision[constant, constant] = 1e9 * max(deviation, 1) ** 2
    base, weights, *context = design.unfold(mapping)
    vectors, base = widened(vectors, 1), widened(base, 1)
    vectors[:, 1] += at * mean
    base[1] += at * mean
    rule = Rule(precision, precision, base, widened(weights), rated=True, context=Context(*map(widened, context)))
    return Side(vectors, (rule,))
