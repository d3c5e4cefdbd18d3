"""One kind of list, such as items for users: for one query, or for all as a frame."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from typing import Any

import numpy as np
import polars as pl

from nearkin.arrays import Floats, Ints, Mask, unit
from nearkin.data import Pairs, as_ids
from nearkin.model.exact import NO_ROWS
from nearkin.model.hits import Hits
from nearkin.model.neighbours import ENOUGH
from nearkin.model.shelf import Options, Shelf
from nearkin.model.titles import Titles
from nearkin.parallel import LOCAL, Workers
from nearkin.progress import log

ONE = np.ones(1, np.float32)  # The query that ranks a shelf of popularity.


@dataclass(frozen=True, eq=False)
class Lists:
    """Rows of `asking` are answered from `shelf`, by their `queries`, without what `seen` pairs them with.

    A query that is not `placed`, and every query if there is no shelf, is answered from `popular`.
    Without `seen` both sides are the same: a row skips itself, and its query is scaled to length 1.
    `why` gives the reasons for some rows of the shelf, given an asking row or a newcomer.
    """

    asking: Titles
    queries: Any
    placed: Mask
    seen: Pairs | None
    shelf: Shelf | None
    popular: Shelf
    why: Callable[[Any, Ints], list[tuple[str, ...]]]

    def one(self, row: int, k: int, options: Options) -> Hits:
        query = self.queries[row] if self.placed.item(row) else None
        if self.seen is None:
            if query is not None and self.asking.support.item(row) < ENOUGH:  # The others have length 1 already.
                query = query * (1 / sqrt(query.dot(query)))
            return self.answer(query, self._itself[row], row, k, options)
        hits = self.answer(query, self.seen.of(row), row, k, options)
        if self.shelf is None:  # Popularity is this model's answer, not a fallback.
            hits.fallback = False
        return hits

    @cached_property
    def _itself(self) -> Ints:
        return np.arange(len(self.placed), dtype=np.int32)[:, None]

    def answer(self, query: Floats | None, skip: Ints, subject: Any, k: int, options: Options) -> Hits:
        if options and options.get("include_seen") and self.seen is not None:
            skip = NO_ROWS
        if query is None or self.shelf is None:
            hits = self.popular.titles.hits(*self.popular.one(ONE, skip, k, options))
            hits.fallback = True
            return hits
        rows, scores = self.shelf.one(query, skip, k, options)
        return self.shelf.titles.hits(rows, scores, self.why(subject, rows) if options.get("explain") else None)

    def frame(self, ids: Iterable[Any] | None, k: int, options: Options, workers: Workers = LOCAL) -> pl.DataFrame:
        """The lists of these ids, or of all. An unknown id gets the fallback."""
        catalogue = self.asking.catalogue
        names = catalogue.ids if ids is None else as_ids(ids)
        asking = np.arange(len(names), dtype=np.int32) if ids is None else catalogue.vocabulary.rows(names)
        rows, scores = self.rows(asking, k, options, workers)
        placed = self.placed[asking] & (asking >= 0)
        if self.shelf is not None and not placed.all():
            log.warning("%d of the lists fall back to what is popular", np.count_nonzero(~placed))

        query, rank = np.nonzero(rows >= 0)
        listed, found = self.popular.catalogue, rows[query, rank]
        columns = {"query": names[query], "rank": rank + 1, "id": listed.ids[found], "title": listed.titles[found]}
        frame = pl.DataFrame(columns | {"score": scores[query, rank]})
        if not options.get("explain"):
            return frame
        reasons = [
            list(reason)
            for row, mine, is_placed in zip(asking.tolist(), rows, placed, strict=True)
            for reason in (self.why(row, mine[mine >= 0]) if is_placed else [()] * np.count_nonzero(mine >= 0))
        ]
        return frame.with_columns(because=pl.Series(reasons, dtype=pl.List(pl.String)))

    def rows(self, asking: Ints, k: int, options: Options, workers: Workers = LOCAL) -> tuple[Ints, Floats]:
        """The rows and scores of a list for each asking row, padded with -1. Row -1 gets the fallback."""
        placed = self.placed[asking] & (asking >= 0)
        if placed.all():
            return self._many(asking, True, k, options, workers)
        fallbacks = self._many(asking[~placed], False, k, options, workers)
        shape = len(asking), fallbacks[0].shape[1]
        rows, scores = np.empty(shape, np.int32), np.empty(shape, np.float32)
        rows[~placed], scores[~placed] = fallbacks
        if placed.any():
            rows[placed], scores[placed] = self._many(asking[placed], True, k, options, workers)
        return rows, scores

    def _many(self, asking: Ints, placed: bool, k: int, options: Options, workers: Workers) -> tuple[Ints, Floats]:
        everyone = np.array_equal(asking, np.arange(len(self.placed)))
        if self.seen is None:
            skip = Pairs.singles(asking, len(self.placed))
        elif options.get("include_seen"):
            skip = Pairs.empty(len(asking), 0)
        else:
            skip = self.seen if everyone else self.seen.take(asking)
        if not placed or self.shelf is None:
            return self.popular.many(np.ones((len(asking), 1), np.float32), skip, k, options, workers)
        queries = self.queries if everyone else self.queries[asking]
        return self.shelf.many(unit(queries) if self.seen is None else queries, skip, k, options, workers)
