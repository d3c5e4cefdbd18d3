"""The settings, and how the towers' outputs become a model."""

from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Annotated, Literal

import numpy as np

from nearkin.data import Source
from nearkin.model import Model, Rule, Side, Space
from nearkin.model.weighting import Weighting
from nearkin.trainers.base import Amount, Count, Dim, Inputs, Trainer
from nearkin.trainers.two_tower.batches import group_for

Curve = list[dict[str, float]]
LIFT = 3.0  # Products of ReLUs are never negative, so the classic towers learn standard scores plus this.


@dataclass(frozen=True, kw_only=True)
class TwoTower(Trainer):
    """Towers built from the dataset's features. `preset="classic"` has the published layers (Jin, 2019).

    dim: the width of a tower's output. epochs: at most. patience: epochs without a better validation loss.
    rate: scales every step. negatives: the rivals of each batch in the softmax that learns lists.
    penalty, rating_penalty: on the ids' vectors, for lists and for ratings; the classic towers have none.
    Settings left as None follow the preset and the data.
    """

    name = "two-tower"
    preset: Literal["default", "classic"] = "default"
    dim: Dim | None = None
    epochs: Count | None = None
    patience: Count = 3
    rate: Annotated[float, 0.001, 10] = 1.0
    penalty: Amount = 0.025
    rating_penalty: Amount = 0.04
    negatives: Annotated[int, 1, 16384] | None = None

    def _fit(self, data: Source) -> Model:
        from nearkin.trainers.two_tower.runtime import session

        inputs, classic = Inputs(data, Weighting.of(data)), self.preset == "classic"
        pairs = len(data.pairs)
        self = replace(
            self,
            dim=self.dim or (128 if classic else 64),
            epochs=self.epochs or max(4 if classic else 10, min(100, 400_000 // pairs)),
            negatives=self.negatives or 256 * group_for(inputs.degrees[data.kind == "links"]),
        )
        with session():
            if data.kind != "ratings":
                ranking, curve = self._ranking(inputs)
                return self._model(inputs, ranking, None, curve)
            rating, curve = self._rating(inputs)
            if classic:
                return self._model(inputs, rating, rating, curve)
            ranking, second = self._ranking(inputs)
        second = [{key if key == "epoch" else f"ranking_{key}": row[key] for key in row} for row in second]
        curve = [one | two for one, two in zip_longest(curve, second, fillvalue=dict[str, float]())]
        return self._model(inputs, ranking, rating, curve)

    def _ranking(self, inputs: Inputs) -> tuple[Space, Curve]:
        from nearkin.trainers.two_tower import fitting, losses

        # The side whose lists matter asks the questions: pages for their links, or users for their items.
        asks = int(inputs.data.kind == "links")
        likes = inputs.weighting(inputs.data.pairs.transposed() if asks else inputs.data.pairs)
        assert self.negatives
        loss = losses.Softmax(0 if self.preset == "classic" else self.penalty, self.negatives)
        vectors, curve = fitting.fit(self, inputs, likes.where(likes.value > 0), asks, loss)
        for side, degrees in zip(vectors, inputs.degrees, strict=True):  # Newcomers will have length 1.
            side /= np.linalg.norm(side, axis=1)[degrees > 0].mean() or 1
        sides = []
        for mine, other, *rest in zip(vectors, vectors[::-1], inputs.degrees, inputs.features, strict=True):
            # Penalised vectors lie near the plain sum of their pairs' vectors, so this rule whitens little.
            penalty = 100 * (other.T @ other / len(other) + np.eye(other.shape[1], dtype=np.float32))
            sides.append(Side(mine, (replace(Rule.for_cosines(mine, other, *rest), penalty=penalty),)))
        return Space(*sides), curve

    def _rating(self, inputs: Inputs) -> tuple[Space, Curve]:
        from nearkin.trainers.two_tower import fitting, losses

        pairs, classic = inputs.data.pairs, self.preset == "classic"
        mean, deviation = float(pairs.value.mean(dtype=float)), float(pairs.value.std(dtype=float)) or 1.0
        scores = replace(pairs, value=(pairs.value - mean) / deviation + LIFT * classic, age=None)
        loss = losses.SquaredError(0 if classic else self.rating_penalty, biases=not classic)
        outputs, curve = fitting.fit(self, inputs, scores, 0, loss)
        curve = [{key: row[key] * (1 if key == "epoch" else deviation**2) for key in row} for row in curve]
        noise = max(min(row.get("validation", row["train"]) for row in curve), 0.1 * deviation**2)

        sides = []
        for at, output in enumerate(outputs):  # Users are (bias, 1, vector), and items (1, bias, vector).
            bias, rest = (np.full(len(output), -LIFT / 2), output) if classic else (output[:, 0], output[:, 1:])
            columns = [bias * deviation + at * mean, rest * deviation**0.5]
            columns.insert(1 - at, np.ones(len(output)))
            vectors = np.column_stack(columns).astype(np.float32)
            sides.append(Side(vectors, (Rule.for_ratings(vectors, inputs.degrees[at], inputs.features[at], noise),)))
        return Space(*sides), curve
