"""A log of who met what, with the catalogues of both sides."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Literal, Protocol, Self

import numpy as np
import polars as pl

from nearkin.arrays import Ints, Mask
from nearkin.data.catalogue import Catalogue
from nearkin.data.log import DAY, Log, sharded
from nearkin.data.pairs import Pairs
from nearkin.data.shards import Graph, Shards
from nearkin.data.vocabulary import Numbering, Vocabulary
from nearkin.errors import InputError
from nearkin.parallel import LOCAL
from nearkin.wording import counted

Kind = Literal["ratings", "events", "links"]
PART = 1 << 21  # Rows of the log that one task deals out.


class Source(Protocol):
    """What trainers need of a dataset. A cluster gives this much, while the rows stay on its workers."""

    @property
    def kind(self) -> Kind: ...
    @property
    def users(self) -> Catalogue: ...
    @property
    def items(self) -> Catalogue: ...
    @property
    def pairs(self) -> Pairs: ...
    @property
    def graph(self) -> Graph: ...
    @property
    def notes(self) -> tuple[str, ...]: ...
    @property
    def split(self) -> str | None: ...
    def __len__(self) -> int: ...


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """In a link graph the pages are the items, and what they link to takes the users' place.

    `notes` say how the input was read and what was left out. `split` names the split that it came from, if any.
    """

    kind: Kind
    users: Catalogue
    items: Catalogue
    log: Log
    notes: tuple[str, ...] = ()
    split: str | None = None

    @classmethod
    def of(cls, kind: Kind, frames: Iterable[pl.DataFrame], notes: Iterable[str] = ()) -> Self:
        """Build from clean frames, one at a time: `user`, `item`, perhaps `value`, `time` in seconds."""
        sides = {"user": Numbering(), "item": Numbering()}
        numbers = {"value": (np.float32, bytearray()), "time": (np.float64, bytearray())}
        given: list[str] = []
        for frame in frames:
            given = frame.columns
            for name, side in sides.items():
                side.add(frame[name])
            for name, (dtype, buffer) in numbers.items():
                if name in given:
                    buffer += np.ascontiguousarray(frame[name].to_numpy(), dtype).data
        with ThreadPoolExecutor(2) as pool:
            (users, user), (items, item) = pool.map(Numbering.finish, sides.values())
        value, time = (np.frombuffer(b, dtype) if name in given else None for name, (dtype, b) in numbers.items())
        log = Log(user, item, value, time)
        noun = "link" if kind == "links" else "user"
        return cls(kind, Catalogue(users.ids.to_frame(), noun=noun), Catalogue(items.ids.to_frame()), log, (*notes,))

    @classmethod
    def of_pairs(cls, kind: Kind, users: Catalogue, items: Catalogue, pairs: Pairs) -> Self:
        time = None if pairs.age is None else pairs.age * np.float64(-DAY)
        return cls(kind, users, items, Log(pairs.rows, pairs.cols, pairs.value, time))

    def __len__(self) -> int:
        return len(self.log.user)

    def __repr__(self) -> str:
        users, items = self.users.size, self.items.size
        return f"<Dataset of {self.kind}: {counted(len(self), 'row')}, {users}, {items}>"

    @cached_property
    def pairs(self) -> Pairs:
        """Each user's distinct items. Repeated events add up; of repeated ratings the latest stands."""
        return Pairs.stacked(self._sharded(0).parts)

    @cached_property
    def graph(self) -> Graph:
        """The pairs from both sides, cut up for the trainers."""
        users = Shards.of(self.pairs, self.counts[0])  # Views of `pairs`, cut by the counts as `sharded` cuts.
        return Graph(users, self._sharded(1))

    @cached_property
    def counts(self) -> tuple[Ints, Ints]:
        """How many rows of the log each user has, and each item."""
        from nearkin.kernels.grouping import tally

        return tally(self.log.user, len(self.users)), tally(self.log.item, len(self.items))

    def _sharded(self, side: int) -> Shards:
        logs = [self.log.at(slice(first, first + PART)) for first in range(0, max(len(self), 1), PART)]
        return sharded(LOCAL, logs, side, self.counts, self.log.end, self.kind == "events")

    def noted(self, *notes: str) -> Self:
        return replace(self, notes=self.notes + notes)

    def renumbered(self, users: Vocabulary, items: Vocabulary) -> Log:
        """The log in the rows of other vocabularies, with -1 for ids that they lack."""
        user, item = users.rows(self.users.ids)[self.log.user], items.rows(self.items.ids)[self.log.item]
        return self.log._replace(user=user, item=item)

    def described(self, users: Catalogue | None = None, items: Catalogue | None = None) -> Self:
        """Attach catalogues. Their ids that the log never mentions join the dataset too."""
        users, items = (
            new.aligned(Vocabulary.of(old.ids, new.ids).ids) if new is not None else old
            for old, new in ((self.users, users), (self.items, items))
        )
        users, items = replace(users, noun=self.users.noun), replace(items, noun=self.items.noun)
        return replace(self, users=users, items=items, log=self.renumbered(users.vocabulary, items.vocabulary))

    def where(self, keep: Mask) -> Self:
        """Some rows of the log, with only the users and items that they mention."""
        log = self.log.at(keep)
        (users, user), (items, item) = _used(self.users, log.user), _used(self.items, log.item)
        return type(self)(self.kind, users, items, log._replace(user=user, item=item))


def _used(catalogue: Catalogue, rows: Ints) -> tuple[Catalogue, Ints]:
    used = np.zeros(len(catalogue), bool)
    used[rows] = True
    return catalogue.take(np.flatnonzero(used)), (np.cumsum(used, dtype=np.int32) - 1)[rows]


def require_read(data: object) -> None:
    """Refuse a path or a frame where a dataset belongs."""
    if isinstance(data, str | PathLike) or hasattr(data, "shape"):
        raise InputError(f"a {type(data).__name__} is not a dataset; give it to nearkin.read first")
