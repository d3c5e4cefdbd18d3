"""Pairs cut into runs of rows. Trainers reach pairs only through these, so threads and a cluster run one code."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from nearkin.arrays import Floats, Ints, offsets
from nearkin.data.pairs import Pairs
from nearkin.parallel import LOCAL, Workers

T = TypeVar("T")


def cut(counts: Ints) -> list[slice]:
    """Runs of rows with about equal work, given each row's count of pairs, and decided by nothing else."""
    total = counts.sum()
    shards = 1 if total < 30_000 else 8 * int(np.ceil(total / 16_000_000))
    work = offsets(counts + 8)
    edges = np.unique(np.searchsorted(work, np.linspace(0, work[-1], shards + 1))).tolist()
    return [slice(*run) for run in pairwise(edges)] or [slice(0, 0)]


@dataclass(frozen=True, eq=False)
class Shards:
    """`parts` are the `Pairs` of each of `runs`, or what `changed` made of them, or a cluster's handles on those.

    `degrees` counts each row's pairs.
    """

    parts: Sequence[Any]
    runs: Sequence[slice]
    degrees: Ints
    workers: Workers = LOCAL

    @classmethod
    def of(cls, pairs: Pairs, counts: Ints | None = None) -> Self:
        runs = cut(pairs.degrees if counts is None else counts)
        return cls([pairs.between(run.start, run.stop) for run in runs], runs, pairs.degrees)

    def __len__(self) -> int:
        return len(self.degrees)

    def map(self, task: Callable[..., T], own: Sequence[Any] = (), *shared: Any) -> Iterator[T]:
        """Yield `task(pairs, *own, *shared)` for each shard. Each array in `own` is cut to the shard's rows."""
        return self.workers.map(task, self._jobs(own), *shared)

    def _jobs(self, own: Sequence[Any]) -> list[tuple[Any, ...]]:
        return [(part, *(array[run] for array in own)) for part, run in zip(self.parts, self.runs, strict=True)]

    def fill(self, out: Floats, task: Callable[..., Floats], own: Sequence[Any] = (), *shared: Any) -> Floats:
        """`map`, with each shard's result written to its rows of `out`."""
        for result, run in zip(self.map(task, own, *shared), self.runs, strict=True):
            out[run] = result
        return out

    def changed(self, task: Callable[..., Any], own: Sequence[Any] = (), *shared: Any) -> Self:
        """`map`, with each shard's result for its new part."""
        return replace(self, parts=self.workers.hold(task, self._jobs(own), *shared))

    def times(self, matrix: Floats) -> Floats:
        """The product of the pairs' values and a dense matrix with a row for each column."""
        return self.fill(np.empty((len(self), matrix.shape[1]), np.float32), _times, (), matrix)


def _times(pairs: Pairs, matrix: Floats) -> Floats:
    return pairs.matrix() @ matrix


class Graph(NamedTuple):
    """The same pairs, by user and by item."""

    users: Shards
    items: Shards

    def changed(self, task: Callable[[Pairs], Pairs]) -> "Graph":
        return Graph(self.users.changed(task), self.items.changed(task))
