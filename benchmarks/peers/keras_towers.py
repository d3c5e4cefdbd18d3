"""The two-tower rating network of Jin (2019) on Keras: python keras_towers.py ML-1M.zip TEST-PAIRS.csv

It trains on the ratings that are not test pairs, with Adam at 0.001 in batches of 512 for 5 epochs, and
prints JSON: for each epoch, the seconds of training so far and the test MSE. As in nearkin, padding is masked
and the year is scaled.
"""

import csv
import io
import json
import sys
import time
import zipfile

import keras
import numpy as np
import pandas as pd
from keras import layers, ops


def table(archive: zipfile.ZipFile, name: str, columns: list[str]) -> pd.DataFrame:
    """Titles hold single colons, so `::` becomes a tab, which pandas' fast parser can split on."""
    member = next(path for path in archive.namelist() if path.endswith(name))
    text = io.BytesIO(archive.read(member).replace(b"::", b"\t"))
    return pd.read_csv(text, sep="\t", names=columns, encoding="latin-1", quoting=csv.QUOTE_NONE)


def padded(lists: pd.Series, length: int) -> np.ndarray:
    """Each row's tokens as numbers from 1, with 0 for padding."""
    numbers: dict[str, int] = {}
    rows = [[numbers.setdefault(token, len(numbers) + 1) for token in row] for row in lists]
    return keras.utils.pad_sequences(rows, length, padding="post", truncating="post")


def examples(path: str) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    with zipfile.ZipFile(path) as archive:
        ratings = table(archive, "ratings.dat", ["user", "item", "rating", "time"])
        users = table(archive, "users.dat", ["user", "gender", "age", "occupation", "zip"])
        films = table(archive, "movies.dat", ["item", "title", "genres"])
    user = pd.Index(users["user"]).get_indexer(ratings["user"])
    film = pd.Index(films["item"]).get_indexer(ratings["item"])
    year = films["title"].str[-5:-1].astype(float)
    inputs = {
        "user": user,
        "occupation": users["occupation"].to_numpy()[user],
        "age_gender": users.groupby(["age", "gender"]).ngroup().to_numpy()[user],
        "film": film,
        "genres": padded(films["genres"].str.split("|"), 5)[film],
        "title": padded(films["title"].str[:-7].str.lower().str.findall(r"\w+"), 8)[film],
        "year": ((year - year.mean()) / year.std()).to_numpy(np.float32)[film, None],
    }
    return inputs, ratings


def network(inputs: dict[str, np.ndarray]) -> keras.Model:
    given = {
        name: keras.Input(values.shape[1:], dtype="float32" if name == "year" else "int32", name=name)
        for name, values in inputs.items()
    }

    def embedded(name: str, width: int):
        return layers.Embedding(int(inputs[name].max()) + 1, width)(given[name])

    def present(name: str):
        return ops.expand_dims(ops.cast(given[name] > 0, "float32"), -1)

    def tower(*features):
        own = [layers.Dense(1 if it.shape[-1] == 1 else 16, "relu")(it) for it in features]
        return layers.Dropout(0.3)(layers.Dense(128, "relu")(layers.Concatenate()(own)))

    genres = ops.sum(embedded("genres", 8) * present("genres"), 1) / ops.sum(present("genres"), 1)
    words, has = embedded("title", 16), present("title")
    pooled = [
        ops.max(layers.Conv1D(filters, window, activation="relu")(words) * has[:, window - 1 :], 1)
        for window, filters in ((1, 8), (2, 4), (3, 2))
    ]
    title = layers.Dropout(0.2)(layers.Concatenate()(pooled))
    user = tower(embedded("user", 32), embedded("occupation", 8), embedded("age_gender", 8))
    film = tower(embedded("film", 32), genres, title, given["year"])
    return keras.Model(given, layers.Dot(1)([user, film]))


def main(path: str, test_pairs: str) -> None:
    keras.utils.set_random_seed(0)
    inputs, ratings = examples(path)
    test = pd.MultiIndex.from_frame(pd.read_csv(test_pairs))
    held, rating = (ratings.set_index(["user", "item"]).index.isin(test), ratings["rating"].to_numpy(np.float32))
    training, testing = ({name: values[rows] for name, values in inputs.items()} for rows in (~held, held))
    model = network(inputs)
    model.compile(keras.optimizers.Adam(0.001), "mse")
    seconds, epochs = 0.0, []
    for _ in range(5):
        start = time.perf_counter()
        model.fit(training, rating[~held], batch_size=512, verbose=0)
        seconds += time.perf_counter() - start
        predicted = model.predict(testing, batch_size=16384, verbose=0)[:, 0].clip(1, 5)
        epochs.append({"seconds": seconds, "mse": float(np.mean((predicted - rating[held]) ** 2))})
    print(json.dumps(epochs))


if __name__ == "__main__":
    main(*sys.argv[1:])
