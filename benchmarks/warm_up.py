"""Compile every kernel, so that no table times that by accident."""

import generated

import nearkin as nk

log = generated.part(40_000, 1000, 400, 0)
for data in (nk.read(log), nk.read(log.with_columns(rating=log["item"] % 5 + 1))):
    for trainer in (nk.Factors(blend=1, sweeps=4), nk.Links(preset="classic")):
        model = nk.train(data, trainer)
        nk.evaluate(model.update(data), data)
        model.recommend(liked=["1"], explain=True)
