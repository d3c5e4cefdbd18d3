"""A map of the 37,000 most visited places of Gowalla, against openTSNE's defaults on the same threads.

"Kept" is the share of each point's 10 nearest by cosine that are among its 10 nearest on the map.
The page is timed in headless Chromium, from an event to the frame that shows its result.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from openTSNE import TSNE
from playwright.sync_api import sync_playwright
from scipy.spatial import KDTree

from nearkin import maps
from nearkin.arrays import unit
from nearkin.maps import scene
from nearkin.maps.layout import layout, nearest
from nearkin.parallel import thread_count
from nearkin.readers import read
from nearkin.trainers import Factors

DATA = Path(os.environ.get("NEARKIN_DATA", Path(__file__).parents[2] / "shared" / "data"))
TIMED = """async () => {
  const frame = () => new Promise(done => requestAnimationFrame(() => setTimeout(done)));
  const timed = async act => {
    await frame();
    const start = performance.now();
    act();
    await frame();
    return performance.now() - start;
  };
  const times = { search: [], click: [] };
  for (let row = 0; row < data.ids.length; row += Math.ceil(data.ids.length / 30)) {
    $("search").value = data.titles[row].slice(0, 1 + (row % 3));
    times.search.push(await timed(() => $("search").dispatchEvent(new Event("input"))));
    times.click.push(await timed(() => chart.onPick(chart.at(chart.xs[row], chart.ys[row], 12))));
  }
  return times;
}"""


def race(vectors: np.ndarray) -> None:
    truth, seconds = nearest(vectors, 10)[0], {}
    for name, lay_out in {"nearkin": layout, "openTSNE": TSNE(n_jobs=thread_count(), random_state=0).fit}.items():
        start = time.perf_counter()
        places = np.array(lay_out(vectors))
        seconds[name] = time.perf_counter() - start
        found = KDTree(places).query(places, 11)[1][:, 1:]
        kept = (found[:, :, None] == truth[:, None, :]).any(axis=2).mean()
        print(f"{name:9} {seconds[name]:5.1f} s, kept {kept:.3f}", flush=True)
    print(f"{seconds['openTSNE'] / seconds['nearkin']:.1f} times as fast, on {thread_count()} threads")


def explore(page: Path) -> None:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for ratio in (1, 2):
            tab = browser.new_page(viewport={"width": 1440, "height": 900}, device_scale_factor=ratio)
            start = time.perf_counter()
            tab.goto(page.as_uri())
            tab.locator("#key").wait_for()
            print(f"At {ratio}x pixel density it opens in {time.perf_counter() - start:.2f} s")
            for name, times in tab.evaluate(TIMED).items():
                print(f"  {name:6} median {np.median(times):.0f} ms, slowest {max(times):.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=37_000)
    parser.add_argument("--only", choices=["layout", "page"])
    arguments = parser.parse_args()
    model = Factors().fit(read(DATA / "gowalla" / "train.csv.gz"))
    if arguments.only != "page":
        _, vectors, support = model.points()
        race(unit(vectors[np.argsort(-support, kind="stable")[: arguments.points]]))
    if arguments.only != "layout":
        scene.MAX_POINTS = arguments.points
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            maps.write(model, page := Path(folder, "map.html"))
            print(f"The page: {page.stat().st_size / 1e6:.1f} MB, made in {time.perf_counter() - start:.1f} s")
            explore(page)


if __name__ == "__main__":
    main()
