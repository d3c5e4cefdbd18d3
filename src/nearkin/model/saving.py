"""Saving a model, and checking one as it is opened. The kernels trust every shape and row that passes."""

from typing import Any

import numpy as np
import polars as pl

from nearkin.data import Catalogue, Feature, Pairs
from nearkin.data.encoding import Encoder, Field
from nearkin.errors import ModelError
from nearkin.files import StrPath
from nearkin.model import folder
from nearkin.model.index import Index
from nearkin.model.model import Model
from nearkin.model.neighbours import Neighbours
from nearkin.model.placing import Context, Rule, Side, Space
from nearkin.model.report import Report
from nearkin.model.weighting import Weighting


def save(model: Model, path: StrPath) -> None:
    folder.write(model, path)


def load(path: StrPath) -> Model:
    """Open a saved model. Its arrays are memory-mapped, and nothing in it is run as code."""
    try:
        model = _model(folder.read(path))
        _check(model)
    except (OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise ModelError(f"the model {path} is damaged or cut off ({cause}); copy or train it again") from None
    return model


def _feature(tree: Any) -> Feature:
    return Feature(tree["name"], tree["type"], tuple(tree["of"]))


def _catalogue(tree: Any) -> Catalogue:
    return Catalogue(tree["table"], tuple(map(_feature, tree["features"])), tree["noun"])


def _encoder(tree: Any) -> Encoder:
    fields = (Field(_feature(it["feature"]), it["stats"], tuple(it["tokens"])) for it in tree["fields"])
    return Encoder(tuple(fields), tree["crosses"])


def _rule(tree: Any) -> Rule:
    return Rule(**tree | {"context": tree["context"] and Context(**tree["context"])})


def _side(tree: Any) -> Side:
    return Side(tree["vectors"], tuple(map(_rule, tree["rules"])))


def _space(tree: Any) -> Space | None:
    return tree and Space(_side(tree["users"]), _side(tree["items"]))


def _model(tree: Any) -> Model:
    scale = tree["weighting"]["scale"]
    return Model(
        kind=tree["kind"],
        users=_catalogue(tree["users"]),
        items=_catalogue(tree["items"]),
        seen=Pairs(**tree["seen"]),
        user_encoder=_encoder(tree["user_encoder"]),
        item_encoder=_encoder(tree["item_encoder"]),
        weighting=Weighting(**tree["weighting"] | {"scale": scale and tuple(scale)}),
        support=tree["support"],
        popularity=tree["popularity"],
        ranking=_space(tree["ranking"]),
        rating=_space(tree["rating"]),
        neighbours=tree["neighbours"] and Neighbours(**tree["neighbours"]),
        report=Report(**tree["report"]),
        indexes={name: Index(**index) for name, index in tree["indexes"].items()},
    )


def _expect(name: str, array: Any, dtype: type, *shape: int) -> None:
    if array.dtype != dtype or array.shape != shape or not array.flags.c_contiguous:
        raise ValueError(f"{name} should be {np.dtype(dtype)} {shape}, not {array.dtype} {array.shape}")
    if dtype is np.float32 and not np.isfinite(np.einsum("i,i", array.ravel(), array.ravel())):
        raise ValueError(f"{name} holds numbers that are not finite")


def _check(model: Model) -> None:
    users, items, seen = len(model.users.ids), len(model.items.ids), model.seen
    _expect("seen.starts", seen.starts, np.int64, users + 1)
    _expect("seen.cols", seen.cols, np.int32, seen.starts[-1])
    for values in (seen.value, seen.age):
        if values is not None and (values.dtype != np.float32 or values.shape != seen.cols.shape):
            raise ValueError("the pairs' values do not match them")
    if seen.starts[0] or seen.degrees.min(initial=0) < 0 or seen.width != items:
        raise ValueError("the pairs are out of order")
    if seen.cols.view(np.uint32).max(initial=0) >= items:
        raise ValueError("a pair names an item that is not there")
    _expect("support", model.support, np.int64, items)
    _expect("popularity", model.popularity, np.float32, items)
    for space in filter(None, (model.ranking, model.rating)):
        dim = space.users.vectors.shape[1]
        _check_side(space.users, users, dim, model.user_encoder.width)
        _check_side(space.items, items, dim, model.item_encoder.width)
    if model.ranking or model.neighbours:
        if not (model.ranking and model.neighbours):
            raise ValueError("its ranking or its neighbours are missing")
        dim = model.ranking.items.vectors.shape[1]
        _expect("neighbours", model.neighbours.vectors, np.float32, items, dim)
        _expect("neighbours.weights", model.neighbours.weights, np.float32, model.item_encoder.width, dim)


def _check_side(side: Side, height: int, dim: int, width: int) -> None:
    _expect("vectors", side.vectors, np.float32, height, dim)
    if [0, *(rule.columns.stop for rule in side.rules)] != [*(rule.first for rule in side.rules), dim]:
        raise ValueError("the rules do not cover the vectors")
    for rule in side.rules:
        size = len(rule.base)
        _expect("base", rule.base, np.float32, size)
        _expect("penalty", rule.penalty, np.float32, size, size)
        _expect("precision", rule.precision, np.float32, size, size)
        _expect("weights", rule.weights, np.float32, width, size)
        if rule.context is not None:
            _expect("context", rule.context.vectors, np.float32, len(rule.context.vectors), size)
