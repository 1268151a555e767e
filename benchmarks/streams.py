"""Streams: a node's speed and memory beside River, and tracking, bytes and alerts on real logs.

Times are CPU seconds. The real logs are those in ../shared/data, and are left out where it is absent.
`python -m benchmarks.streams all` adds mixtures on them, which take some minutes.
"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from broker.local import free_port
from node_agent import Agent
from node_agent.data.feed import Feed
from node_agent.data.plan import StreamPlan

DATA = Path(__file__).resolve().parents[2] / "shared/data"
COLUMNS = ["t", "u", "p"]


def readings(count: int) -> list[list[float]]:
    random = np.random.default_rng(0)
    rows = random.choice([0.0, 10.0, 20.0], (count, 1)) + random.standard_normal((count, len(COLUMNS)))
    listed: list[list[float]] = rows.tolist()
    return listed


def agent_costs(kit: Path, count: int) -> tuple[float, float]:
    """Readings a CPU second through a lone agent, with its journal and refits, and its peak memory in MB."""
    rows = readings(10_000)
    with Agent(kit) as agent:
        began = time.process_time()
        for index in range(count):
            agent.push(rows[index % len(rows)])
        ended = time.time()
        while ((agent.estimate or {}).get("newest") or 0) < ended - 0.05 and time.time() < ended + 120:
            time.sleep(0.1)
        return count / (time.process_time() - began), peak_mb()


def piped_costs(kit: Path, count: int) -> tuple[float, float]:
    """The same for `consensor-agent`, fed JSON lines. Its start-up is included."""
    lines = (json.dumps(dict(zip(COLUMNS, np.round(row, 3), strict=True))) for row in readings(10_000))
    block, command = "\n".join([*lines, ""]).encode(), [sys.executable, "-m", "node_agent", "--config", kit]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as agent:
        assert agent.stdin
        for _ in range(count // 10_000):
            agent.stdin.write(block)
        agent.stdin.flush()
        time.sleep(3)
        peak = peak_mb(agent.pid)
        agent.terminate()
    return count / sum(os.times()[2:4]), peak


def peak_mb(process: int | str = "self") -> float:
    return int(Path(f"/proc/{process}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def provisioned(home: Path, keys: str) -> Path:
    """A kit for one device. It needs no broker."""
    problem = f"problem = {{ columns = {COLUMNS}, {keys} }}"
    (home / "site.toml").write_text(f"network = {{ nodes = 1 }}\n{problem}\n")
    provision = ["provision", "site.toml", "--out=fleet", "--data=-", f"--broker=127.0.0.1:{free_port()}"]
    subprocess.run(
        [sys.executable, "-m", "orchestrator", *provision], cwd=home, check=True, capture_output=True
    )
    return home / "fleet/devices/0/agent.toml"


def feed_speed(count: int) -> float:
    feed, rows = Feed(StreamPlan(), COLUMNS), readings(count)
    began = time.process_time()
    for index, row in enumerate(rows):
        feed.push(index, row)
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
    sources = {"Intel Lab": (intel, 120, lab), "TelosB": (telos, 720, {}), "Molene": (molene, "7d", {})}
    models = {"mean": {"kind": "average"}, "three components": {"kind": "mixture", "components": 3}}
    return {
        f"{log}, {model}": {"network": network, "problem": table | keys, "stream": {"window": window}}
        for log, (table, window, network) in sources.items()
        for model, keys in models.items()
    }


def telos_f1(alerts: dict[str, list[Any]]) -> float:
    table = np.loadtxt(DATA / "telosb/singlehop.csv", delimiter=",", skiprows=1)
    labelled = {(f"{mote:.0f}", f"{reading:.0f}") for reading, mote in table[table[:, -1] == 1, :2]}
    raised = set(zip(alerts["node"], alerts["time"], strict=True))
    return 2 * len(raised & labelled) / (len(raised) + len(labelled))


def speeds() -> None:
    """River is timed before and after each, since a shared machine's speed varies."""
    print("| | Readings a second | Beside River | Peak after a million |\n|---|---|---|---|")
    river, alone = river_speed(20_000), feed_speed(100_000)
    print(f"| Scoring and learning | {alone:,.0f} | {alone / river:.1f}× | |")
    mean, mixture = 'kind = "average"', 'kind = "mixture", components = 3'
    for name, costs, keys in (
        ("`Agent.push`, a mean", agent_costs, mean),
        ("`Agent.push`, a mixture", agent_costs, mixture),
        ("Standard input, a mean", piped_costs, mean),
    ):
        with TemporaryDirectory() as home, ProcessPoolExecutor(1, get_context("spawn")) as pool:
            speed, peak = pool.submit(costs, provisioned(Path(home), keys), 1_000_000).result()
        before, river = river, river_speed(20_000)
        print(f"| {name} | {speed:,.0f} | {2 * speed / (before + river):.1f}× | {peak:.0f} MB |", flush=True)


def logs(names: list[str]) -> None:
    import orchestrator

    if not DATA.is_dir():
        return
    print("\n| Log | `tracking_gap` | Bytes beside collecting | Readings alerted | F1 | CPU seconds |")
    print("|---|---|---|---|---|---|")
    for name in names:
        began, run = time.process_time(), orchestrator.run(scenarios()[name])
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
    speeds()
    logs([name for name in scenarios() if name.endswith("mean") or "all" in sys.argv])
