"""The calls as people first try them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from camps import ITEMS, events, likes

import nearkin as nk
from nearkin.data.vocabulary import SCANS, Vocabulary
from nearkin.errors import InputError


@pytest.fixture(scope="module")
def model():
    return nk.train(events(items=pl.DataFrame({"id": ITEMS, "Shelf": [*"xxxxxxxxyyyyyyyy"]})), "factors")


@pytest.mark.parametrize("users", [["a0", "b0"], np.array(["a0"]), pl.Series(["a0"])])
def test_several_users_are_not_one_stranger(model, users):
    with pytest.raises(InputError, match="recommend_all"):
        model.recommend(users)


def test_a_model_that_has_answered_can_be_pickled(model):
    hits = model.similar("A1"), model.recommend("a0")
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.similar("A1"), copy.recommend("a0")) == hits


def test_an_update_names_columns_as_loosely_as_a_condition(model):
    new = model.update(items=[{"ID": "new", "shelf": "y"}])
    assert new.items.table.columns == model.items.table.columns and new.similar("new")[0].id[0] == "B"
    with pytest.raises(InputError, match="needs a value"):
        model.update(items=[{"id": " "}])


def test_an_update_keeps_the_types_of_attributes():
    items = pl.DataFrame({"id": ITEMS, "shop": "x", "floor": 1, "tags": [["new"]] * 16})  # Constant, so not features.
    model = nk.train(events(items=items), "popular")
    added = model.update(items={"id": ["C"], "shop": [7], "floor": ["2"], "tags": ["a|b"]}).items.table
    assert added.schema == model.items.table.schema and added.row(-1) == ("C", "7", 2, ["a", "b"])
    for column, value in (("shop", ["x", "y"]), ("floor", "top")):
        with pytest.raises(InputError, match=column):
            model.update(items=[{"id": "C", column: value}])


def test_a_series_serves_as_a_dictionary(model):
    assert model.recommend(rated=pd.Series({"A1": 2, "A2": 1})) == model.recommend(rated={"A1": 2, "A2": 1})
    assert model.similar(features=pd.Series({"shelf": "x"})) == model.similar(features={"shelf": "x"})
    with pytest.raises(InputError, match="rated is a list"):
        model.recommend(rated=["A1"])


def test_a_condition_that_nothing_meets_names_the_usual_values(model, caplog):
    assert model.recommend("a0", where="shelf=z") == []
    assert "no item has Shelf 'z'; the commonest are 'y', 'x'" in caplog.text


def test_ids_are_found_alike_before_and_after_they_are_indexed():
    vocabulary = Vocabulary(["7", "007", "a"])
    for _ in range(SCANS):
        assert [vocabulary.row(id) for id in ("007", "7", "b")] == [1, 0, None]
    assert "index" in vars(vocabulary)
    assert vocabulary.rows([7.0, None, " a", "b"]).tolist() == vocabulary.rows(iter([7.0, None, " a", "b"])).tolist()


@pytest.mark.parametrize("unread", ["ratings.csv", likes()])
def test_data_that_was_not_read_is_named(model, unread):
    for call in (nk.train, nk.split, model.update, lambda data: nk.evaluate(model, data)):
        with pytest.raises(InputError, match=r"nearkin\.read"):
            call(unread)
