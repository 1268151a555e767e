"""Reading users' tables, beside pandas doing the same job: python benchmarks/tables.py [ROWS]

The job is to read the files, drop incomplete rows and give each node its array. pandas is told the
separator, the decimal mark and which columns to read, and checks nothing. Speed is CPU time, the best of
three turns each in one process. Memory is the peak of a fresh process. The last line is a device's reader.
"""

import gzip
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from node_agent.data.sources import Intake
from orchestrator.data.loader import load_readings
from orchestrator.data.spec import TableSpec

COLUMNS = ["t", "u", "ff"]
TURNS = 3


class Case(NamedTuple):
    pattern: str
    wide: bool = False
    time_column: str | None = None
    options: dict[str, Any] | None = None  # for `read_csv`


CASES = {
    "plain": Case("plain.csv"),
    "gzipped": Case("packed.csv.gz"),
    "saved on Windows, with decimal commas": Case("comma.csv", options={"sep": ";", "decimal": ","}),
    "5% missing": Case("gaps.csv"),
    "with `time_column`": Case("plain.csv", time_column="time"),
    "JSON Lines, a fifth as long": Case("lines.jsonl"),
    "wide, 100 sensors": Case("wide.csv", wide=True),
    "wide, 5,000 sensors": Case("very_wide.csv", wide=True),
    "55 files of 744 rows": Case("station*.csv"),
}


def ours(folder: Path, case: Case) -> list[np.ndarray]:
    keys: dict[str, Any] = {"wide": True} if case.wide else {"node_column": "station", "columns": COLUMNS}
    spec = TableSpec(data=case.pattern, missing=("mq",), time_column=case.time_column, **keys)
    return load_readings(spec, folder).rows


def with_pandas(folder: Path, case: Case) -> list[np.ndarray]:
    keys = {"na_values": ["mq"], **(case.options or {})}
    if not case.wide:
        times = [case.time_column] if case.time_column else []
        keys |= {"usecols": ["station", *COLUMNS, *times], "dtype": {"station": "category"}}
    frame = pd.concat(
        pd.read_json(path, lines=True) if path.suffix == ".jsonl" else pd.read_csv(path, **keys)
        for path in sorted(folder.glob(case.pattern))
    )
    if case.wide:
        return [frame[name].dropna().to_numpy() for name in frame]
    if case.time_column:
        frame = frame.assign(time=pd.to_datetime(frame[case.time_column])).sort_values("time", kind="stable")
    return [rows.to_numpy() for _, rows in frame.dropna().groupby("station", observed=True)[COLUMNS]]


def long_table(rows: int, stations: int, gaps: float = 0.0, first: int = 0) -> str:
    random = np.random.default_rng(first)
    cells = random.normal([280, 80, 5], 3, (rows, 3)).round(2).astype(str)
    cells[random.random(cells.shape) < gaps] = "mq"
    times = (np.datetime64("2024-01-02T00:00") + np.arange(rows) // stations).astype(str)
    lines = (
        f"s{first + row % stations},{moment},{','.join(values)}\n"
        for row, (moment, values) in enumerate(zip(times.tolist(), cells.tolist(), strict=True))
    )
    return "station,time,t,u,ff\n" + "".join(lines)


def wide_table(rows: int, sensors: int) -> str:
    cells = np.random.default_rng(0).normal(20, 3, (rows, sensors)).round(2).astype(str)
    return "\n".join(map(",".join, [[f"s{n}" for n in range(sensors)], *cells.tolist()])) + "\n"


def write_cases(folder: Path, rows: int) -> None:
    plain = long_table(rows, 1000)
    (folder / "plain.csv").write_text(plain)
    (folder / "packed.csv.gz").write_bytes(gzip.compress(plain.encode(), 1))
    (folder / "comma.csv").write_text(plain.replace(",", ";").replace(".", ","), newline="\r\n")
    (folder / "gaps.csv").write_text(long_table(rows, 1000, gaps=0.05))
    pd.read_csv(folder / "plain.csv", nrows=rows // 5).to_json(
        folder / "lines.jsonl", orient="records", lines=True
    )
    (folder / "wide.csv").write_text(wide_table(rows // 50, 100))
    (folder / "very_wide.csv").write_text(wide_table(max(rows // 2500, 2), 5000))
    for station in range(55):
        (folder / f"station{station}.csv").write_text(long_table(744, 1, gaps=0.05, first=station))


def timed(job: Callable[[Path, Case], list[np.ndarray]], folder: Path, case: Case) -> tuple[float, float]:
    """The CPU seconds, and the sum of what was read."""
    start = time.process_time()
    arrays = job(folder, case)
    return time.process_time() - start, sum(float(rows.sum()) for rows in arrays)


def peak_mb(job: str, folder: Path, name: str) -> float:
    code = (
        "import pathlib, runpy, sys; names = runpy.run_path(sys.argv[1]);"
        "names[sys.argv[2]](pathlib.Path(sys.argv[3]), names['CASES'][sys.argv[4]]);"
        "print(next(line for line in open('/proc/self/status') if 'VmHWM' in line).split()[1])"
    )
    command = [sys.executable, "-c", code, __file__, job, str(folder), name]
    return int(subprocess.check_output(command, timeout=600)) / 1024


def device_lines_a_second(lines: list[str]) -> float:
    intake, start = Intake(COLUMNS), time.process_time()
    for line in lines:
        intake.line(line)
    return len(intake.take()) / (time.process_time() - start)


def main(rows: int = 1_000_000) -> None:
    print(f"| {rows:,} rows | Seconds | pandas | Speed against pandas | Peak MB | pandas |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        write_cases(folder := Path(scratch), rows)
        for name, case in CASES.items():
            jobs = ours, with_pandas
            seconds, totals = np.min([[timed(job, folder, case) for job in jobs] for _ in range(TURNS)], 0).T
            if not np.allclose(totals, totals[1], rtol=1e-9):
                raise SystemExit(f"{name}: the readers disagree")
            speed = f"{seconds[1] / seconds[0]:.2f}×"
            peaks = [f"{peak_mb(job.__name__, folder, name):.0f}" for job in jobs]
            print("|", " | ".join([name, f"{seconds[0]:.3f}", f"{seconds[1]:.3f}", speed, *peaks]), "|")
    delimited = long_table(20_000, 1).splitlines()
    as_json = [
        json.dumps(dict(zip(COLUMNS, map(float, line.split(",")[2:]), strict=True))) for line in delimited[1:]
    ]
    speeds = [device_lines_a_second(lines) for lines in (delimited, as_json)]
    print("\nA device reads {:,.0f} timestamped lines a second, or {:,.0f} of JSON.".format(*speeds))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
