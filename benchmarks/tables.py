"""Reading users' tables, beside pandas doing the same job: python benchmarks/tables.py [ROWS]

The job is to read the files, drop incomplete rows and give each node its array. Every measurement
is a fresh process: CPU seconds for the job (best of three), for the imports, and peak memory.
"""

import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

COLUMNS = ["t", "u", "ff"]
OURS = """
from orchestrator.data.loader import TableSpec, load_readings
import orchestrator.data.pile, chardet
chardet.detect(b"loads its models")
def job():
    keys = dict(wide=True) if wide else dict(node_column="station", columns=columns)
    return load_readings(TableSpec(data=pattern, missing=("mq",), **keys), folder).rows
"""
PANDAS = """
import pandas as pd
def job():
    keys = options if wide else dict(options, usecols=["station", *columns], dtype={"station": "category"})
    frame = pd.concat(pd.read_csv(path, na_values=["mq"], **keys) for path in sorted(folder.glob(pattern)))
    if wide:
        return [frame[name].dropna().to_numpy() for name in frame]
    return [rows.to_numpy() for _, rows in frame.dropna().groupby("station", observed=True)[columns]]
"""
MEASURE = """
import json, sys, time
from pathlib import Path
folder, (pattern, wide, options, columns) = Path(sys.argv[1]), json.loads(sys.argv[2])
{reader}
imports, times = time.process_time(), []
for _ in range(3):
    start = time.process_time()
    total = sum(float(rows.sum()) for rows in job())
    times.append(time.process_time() - start)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([min(times), imports, int(peak.split()[1]) / 1024, total]))
"""


def long_table(rows: int, stations: int, gaps: float = 0.0, first: int = 0) -> str:
    random = np.random.default_rng(first)
    cells = random.normal([280, 80, 5], 3, (rows, 3)).round(2).astype(str)
    cells[random.random(cells.shape) < gaps] = "mq"
    lines = (
        f"s{first + row % stations},2024-01-02 10:{row % 60:02},{','.join(values)}\n"
        for row, values in enumerate(cells.tolist())
    )
    return "station,time,t,u,ff\n" + "".join(lines)


def wide_table(rows: int, sensors: int) -> str:
    cells = np.random.default_rng(0).normal(20, 3, (rows, sensors)).round(2).astype(str)
    return "\n".join(map(",".join, [[f"s{n}" for n in range(sensors)], *cells.tolist()])) + "\n"


def write_cases(folder: Path, rows: int) -> dict[str, tuple[str, bool, dict[str, str]]]:
    plain = long_table(rows, 1000)
    (folder / "plain.csv").write_text(plain)
    (folder / "packed.csv.gz").write_bytes(gzip.compress(plain.encode(), 1))
    (folder / "comma.csv").write_text(plain.replace(",", ";").replace(".", ","))
    (folder / "gaps.csv").write_text(long_table(rows, 1000, gaps=0.05))
    (folder / "wide.csv").write_text(wide_table(rows // 50, 100))
    (folder / "very_wide.csv").write_text(wide_table(max(rows // 2500, 2), 5000))
    for station in range(55):
        (folder / f"station{station}.csv").write_text(long_table(744, 1, gaps=0.05, first=station))
    return {
        f"{rows:,} rows": ("plain.csv", False, {}),
        "gzipped": ("packed.csv.gz", False, {}),
        "decimal commas": ("comma.csv", False, {"sep": ";", "decimal": ","}),
        "5% missing": ("gaps.csv", False, {}),
        "wide, 100 sensors": ("wide.csv", True, {}),
        "wide, 5,000 sensors": ("very_wide.csv", True, {}),
        "55 files of 744 rows": ("station*.csv", False, {}),
    }


def measure(reader: str, folder: Path, case: tuple[str, bool, dict[str, str]]) -> list[float]:
    command = [sys.executable, "-c", MEASURE.format(reader=reader), str(folder), json.dumps([*case, COLUMNS])]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=600).stdout)


def main(rows: int = 1_000_000) -> None:
    print("| Input | Seconds | pandas | Speed against pandas | With imports | Peak MB | pandas |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in write_cases(Path(scratch), rows).items():
            ours, theirs = (measure(reader, Path(scratch), case) for reader in (OURS, PANDAS))
            if not np.isclose(ours[3], theirs[3], rtol=1e-9):
                raise SystemExit(f"{name}: the two readers disagree")
            times = f"{ours[0]:.3f} | {theirs[0]:.3f}"
            ratios = f"{theirs[0] / ours[0]:.2f}× | {sum(theirs[:2]) / sum(ours[:2]):.2f}×"
            print(f"| {name} | {times} | {ratios} | {ours[2]:.0f} | {theirs[2]:.0f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
