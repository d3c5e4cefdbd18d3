"""The one model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np
import polars as pl

from nearkin.arrays import Floats, Ints
from nearkin.data import Catalogue, Dataset, Kind, Pairs, as_id
from nearkin.data.encoding import Encoder
from nearkin.errors import InputError
from nearkin.files import StrPath
from nearkin.model import newcomers, queries
from nearkin.model.exact import NO_ROWS
from nearkin.model.hits import Hits
from nearkin.model.index import Index
from nearkin.model.lists import Lists
from nearkin.model.neighbours import Neighbours
from nearkin.model.placing import Space
from nearkin.model.report import Report
from nearkin.model.shelf import Options, several
from nearkin.model.titles import Titles
from nearkin.model.weighting import Weighting
from nearkin.parallel import LOCAL, Workers
from nearkin.progress import log

Among = Literal["items", "users", "links"]


class Points(NamedTuple):
    """Users or items as `similar` sees them. `support` counts each row's pairs; an unplaced row is all zeros."""

    catalogue: Catalogue
    vectors: Floats
    support: Ints


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Frozen and self-sufficient: it needs neither its training data nor its trainer.

    `ranking` orders lists and `rating` predicts ratings. Without `ranking`, every list goes by `popularity`.
    `support` counts each item's pairs. Every list takes the keywords of `Options`.
    """

    kind: Kind
    users: Catalogue
    items: Catalogue
    seen: Pairs
    user_encoder: Encoder
    item_encoder: Encoder
    weighting: Weighting
    support: Ints
    popularity: Floats
    ranking: Space | None
    rating: Space | None
    neighbours: Neighbours | None
    report: Report
    indexes: Mapping[str, Index] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Model '{self.report.trainer}' of {self.kind}: {self.users.size}, {self.items.size}>"

    def __getstate__(self) -> dict[str, Any]:
        """For pickle: the fields, without what queries have cached."""
        return {it.name: getattr(self, it.name) for it in fields(self)}

    def predict(self, users: Iterable[Any], items: Iterable[Any]) -> Floats:
        """The rating of each pair, within the scale; without ratings, the score that ranks it.

        An unknown id counts as the average user or item, which leaves the other's bias.
        """
        rows = self.users.vocabulary.rows(several(users)), self.items.vocabulary.rows(several(items))
        if len(rows[0]) != len(rows[1]):
            raise InputError(f"{len(rows[0])} users and {len(rows[1])} items were given; give one of each a pair")
        if len(rows[0]) and max(rows[0].max(), rows[1].max()) < 0:
            raise InputError("the model knows none of these ids; check that users come first, then items")
        if unknown := np.count_nonzero(np.minimum(*rows) < 0):
            log.warning("%d of %d pairs have an unknown id and fall back to the biases", unknown, len(rows[0]))
        space = self.rating or self.ranking
        if space is None:
            return np.where(rows[1] < 0, 0, self.popularity[rows[1]])
        scores = space.scores(*rows)
        return np.clip(scores, *self.weighting.scale) if self.weighting.scale else scores

    def recommend(
        self,
        user: Any = None,
        k: int = 10,
        *,
        liked: Iterable[Any] | None = None,
        rated: Mapping[Any, Any] | None = None,
        profile: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Hits:
        """Items for a user's id, or for anyone described by `liked` items, `rated` ones and `profile` features.

        With nothing known, the list is of popular items and is marked as a `fallback`.
        """
        if not isinstance(user, str) and hasattr(user, "__len__"):
            raise InputError(f"user is a {type(user).__name__}; give one id, or call recommend_all(users=...)")
        lists, row = self.for_users, None if user is None else self.users.vocabulary.row(as_id(user))
        rated, profile = _mapping("rated", rated), _mapping("profile", profile)
        if row is not None and liked is None and not rated and not profile:
            return lists.one(row, k, options)
        history, query, unknown = newcomers.user(self, row, liked, rated, profile)
        hits = lists.answer(query, history.cols, history, k, options)
        hits.unknown = unknown
        return hits

    def similar(
        self,
        item: Any = None,
        k: int = 10,
        *,
        among: Among = "items",
        features: Mapping[str, Any] | None = None,
        links: Iterable[Any] | None = None,
        **options: Unpack[Options],
    ) -> Hits:
        """The nearest neighbours of an id or a title, or of a new item given by its `features` and `links`."""
        lists = self._alike(among)
        if features is not None or links is not None:
            features, links = _mapping("features", features), list(several(links))
        if item is not None and not features and not links:
            return lists.one(lists.asking.find(item), k, options)
        if item is not None or among != "items" or not (features or links):
            raise InputError("give either an id or a title, or a new item's features and links")
        subject, query, unknown = newcomers.item(self, features, links)
        hits = lists.answer(query, NO_ROWS, subject, k, options)
        hits.unknown = unknown
        return hits

    def audience(self, item: Any, k: int = 10, **options: Unpack[Options]) -> Hits:
        """The users who would like an item and have not met it; in a link graph, the links that it lacks."""
        return self.for_items.one(self.item_titles.find(item), k, options)

    def recommend_all(
        self, k: int = 10, *, users: Iterable[Any] | None = None, workers: Workers = LOCAL, **options: Unpack[Options]
    ) -> pl.DataFrame:
        """A list for every user, or for these `users`, in the columns query, rank, id, title and score."""
        return self.for_users.frame(users, k, options, workers)

    def similar_all(self, k: int = 10, *, among: Among = "items", **options: Unpack[Options]) -> pl.DataFrame:
        """`similar` for every item, as a frame."""
        return self._alike(among).frame(None, k, options)

    def audience_all(
        self, k: int = 10, *, items: Iterable[Any] | None = None, **options: Unpack[Options]
    ) -> pl.DataFrame:
        """`audience` for every item, or for the ids in `items`, as a frame."""
        return self.for_items.frame(items, k, options)

    def search(self, text: str, k: int = 10, *, among: Among = "items") -> Hits:
        """Titles that match the text, best first. The score is the number of pairs."""
        titles = self.item_titles if _means_items(among) else self.user_titles
        rows = titles.search(text, max(k, 0))
        return titles.hits(rows, titles.support[rows].astype(np.float32))

    def points(self, among: Among = "items") -> Points:
        """The vectors that `similar` compares, for maps, exports and other models."""
        lists = self._alike(among)
        if lists.shelf is None:
            raise InputError(f"a '{self.report.trainer}' model has no vectors; train another kind")
        return Points(lists.asking.catalogue, lists.shelf.vectors, lists.asking.support)

    def update(
        self, data: Dataset | None = None, *, items: Any = None, users: Any = None, forget: Iterable[Any] = ()
    ) -> "Model":
        """A new model with more pairs, more `items` and `users` (tables with an `id`), or some users forgotten.

        Nothing is trained again, and the vectors of the untouched stay where they are.
        """
        from nearkin.model.updating import updated

        return updated(self, data, users, items, forget)

    def save(self, path: StrPath) -> None:
        """Write a folder that `load` opens. An older model there is replaced at once and whole."""
        from nearkin.model.saving import save

        save(self, path)

    @cached_property
    def seen_by(self) -> Pairs:
        """Each item's users."""
        return self.seen.transposed()

    @cached_property
    def item_titles(self) -> Titles:
        return Titles(self.items, self.support)

    @cached_property
    def user_titles(self) -> Titles:
        return Titles(self.users, self.seen.degrees)

    def _alike(self, among: Among) -> Lists:
        return self._like_items if _means_items(among) else self._like_users

    @cached_property
    def for_users(self) -> Lists:
        """`recommend`, in rows."""
        return queries.for_users(self)

    @cached_property
    def for_items(self) -> Lists:
        """`audience`, in rows."""
        return queries.for_items(self)

    @cached_property
    def _like_items(self) -> Lists:
        return queries.like_items(self)

    @cached_property
    def _like_users(self) -> Lists:
        return queries.like_users(self)


def _mapping(name: str, given: Any) -> dict[Any, Any] | None:
    """A dictionary, from one or from its like, such as a pandas Series."""
    if given is not None and not hasattr(given, "items"):
        raise InputError(f"{name} is a {type(given).__name__}; give a dictionary")
    return None if given is None else dict(given.items())


def _means_items(among: str) -> bool:
    if among not in ("items", "users", "links"):
        raise InputError(f"among is {among!r}; give items, users or links")
    return among == "items"
