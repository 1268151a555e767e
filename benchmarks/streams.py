"""Streams: a node's speed and memory beside River, and tracking, bytes and alerts on real logs.

Times are CPU seconds. The real logs are those in ../shared/data, and are left out where it is absent.
"""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from node_agent.data.feed import Feed
from node_agent.data.plan import StreamPlan

DATA = Path(__file__).resolve().parents[2] / "shared/data"
COLUMNS = ["t", "u", "p"]


def readings(count: int) -> list[list[float]]:
    random = np.random.default_rng(0)
    rows = random.choice([0.0, 10.0, 20.0], (count, 1)) + random.standard_normal((count, len(COLUMNS)))
    listed: list[list[float]] = rows.tolist()
    return listed


def node_speed(kind: str, count: int) -> float:
    """Readings a second through a whole node: screening, the window, a round for every 20, and its refits."""
    from node_agent.runtime.host import Host
    from orchestrator.core.experiment import Experiment
    from orchestrator.scenario import loading

    keys = {"means": [[mean] * 3 for mean in (0, 10, 20)]} if kind == "mixture" else {"dimension": 3}
    experiment = Experiment(loading.load({"network": {"nodes": 1}, "problem": {"kind": kind, **keys}}))
    task, feed = experiment.first.task(experiment.scenario.entries[0]), Feed(StreamPlan(), COLUMNS)
    host, rows = Host(task.job, task.algorithm, np.arange(1), [task.data(0)], feed), readings(count)
    began = time.process_time()
    for index, row in enumerate(rows):
        feed.push(index / 400, row)
        if index % 20 == 0:
            feed.advance(index / 400)
            host.emit(host.round + 1)
            host.absorb()
    return count / (time.process_time() - began)


def river_speed(count: int) -> float:
    from river.anomaly import HalfSpaceTrees

    model = HalfSpaceTrees(limits=dict.fromkeys(COLUMNS, (-5.0, 25.0)), seed=0)
    rows = [dict(zip(COLUMNS, row, strict=True)) for row in readings(count)]
    began = time.process_time()
    for row in rows:
        model.score_one(row)
        model.learn_one(row)
    return count / (time.process_time() - began)


def feed_memory() -> float:
    """The peak of this process in MB, after a million readings."""
    feed, rows = Feed(StreamPlan(), COLUMNS), readings(10_000)
    for index in range(1_000_000):
        feed.push(index, rows[index % len(rows)])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def scenarios() -> dict[str, dict[str, Any]]:
    intel = {
        "data": str(DATA / "intel-lab/subsfin.txt.gz"),
        "wide": True,
        "column_names": ["1..4", "6..14", "16..54"],
    }
    telos = {
        "data": str(DATA / "telosb/singlehop.csv"),
        "node_column": "mote_id",
        "time_column": "reading",
        "columns": ["humidity", "temperature"],
    }
    molene = {
        "data": str(DATA / "molene/stations"),
        "node_column": "numer_sta",
        "time_column": "date",
        "columns": ["t", "u", "ff"],
        "missing": ["mq"],
    }
    lab = {"kind": "positions", "file": str(DATA / "intel-lab/mote_locs.txt")}
    logs = {"Intel Lab": (intel, 120, lab), "TelosB": (telos, 720, {}), "Molene": (molene, "7d", {})}
    models = {"mean": {"kind": "average"}, "three components": {"kind": "mixture", "components": 3}}
    return {
        f"{log}, {model}": {"network": network, "problem": table | keys, "stream": {"window": window}}
        for log, (table, window, network) in logs.items()
        for model, keys in models.items()
    }


def telos_f1(alerts: dict[str, list[Any]]) -> float:
    table = np.loadtxt(DATA / "telosb/singlehop.csv", delimiter=",", skiprows=1)
    labelled = {(f"{mote:.0f}", f"{reading:.0f}") for reading, mote in table[table[:, -1] == 1, :2]}
    raised = set(zip(alerts["node"], alerts["time"], strict=True))
    return 2 * len(raised & labelled) / (len(raised) + len(labelled))


def main() -> None:
    import orchestrator

    river = river_speed(20_000)
    for kind in ("average", "mixture"):
        speed = node_speed(kind, 200_000)
        print(f"{kind}: {speed:,.0f} readings a second, {speed / river:.1f} times HalfSpaceTrees")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(
            f"After a million readings a feed's process peaks at {pool.submit(feed_memory).result():.0f} MB."
        )
    if not DATA.is_dir():
        return
    print("\n| Log | `tracking_gap` | Bytes beside collecting | Readings alerted | F1 | CPU seconds |")
    print("|---|---|---|---|---|---|")
    for name, scenario in scenarios().items():
        began, run = time.process_time(), orchestrator.run(scenario)
        result, alerts = run[0], run[0].tables["alerts"]
        cells = (
            f"{result.metrics['tracking_gap']:.3f}",
            f"{result.bytes / (result.collect_bytes or 1):.2f}",
            f"{len(alerts['kind']) / (run.rows_used or 1):.2%}",
            f"{telos_f1(alerts):.2f}" if name.startswith("TelosB") else "",
            f"{time.process_time() - began:.0f}",
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
