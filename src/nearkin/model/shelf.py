"""Cutting a list from a table of vectors: filters first, then the dials, then the top k."""

from collections.abc import Iterable
from functools import cached_property, lru_cache, partial
from typing import Any, TypedDict

import numpy as np

from nearkin.arrays import Floats, Ints, Mask, unit
from nearkin.data import Pairs
from nearkin.errors import InputError
from nearkin.model.conditions import meets
from nearkin.model.exact import NO_BONUS, Exact, best
from nearkin.model.index import Index
from nearkin.model.titles import Titles
from nearkin.parallel import LOCAL, Workers
from nearkin.progress import bar


class Options(TypedDict, total=False):
    """What every list accepts.

    only, exclude: ids or titles. where: conditions, all of which must hold. include_seen: let the query's own
    pairs back in. popularity: from 0 to 1, how far to hold back popular entries. variety: from 0 to 1, how far
    to prefer entries unlike those above them. explain: give reasons.
    """

    only: Iterable[Any] | None
    exclude: Iterable[Any] | None
    where: Iterable[str] | None
    include_seen: bool
    popularity: float
    variety: float
    explain: bool


def several(names: Any) -> Iterable[Any]:
    """One name, or many."""
    return [names] if isinstance(names, str | int | float) else () if names is None else names


class Shelf:
    """Users or items, ready to be ranked by their products with a query.

    Rows that are not `usable` are never listed. `alike` are the vectors that variety compares.
    """

    def __init__(
        self, titles: Titles, vectors: Floats, usable: Mask, alike: Floats | None, index: Index | None = None
    ) -> None:
        self.titles, self.vectors, self.alike = titles, vectors, alike
        self.catalogue, self._exact = titles.catalogue, Exact(vectors)
        self._search = self._exact.search if index is None else partial(index.search, self._exact)
        self._plain = NO_BONUS if usable.all() else np.where(usable, 0, -np.inf).astype(np.float32)
        self._meets = lru_cache(32)(lambda condition: meets(self.catalogue, condition))

    def _bonus(self, options: Options) -> Floats:
        """0 for each row that may be listed, and -inf for the rest."""
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"unknown option {min(unknown)!r}; use {', '.join(sorted(Options.__optional_keys__))}")
        only, exclude, where = options.get("only"), options.get("exclude"), options.get("where")
        if only is None and exclude is None and where is None:
            return self._plain
        allowed = np.full(len(self.vectors), only is None)
        allowed[self.titles.named(several(only))] = True
        allowed[self.titles.named(several(exclude))] = False
        for condition in several(where):
            allowed &= self._meets(condition)
        return np.where(allowed, self._plain if len(self._plain) else np.float32(0), np.float32(-np.inf))

    def _size(self, k: int) -> int:
        if type(k) is int and 0 <= k <= len(self.vectors):
            return k
        if k < 0 or k % 1:
            raise InputError(f"k is {k}; give a whole number, 0 or more")
        return min(int(k), len(self.vectors))

    def one(self, query: Floats, skip: Ints, k: int, options: Options) -> tuple[Ints, Floats]:
        """The rows and scores of one list."""
        if not options:
            return self._search(query, skip, self._plain, self._size(k))
        return self._dialled(query, skip, self._bonus(options), self._size(k), options)

    def _dialled(self, query: Floats, skip: Ints, bonus: Floats, k: int, options: Options) -> tuple[Ints, Floats]:
        popularity, variety = options.get("popularity", 0), options.get("variety", 0)
        for name, dial in (("popularity", popularity), ("variety", variety)):
            if not 0 <= dial <= 1:
                raise InputError(f"{name} is {dial}; give a number from 0 to 1")
        search = self._search
        if popularity:  # At 0.5, the most popular entry loses the whole lead of the best over the average.
            lead = abs(self._search(query, skip, bonus, 1)[1].sum() - self._centre @ query)
            bonus = (bonus if len(bonus) else 0) - np.float32(2 * popularity * lead) * self._fame
            search = self._exact.search  # The index would propose only what the plain list has.
        if not variety or self.alike is None:
            return search(query, skip, bonus, k)
        rows, scores = search(query, skip, bonus, self._size(max(50, 5 * k)))
        chosen = _varied(scores, unit(self.alike[rows]), k, variety)
        return rows[chosen], scores[chosen]

    @cached_property
    def _centre(self) -> Floats:
        return self.vectors.mean(axis=0)

    @cached_property
    def _fame(self) -> Floats:
        roots = np.sqrt(self.titles.support, dtype=np.float32)
        return (roots - roots.min()) / (np.ptp(roots) or 1)

    def many(
        self, queries: Floats, skip: Pairs, k: int, options: Options, workers: Workers = LOCAL
    ) -> tuple[Ints, Floats]:
        """The rows and scores of a list for each query, as (queries, k) arrays padded with -1."""
        bonus, k = self._bonus(options), self._size(k)
        if not (options.get("popularity") or options.get("variety")):
            return best(queries, skip, self.vectors, bonus, k, workers, "listing")
        rows, scores = np.full((len(queries), k), -1, np.int32), np.zeros((len(queries), k), np.float32)
        for at in bar("listing", range(len(queries))):
            found, values = self._dialled(queries[at], skip.of(at), bonus, k, options)
            rows[at, : len(found)], scores[at, : len(found)] = found, values
        return rows, scores


def _varied(scores: Floats, vectors: Floats, k: int, variety: float) -> list[int]:
    """Maximal marginal relevance (Carbonell & Goldstein, 1998) among candidates that come best first."""
    if not len(scores):
        return []
    merit = (1 - variety) * (scores - scores[-1]) / max(scores[0] - scores[-1], 1e-20)
    chosen: list[int] = []
    overlap = np.zeros(len(scores))
    for _ in range(min(k, len(scores))):
        chosen.append(int(np.argmax(merit - variety * overlap)))
        merit[chosen[-1]] = -np.inf
        overlap = np.maximum(overlap, vectors @ vectors[chosen[-1]])
    return chosen
