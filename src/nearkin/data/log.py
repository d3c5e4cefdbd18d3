"""The rows of a log, and how they become shards of distinct pairs, on threads or on a cluster."""

from collections.abc import Sequence
from itertools import product
from operator import attrgetter, getitem
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Floats, Ints
from nearkin.data.pairs import Pairs
from nearkin.data.shards import Shards, cut
from nearkin.parallel import Workers

DAY = 86_400


class Log(NamedTuple):
    """The rows as they were read, repeats included, so that a cut in time can fall between two repeats.

    `user` and `item` are int32 rows of the catalogues, `value` is float32, `time` is float64 seconds.
    """

    user: Ints
    item: Ints
    value: Floats | None = None
    time: Floats | None = None

    def at(self, rows: Any) -> "Log":
        return Log._make(None if column is None else column[rows] for column in self)

    @property
    def end(self) -> float:
        """The latest time."""
        return 0.0 if self.time is None else float(self.time.max(initial=-np.inf))


def sharded(workers: Workers, logs: Sequence[Any], side: int, counts: Sequence[Ints], end: float, add: bool) -> Shards:
    """The pairs of the `logs` that the workers hold, by user (`side` 0) or by item. Repeats merge as `add` says.

    `counts` are the rows of each user, and of each item. Each log is dealt out, and each shard merges its pieces.
    """
    runs = cut(counts[side])
    dealt = workers.hold(_deal, zip(logs), side, [run.stop - run.start for run in runs], end)
    pieces = workers.hold(getitem, product(dealt, range(len(runs))))
    jobs = [(run, len(counts[1 - side]), add, *pieces[at :: len(runs)]) for at, run in enumerate(runs)]
    parts = workers.hold(_merge, jobs)
    del dealt, pieces, jobs  # A cluster can now drop each piece once it is merged.
    degrees = workers.fetch(workers.hold(attrgetter("degrees"), zip(parts)))
    return Shards(parts, runs, np.concatenate(degrees), workers)


def _deal(log: Log, side: int, heights: Sequence[int], end: float) -> list[Log]:
    """A piece for each shard, with this side's rows first, and ages in days for times."""
    from nearkin.kernels.grouping import group

    age = None if log.time is None else ((end - log.time) / DAY).astype(np.float32)
    log = Log(log.item, log.user, log.value, age) if side else log._replace(time=age)
    starts, order = group(np.arange(len(heights), dtype=np.int32).repeat(heights).take(log[0]), len(heights))
    return [log.at(rows) for rows in np.split(order.astype(np.intp), starts[1:-1])]


def _merge(run: slice, width: int, add: bool, *pieces: Log) -> Pairs:
    log = Log._make(None if columns[0] is None else np.concatenate(columns) for columns in zip(*pieces, strict=True))
    return Pairs.merge(log[0] - np.int32(run.start), *log[1:], (run.stop - run.start, width), add)
