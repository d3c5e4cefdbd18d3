"""Lists from events, beside implicit, irspack and LightFM: python benchmarks/ranking.py"""

import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
from harness import DATA, RESULTS, judge, known_pairs, movielens_likes, nearkin, peer, show, timed, write_log
from peer_settings import LADDERS, tuned

import nearkin as nk
from nearkin.parallel import threads
from nearkin.training.validation import Validation

SPLITS = {
    "MovieLens-1M likes": lambda: nk.split(movielens_likes(), "random"),
    "Gowalla": lambda: (nk.read(DATA / "gowalla/train.csv.gz"), nk.read(DATA / "gowalla/test.csv.gz")),
    "Last.fm": lambda: nk.split(nk.read(DATA / "lastfm"), "random"),
    "MovieLens-1M likes by time": lambda: nk.split(movielens_likes(), "time"),
}


def settings_of(name, work, train):
    """The peer's best on the validation slice that `auto` uses."""
    validation = Validation.of(train, 0)

    def score(settings):
        found = peer(name, settings, validation.data.pairs)[0]
        return validation.ndcg(found["users"].astype("f4"), found["items"].astype("f4")).mean()

    return tuned(f"{name}, {work}", LADDERS[name], score)


def one_fit(train, truth, trainers, rival):
    """The time to a given quality: of some widths and sweep counts, the quickest within 0.1% of a peer's NDCG."""
    quickest = None
    for trainer, dim in product(trainers, (16, 32, 64, 128, 256)):
        for epochs in (3, 4, 6, 8):
            sized = replace(trainer, dim=dim, epochs=epochs, features=False).settled(train)
            with threads():
                vectors, seconds = timed(lambda it=sized: it.least_squares(it.inputs(train)))
            if quickest and seconds > quickest["fit s"]:
                break
            if (quality := judge(*vectors, train.pairs, truth))["NDCG@20"] >= 0.999 * rival["NDCG@20"]:
                quickest = {"system": f"one ALS fit, width {dim}, {epochs} sweeps", **quality, "fit s": seconds}
                break
            if quality["NDCG@20"] < 0.95 * rival["NDCG@20"] and epochs > 3:
                break
    return [quickest] if quickest else []


def compare(work, folder):
    train, test = SPLITS[work]()
    truth, rows = known_pairs(train, test), []
    runs = [("implicit, defaults", "implicit", {})]
    runs += [(f"{name}, tuned", name, settings_of(name, work, train)) for name in LADDERS]
    for label, name, settings in runs:
        found, cost = peer(name, settings, train.pairs)
        quality = judge(found["users"], found["items"], train.pairs, truth)
        rows.append({"system": label, **quality, "fit s": float(found["seconds"]), "peak MB": cost.megabytes})
    if work == "Gowalla":  # A file as it is published, so the whole command is timed.
        cost = nearkin("train", DATA / "gowalla/train.csv.gz", "-o", folder / "model")
        model, ours = nk.load(folder / "model"), {"fit s": cost.seconds, "peak MB": cost.megabytes}
    else:
        model, seconds = timed(lambda: nk.train(train))
        cost = nearkin("train", write_log(train, folder / "log.csv"), "-o", folder / "model")
        ours = {"fit s": seconds, "peak MB": cost.megabytes}
    quality = judge(model.ranking.users.vectors, model.ranking.items.vectors, train.pairs, truth)
    rival = min(rows[1:3], key=lambda it: it["fit s"])
    theirs = settings_of("irspack", work, train)  # It has the same objective, so its settings carry over.
    trainers = nk.Factors(**model.report.settings), nk.Factors(unobserved=theirs["alpha0"], penalty=theirs["reg"])
    rows += one_fit(train, truth, trainers, rival)
    rows.append({"system": "auto, tuning included", **quality, **ours})
    rows = [row | {"times as fast as the quicker tuned ALS": rival["fit s"] / row["fit s"]} for row in rows]
    show(work, rows)
    return rows


def plot(results):
    figure, panels = plt.subplots(1, len(results), figsize=(15, 3.9), layout="constrained")
    marks = {"implicit, d": "v", "implicit, t": "^", "irspack": "s", "lightfm": "D", "one ALS": "o", "auto": "*"}
    for panel, (work, rows) in zip(panels, results.items(), strict=True):
        for at, (start, mark) in enumerate(marks.items()):
            for row in (row for row in rows if row["system"].startswith(start)):
                label = row["system"] if at < 4 else "nearkin: " + ("one ALS fit" if at == 4 else row["system"])
                colour, size = "#1f5fbf" if at > 3 else "#888", 180 if mark == "*" else 70
                panel.scatter(row["fit s"], row["NDCG@20"], s=size, c=colour, marker=mark, label=label)
        panel.set(title=work, xscale="log", xlabel="seconds to fit", xlim=(0.01, 100))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("NDCG@20")
    figure.legend(*panels[1].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(RESULTS / "quality.png", dpi=80)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        plot({work: compare(work, Path(folder)) for work in SPLITS})
