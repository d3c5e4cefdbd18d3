"""The baseline."""

from dataclasses import dataclass

import numpy as np

from nearkin.data import Source
from nearkin.model import Model, Rule, Side, Space
from nearkin.model.weighting import Weighting
from nearkin.trainers.base import Inputs, Trainer

DAMPING = 10  # A bias is shrunk as if by this many average ratings.


@dataclass(frozen=True, kw_only=True)
class Popular(Trainer):
    """The most liked items for everyone. A rating is the mean plus the user's and the item's bias."""

    name = "popular"

    def _fit(self, data: Source) -> Model:
        inputs = Inputs(data, Weighting.of(data))
        return self._model(inputs, None, biases(inputs) if data.kind == "ratings" else None)


def biases(inputs: Inputs) -> Space:
    pairs, (of_users, of_items) = inputs.data.pairs, inputs.degrees
    rows, mean = pairs.rows, pairs.value.mean(dtype=np.float64)
    user = item = np.zeros(len(of_users))
    for _ in range(4):
        item = np.bincount(pairs.cols, pairs.value - mean - user[rows], len(of_items)) / (of_items + DAMPING)
        user = np.bincount(rows, pairs.value - mean - item[pairs.cols], len(of_users)) / (of_users + DAMPING)
    sides, noise = [], float(pairs.value.var())
    for at, columns in enumerate([(user, np.ones_like(user)), (np.ones_like(item), mean + item)]):
        vectors = np.column_stack(columns).astype(np.float32)
        sides.append(Side(vectors, (Rule.for_ratings(vectors, inputs.degrees[at], inputs.features[at], noise),)))
    return Space(*sides)
