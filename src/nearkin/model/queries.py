"""The four kinds of list that a model gives, each put together when it is first asked for."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from nearkin.arrays import Floats, Ints, Mask
from nearkin.data import Pairs
from nearkin.model import reasons
from nearkin.model.lists import Lists
from nearkin.model.neighbours import directions
from nearkin.model.shelf import Shelf
from nearkin.model.titles import Titles

if TYPE_CHECKING:
    from nearkin.model.model import Model


def _placed(vectors: Floats | None, support: Ints) -> Mask:
    """The rows that have a place. One with no features and no likes, only low ratings or nothing, is all zeros."""
    if vectors is None:
        return np.zeros(len(support), bool)
    placed = vectors[:, 0] != 0
    placed[~placed] = vectors[~placed].any(axis=1)
    return placed


def _popular(titles: Titles, popularity: Floats | Ints, alike: Floats | None = None) -> Shelf:
    return Shelf(titles, popularity.astype(np.float32)[:, None], titles.support > 0, alike)


def _alike(model: "Model") -> Floats | None:
    return model.neighbours.vectors if model.neighbours else None


def for_users(model: "Model") -> Lists:
    users, items, alike = model.user_titles, model.item_titles, _alike(model)
    queries, shelf = None, None
    if model.ranking:
        queries, vectors = model.ranking.users.vectors, model.ranking.items.vectors
        shelf = Shelf(items, vectors, _placed(alike, items.support), alike, model.indexes.get("ranking"))
    popular, why = _popular(items, model.popularity, alike), partial(reasons.from_history, model)
    return Lists(users, queries, _placed(queries, users.support), model.seen, shelf, popular, why)


def _met(model: "Model") -> Pairs:
    """Each item's users. A page does not lack a link to itself, so that counts as met too."""
    pairs = model.seen_by
    if model.kind != "links":
        return pairs
    pages, links = (side.ids.str.to_lowercase().to_frame().with_row_index() for side in (model.items, model.users))
    page, link = pages.join(links, "id").drop("id").cast(pl.Int32)
    rows, cols = np.append(pairs.rows, page), np.append(pairs.cols, link)
    return Pairs.merge(rows, cols, None, None, (pairs.height, pairs.width), add=False)


def for_items(model: "Model") -> Lists:
    users, items = model.user_titles, model.item_titles
    queries, shelf = None, None
    if model.ranking:
        queries, vectors = model.ranking.items.vectors, model.ranking.users.vectors
        shelf = Shelf(users, vectors, _placed(vectors, users.support), vectors)
    popular, why = _popular(users, users.support), partial(reasons.for_audience, model)
    return Lists(items, queries, _placed(_alike(model), items.support), _met(model), shelf, popular, why)


def like_items(model: "Model") -> Lists:
    items, vectors = model.item_titles, _alike(model)
    placed = _placed(vectors, items.support)
    shelf = None if vectors is None else Shelf(items, vectors, placed, vectors, model.indexes.get("neighbours"))
    popular, why = _popular(items, model.popularity, vectors), partial(reasons.items_share, model)
    return Lists(items, vectors, placed, None, shelf, popular, why)


def like_users(model: "Model") -> Lists:
    users, vectors = model.user_titles, None
    if model.ranking:
        vectors = directions(model.ranking.users, model.ranking.users.vectors)
        vectors *= np.clip(users.support / min(4, np.median(users.support) or 1), 0.3, 1)[:, None]
    placed = _placed(vectors, users.support)
    shelf = None if vectors is None else Shelf(users, vectors, placed, vectors)
    return Lists(
        users, vectors, placed, None, shelf, _popular(users, users.support), partial(reasons.users_share, model)
    )
