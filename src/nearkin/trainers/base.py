"""What every trainer starts from, and how its vectors become a model."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin, get_type_hints

import numpy as np

from nearkin.data import Pairs, Source
from nearkin.data.encoding import Encoder
from nearkin.data.shards import Graph
from nearkin.errors import InputError
from nearkin.model import Model, Report, Side, Space
from nearkin.model.neighbours import Neighbours, directions, from_links
from nearkin.model.weighting import Weighting
from nearkin.parallel import threads

# A setting's type gives its lowest and highest values.
Dim = Annotated[int, 1, 2048]
Count = Annotated[int, 1, 1_000_000]
Amount = Annotated[float, 0, 1e6]
Positive = Annotated[float, 1e-9, 1e6]


@dataclass(frozen=True, eq=False)
class Inputs:
    """A dataset, and what trainers derive from it. Each tuple holds the users' part, then the items'."""

    data: Source
    weighting: Weighting

    @cached_property
    def likes(self) -> Graph:
        """The pairs, with weights for values."""
        return self.data.graph.changed(self.weighting)

    @cached_property
    def degrees(self) -> tuple[Any, ...]:
        return tuple(shards.degrees for shards in self.data.graph)

    @cached_property
    def encoders(self) -> tuple[Encoder, ...]:
        sides = zip((self.data.users, self.data.items), self.degrees, strict=True)
        return tuple(Encoder.fit(catalogue, degrees > 0) for catalogue, degrees in sides)

    @cached_property
    def features(self) -> tuple[Any, ...]:
        """A sparse matrix of encoded features for each side."""
        sides = zip(self.encoders, (self.data.users, self.data.items), strict=True)
        return tuple(encoder.matrix(catalogue.table) for encoder, catalogue in sides)


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """The same data and `seed` give the same model, on any number of threads."""

    name: ClassVar[str]
    seed: Annotated[int, 0, 2**31 - 1] = 0

    def __post_init__(self) -> None:
        for name, hint in get_type_hints(type(self), include_extras=True).items():
            if get_origin(hint) is not ClassVar:
                object.__setattr__(self, name, _checked(name, getattr(self, name), hint))

    def fit(self, data: Source) -> Model:
        if not len(data):
            raise InputError("there are no rows to train on; see what was read with nearkin inspect")
        with threads():
            return self._fit(data)

    def _fit(self, data: Source) -> Model:
        raise NotImplementedError

    def _model(self, inputs: Inputs, ranking: Space | None, rating: Space | None = None, curve: Any = ()) -> Model:
        """Finish a fit. Rows without pairs are placed by their features, as any newcomer is."""
        data, support = inputs.data, inputs.degrees[1]
        for space in filter(None, (ranking, rating)):
            _place_untouched(space.users, space.items, inputs, 0)
            _place_untouched(space.items, space.users, inputs, 1)
        neighbours = None
        if ranking:
            if data.kind == "links":
                own = from_links(ranking.users, inputs.degrees[0], len(data.items), data.pairs.transposed())
            else:
                own = directions(ranking.items, ranking.items.vectors)
            neighbours = Neighbours.fit(own, support, inputs.features[1])
        popularity, report = inputs.weighting.popularity(data.pairs), Report(self.name, asdict(self), list(curve))
        sides = data.users, data.items, data.pairs, inputs.encoders[0], inputs.encoders[1]
        return Model(data.kind, *sides, inputs.weighting, support, popularity, ranking, rating, neighbours, report)


def _place_untouched(side: Side, other: Side, inputs: Inputs, at: int) -> None:
    rows = np.flatnonzero(inputs.degrees[at] == 0)
    nothing = Pairs.empty(len(rows), len(other.vectors))
    side.vectors[rows] = side.place(nothing, inputs.features[at][rows], other.vectors, inputs.weighting)


def _checked(name: str, value: Any, hint: Any) -> Any:
    """A setting in its own type, from that type or from text as `--set` gives it."""
    if type(None) in get_args(hint):  # None leaves the choice to the trainer.
        return None if value is None else _checked(name, value, get_args(hint)[0])
    if hint is bool or get_origin(hint) is Literal:
        choices = {str(choice).lower(): choice for choice in get_args(hint) or (True, False)}
        if str(value).lower() not in choices:
            raise InputError(f"{name} is {value!r}; give {' or '.join(choices)}")
        return choices[str(value).lower()]
    kind, low, high = get_args(hint)
    try:
        if low <= float(value) <= high and kind(float(value)) == float(value):
            return kind(float(value))
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} is {value!r}; give a {'whole ' * (kind is int)}number from {low:g} to {high:g}")
