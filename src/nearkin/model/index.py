"""Approximate search in a large catalogue, with Faiss: an inverted file of 8-bit vectors proposes candidates."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from itertools import starmap
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from nearkin.arrays import Floats, Ints
from nearkin.errors import require
from nearkin.model.exact import NO_BONUS, NO_ROWS, Exact
from nearkin.parallel import thread_count
from nearkin.progress import log

if TYPE_CHECKING:
    from nearkin.model.model import Model

MIN_ITEMS = 200_000  # Below this, exact search takes a few milliseconds at most.
RECALL = 0.97
MAX_SHARE = 0.15  # An index that must read more of the catalogue than this is not worth having.
SPARE = 10


@dataclass(frozen=True, eq=False)
class Index:
    """`data` is Faiss's serialised index. Reading `probes` of its lists gave this `recall` of the exact top 10."""

    data: Ints
    probes: int
    recall: float

    @classmethod
    def build(cls, vectors: Floats, queries: Floats, skips: list[Ints]) -> Self | None:
        """Index the vectors, and find how few lists answer these queries well. None if too many are needed."""
        faiss = require("faiss", "ann")
        lists, rng = int(2 * math.sqrt(len(vectors))), np.random.default_rng(0)
        index = faiss.index_factory(vectors.shape[1], f"IVF{lists},SQ8", faiss.METRIC_INNER_PRODUCT)
        index.cp.niter, index.cp.min_points_per_centroid = 8, 1
        with threadpool_limits(thread_count(), "openmp"):
            index.train(vectors[rng.choice(len(vectors), min(len(vectors), 50 * lists), replace=False)])
            index.add(vectors)
        built = cls(faiss.serialize_index(index), 1, 0.0)
        questions = [(query, skip, NO_BONUS, 10) for query, skip in zip(queries, skips, strict=True)]
        exact = [rows for rows, _ in starmap(Exact(vectors).search, questions)]
        while built.probes <= MAX_SHARE * lists:
            found = ((built._propose(vectors, *question) or [NO_ROWS])[0] for question in questions)
            recall = np.mean([np.isin(right, mine).mean() for right, mine in zip(exact, found, strict=True)])
            if recall >= RECALL:
                return replace(built, recall=float(recall))
            built = replace(built, probes=math.ceil(built.probes * 1.3))
        return None

    @cached_property
    def _faiss(self) -> Any:
        """The index, reading its lists in place from `data`. None without the `ann` extra."""
        if not find_spec("faiss"):
            return None
        faiss = require("faiss", "ann")
        index = faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(self.data), len(self.data)))
        index.nprobe = self.probes
        return index

    def search(self, exact: Exact, query: Floats, skip: Ints, bonus: Floats, k: int) -> tuple[Ints, Floats]:
        """As `exact.search`, which answers without Faiss, and where filters leave too few candidates."""
        found = self._faiss and self._propose(exact.vectors, query, skip, bonus, k)
        return found or exact.search(query, skip, bonus, k)

    def _propose(self, vectors: Floats, query: Floats, skip: Ints, bonus: Floats, k: int) -> tuple[Ints, Floats] | None:
        skipped = set(skip.tolist())
        for count in (k + SPARE, 20 * k + SPARE)[: 1 + bool(len(bonus))]:
            found = self._faiss.search(query[None], count + len(skip))[1][0].tolist()
            rows = np.array([row for row in found if row >= 0 and row not in skipped][:count], np.int32)
            scores = vectors[rows] @ query + (bonus[rows] if len(bonus) else 0)
            if np.count_nonzero(scores > -np.inf) >= k:
                order = (-scores).argsort()[:k]
                return rows[order], scores[order]
        return None

    def updated(self, vectors: Floats, rows: Ints) -> Self:
        """With these rows, new or moved, where `vectors` now has them."""
        faiss = require("faiss", "ann")
        index, ids = faiss.deserialize_index(self.data), rows.astype(np.int64)
        index.remove_ids(ids)
        index.add_with_ids(vectors[rows], ids)
        return replace(self, data=faiss.serialize_index(index))


def indexed(model: "Model") -> "Model":
    """The model with indexes for `recommend` and `similar`, if exact search is slow and Faiss is installed."""
    if not (model.ranking and model.neighbours) or len(model.items) < MIN_ITEMS:
        return model
    if not find_spec("faiss"):
        log.info("with the 'ann' extra installed, a catalogue of this size would get a faster, approximate index")
        return model
    rng, alike = np.random.default_rng(0), model.neighbours.vectors
    users, items = (rng.choice(np.flatnonzero(degrees), 200) for degrees in (model.seen.degrees, model.support))
    asked = {
        "ranking": (model.ranking.items.vectors, model.ranking.users.vectors[users], [*map(model.seen.of, users)]),
        "neighbours": (alike, alike[items], [*items.astype(np.int32)[:, None]]),
    }
    indexes = {}
    for name, question in asked.items():
        if index := Index.build(*question):
            log.info("the %s index finds %.1f%% of the exact top 10", name, 100 * index.recall)
            indexes[name] = index
        else:
            log.info("no %s index is both fast and accurate here, so that search stays exact", name)
    return replace(model, indexes=indexes)
