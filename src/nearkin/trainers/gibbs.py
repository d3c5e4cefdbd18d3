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
from nearkin.kernels.least_squares import solve
from nearkin.kernels.ratings import perturb, squared_errors
from nearkin.model import Rule, Side, Space
from nearkin.model.placing import Context
from nearkin.parallel import LOCAL
from nearkin.trainers.base import Inputs
from nearkin.trainers.checkpoints import resumable
from nearkin.trainers.designs import Design, designs

STEPS = 3
STEADINESS = 20  # A row's noise scale is pulled towards 1 as if by this many ratings.


class _Other(NamedTuple):
    """The side that stands still. Trust is the precision of a rating's noise."""

    vectors: Floats
    biases: Floats
    trust: Floats


class _Axes(NamedTuple):
    """Where the prior is N(`design @ mapping`, I), and the data's term is near a multiple of the diagonal `spread`."""

    onto: Floats
    back: Floats
    mapping: Floats
    spread: Floats


def _standardised(pairs: Pairs, design: Floats, mean: float, deviation: float) -> tuple[Pairs, Floats]:
    return replace(pairs, value=(pairs.value - mean) / deviation, age=None), design


def _products(design: Floats, vectors: Floats) -> Floats:
    """All that the prior needs of the trained rows: design' vectors, and below it vectors' vectors."""
    return np.vstack([design.T @ vectors, (vectors * design[:, :1]).T @ vectors], dtype=np.float64)


def _draw_rows(
    shard: tuple[Pairs, Floats], vectors: Floats, trust: Floats, seeds: Ints, other: _Other, axes: _Axes
) -> tuple[Floats, Floats, Floats]:
    """New rows, each one's weighted squared error, and their `_products`.

    Solving with noise added to the ratings and to the prior mean is a draw from the posterior (Papandreou &
    Yuille, 2010), so the solver of ALS serves here too, and no row needs a factorization.
    """
    (pairs, design), rng, vectors = shard, np.random.default_rng(seeds[0]), vectors @ axes.onto
    ratings = pairs.starts, pairs.cols, pairs.value, other.biases, other.trust
    weight, target = np.empty_like(pairs.value), rng.random(len(pairs), np.float32)
    perturb(*ratings, trust, weight, target)
    pull = design @ axes.mapping + rng.standard_normal(vectors.shape, np.float32)
    prior = np.ones_like(axes.spread)[None], np.zeros_like(trust)
    solve(pairs.starts, pairs.cols, weight, target, other.vectors, *prior, axes.spread, pull, vectors, STEPS)
    squared_errors(*ratings, vectors, other.vectors, errors := np.empty_like(trust))
    vectors = vectors @ axes.back
    return vectors, errors, _products(design, vectors)


def _facing(other: Floats, trust: Floats, degrees: Ints, mapping: Floats, precision: Floats) -> tuple[_Other, _Axes]:
    """What one side's rows are drawn against, given the other side and their own prior."""
    factors, shares = other.copy(), (degrees / degrees.sum()).astype(np.float32)
    factors[:, 0] = 1
    spread, back = linalg.eigh((factors.T * shares) @ factors, precision, check_finite=False)
    onto = precision @ back
    axes = _Axes(*(np.ascontiguousarray(it, np.float32) for it in (onto, back.T, mapping @ onto, spread.clip(0))))
    return _Other(np.matmul(factors, axes.back.T, out=aligned(factors.shape)), other[:, 0].copy(), trust), axes


def _draw_prior(
    design: Design, products: Floats, precision: Floats, ridges: Floats, rng: Generator
) -> tuple[Floats, Floats, Floats]:
    """The map from design to prior mean, the prior's precision, and a ridge for each group."""
    dim, ridge = len(precision), ridges[design.groups]
    root = linalg.cholesky(design.gramian + np.diag(ridge), check_finite=False)
    noise = rng.standard_normal((len(ridge), dim)) @ np.linalg.inv(np.linalg.cholesky(precision))
    half = linalg.solve_triangular(root, products[:-dim], "T", check_finite=False)
    mapping = linalg.solve_triangular(root, half + noise, check_finite=False)

    scatter = products[-dim:] - half.T @ half + noise.T @ noise + np.eye(dim)  # Of the residuals and of the map.
    freedom = design.trained.sum() + len(ridge) + dim - np.arange(dim)
    bartlett = np.tril(rng.standard_normal((dim, dim)), -1) + np.diag(np.sqrt(rng.chisquare(freedom)))
    factor = np.linalg.cholesky(np.linalg.inv(scatter)) @ bartlett  # Its square is a Wishart draw.
    sizes = np.bincount(design.groups, np.square(mapping @ factor).sum(axis=1))
    ridges = rng.gamma(1 + np.bincount(design.groups) * dim / 2, 1 / (0.1 + sizes / 2))
    return mapping, factor @ factor.T, ridges


def fit(inputs: Inputs, dim: int, sweeps: int, seed: int) -> Space:
    """Column 0 of a drawn row is its bias. Ratings are standardised, so the priors suit any scale."""
    (mean, deviation), degrees = _moments(inputs), inputs.degrees
    rng, count, burn_in = np.random.default_rng(seed), degrees[0].sum(), min(10, sweeps // 4)
    design = designs(inputs, 5 * dim, rng)
    graph = [inputs.data.graph[at].changed(_standardised, [design[at].matrix], mean, deviation) for at in (0, 1)]

    # Each list holds the users' part, then the items'.
    vectors = [0.1 * rng.standard_normal((len(shards), dim), np.float32) for shards in graph]
    products = [_products(side.matrix, mine) for side, mine in zip(design, vectors, strict=True)]
    precisions: list[Floats] = [10 * np.eye(dim), 10 * np.eye(dim)]
    ridges: list[Floats] = [np.full(side.groups.max() + 1, 3.0) for side in design]
    trust = [np.ones(len(shards), np.float32) for shards in graph]
    common_trust: list[Any] = [np.float64(1)]
    totals: list[list[Any]] = [[np.float32(0)] * 3 for _ in graph]  # Of the kept vectors, maps and precisions.

    for sweep in resumable("ratings", sweeps, vectors, products, precisions, ridges, trust, common_trust, *totals):
        rng = np.random.default_rng((seed, sweep))
        priors = zip(design, products, precisions, ridges, rng.spawn(2), strict=True)
        mappings, precisions[:], ridges[:] = zip(*LOCAL.map(_draw_prior, priors), strict=True)
        for at, shards in enumerate(graph):
            theirs = vectors[1 - at], trust[1 - at] * np.float32(common_trust[0]), degrees[1 - at]
            own = vectors[at], trust[at], rng.integers(2**62, size=len(shards))
            drawn = shards.map(_draw_rows, own, *_facing(*theirs, mappings[at], precisions[at]))
            rows, squares, sums = zip(*drawn, strict=True)
            vectors[at], errors, products[at] = np.concatenate(rows), np.concatenate(squares), np.sum(sums, axis=0)
            if sweep > 2:
                trust[at] = rng.gamma((STEADINESS + degrees[at]) / 2, 2 / (STEADINESS + errors)).astype(np.float32)
            common_trust[0] = np.float64(rng.gamma(1 + count / 2, 2 / (2 + errors @ trust[at] / common_trust[0])))
            if sweep >= burn_in:
                totals[at][:] = map(np.add, totals[at], (vectors[at], mappings[at], precisions[at] / common_trust[0]))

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
