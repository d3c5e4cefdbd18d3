"""`/recommend` on MovieLens-1M against an empty FastAPI route: one worker each, under wrk on loopback.

Each request names a random user. The two servers take turns, so that both meet the same machine.
Then the load goes on while the model is replaced on disk five times.
"""

import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import httpx
import psutil
from harness import DATA, show

from nearkin.readers.datasets import read
from nearkin.trainers import Factors

ROUNDS, SWAPS = 3, 5
NEARKIN = "from nearkin.cli import main; main()"
EMPTY = """
import sys, fastapi, uvicorn
app = fastapi.FastAPI()
@app.get("/recommend")
async def empty():
    return fastapi.Response()
uvicorn.run(app, port=int(sys.argv[-1]), access_log=False)
"""
SCRIPT = """
request = function() return wrk.format("GET", "/recommend?k=10&user=" .. math.random(6040)) end
done = function(summary, latency)
  local e = summary.errors
  local errors = e.connect + e.read + e.write + e.status + e.timeout
  print(summary.requests, summary.duration, latency:percentile(99), errors)
end
"""


@contextmanager
def running(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-c", *arguments, "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.02)
            yield url, psutil.Process(server.pid)
        finally:
            server.terminate()


def load(url, script, seconds):
    command = ["wrk", "-t1", "-c8", f"-d{seconds}s", "-s", str(script), url]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def result(wrk):
    requests, duration, p99, errors = map(float, wrk.communicate()[0].splitlines()[-1].split())
    return {"requests": requests, "a second": requests / duration * 1e6, "p99 ms": p99 / 1000, "errors": int(errors)}


def race(empty, url, script):
    rounds = [[result(load(each, script, 3)) for each in (empty, url)] for _ in range(ROUNDS)]
    rows = [
        {"route": name} | {key: median(it[key] for it in results) for key in ("a second", "p99 ms")}
        for name, results in zip(("empty", "/recommend"), zip(*rounds, strict=True), strict=True)
    ]
    show("Requests", [row | {"ratio": row["a second"] / rows[0]["a second"]} for row in rows])


def swap(model, saved, url, script, server):
    wrk, memory, editions = load(url, script, 3 * SWAPS + 2), [server.memory_info().rss], set()
    for _ in range(SWAPS):
        model.save(saved)
        time.sleep(3)
        memory.append(server.memory_info().rss)
        editions.add(httpx.get(f"{url}/health", trust_env=False).json()["loaded"])
    megabytes = ", ".join(f"{size / 1e6:.0f}" for size in memory)
    show("While the model is swapped", [{"swaps": len(editions), **result(wrk), "MB after each": megabytes}])


if __name__ == "__main__":
    model = Factors().fit(read(DATA / "ml-1m.zip"))
    with tempfile.TemporaryDirectory() as folder:
        model.save(saved := Path(folder, "model"))
        (script := Path(folder, "load.lua")).write_text(SCRIPT)
        with running(EMPTY) as (empty, _), running(NEARKIN, "serve", str(saved)) as (url, server):
            race(empty, url, script)
            swap(model, saved, url, script, server)
