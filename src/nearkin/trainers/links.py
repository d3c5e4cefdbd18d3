"""Link embeddings (Koehrsen, 2018)."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from nearkin.data import Source
from nearkin.model import Model
from nearkin.model.weighting import Weighting
from nearkin.trainers import cosines
from nearkin.trainers.base import Count, Dim, Inputs, Positive, Trainer
from nearkin.trainers.popular import biases


@dataclass(frozen=True, kw_only=True)
class Links(Trainer):
    """A vector for each page and each link, whose cosine is high where the page has the link.

    The default sets each pair against `negatives` links in a softmax. `preset="classic"` is the published
    objective: a sigmoid unit, against `negatives` absent pairs. Settings left as None follow the preset and
    the data's size.
    """

    name = "links"
    preset: Literal["default", "classic"] = "default"
    dim: Dim | None = None
    epochs: Count | None = None
    negatives: Annotated[int, 1, 4096] | None = None
    rate: Positive | None = None
    temperature: Annotated[float, 0.04, 10] | None = None

    def _fit(self, data: Source) -> Model:
        inputs, classic = Inputs(data, Weighting.of(data)), self.preset == "classic"
        pairs = int(inputs.degrees[0].sum())
        dim = self.dim or (50 if classic else max(16, min(96, len(data.items) // 4, len(data.users) // 4)))
        epochs = self.epochs or max(15 if classic else 6, min(30, 600_000 // pairs))
        negatives, rate = self.negatives or (2 if classic else 64), self.rate or (1.0 if classic else 3.0)
        # The side whose lists matter asks the questions: pages for their links, or users for their items.
        at = int(data.kind == "links")
        temperature = self.temperature or cosines.Softmax.temperature_for(len(inputs.likes[1 - at]))
        objective = cosines.Sigmoid(negatives) if classic else cosines.Softmax(negatives, temperature)
        vectors = cosines.fit(inputs.likes[at], len(inputs.likes[1 - at]), objective, dim, rate, epochs, self.seed)
        settled = replace(self, dim=dim, epochs=epochs, negatives=negatives, rate=rate, temperature=temperature)
        space = cosines.space(inputs, vectors[::-1] if at else vectors)
        return settled._model(inputs, space, biases(inputs) if data.kind == "ratings" else None)
