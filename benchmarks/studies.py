"""A study on one core and on two, beside the same runs in a plain loop.

Times are on the wall clock, so the machine must be idle. The studies are the whole command: starting the
workers, keeping every run, the tables and the report.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import orchestrator
from orchestrator.studies import definition

STUDY, TRIALS = "average-loss", 4


def command(workers: int, out: Path) -> float:
    began = time.perf_counter()
    options = ["--trials", str(TRIALS), "--workers", str(workers), "--out", str(out)]
    subprocess.run(
        [sys.executable, "-m", "orchestrator", "study", STUDY, *options], check=True, capture_output=True
    )
    return time.perf_counter() - began


def loop() -> float:
    points = definition.load(STUDY, overrides={"trials": TRIALS}).points
    began = time.perf_counter()
    for point in points:
        orchestrator.run(point.scenario)
    return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        one, two = Path(folder, "one"), Path(folder, "two")
        seconds = {
            "`consensor study`, one worker": command(1, one),
            "`consensor study`, two workers": command(2, two),
            "the same again, with every run kept": command(2, two),
            "a loop over `orchestrator.run`, writing nothing": loop(),
        }
        same = (one / "trials.csv").read_bytes() == (two / "trials.csv").read_bytes()
    print(f"| {STUDY}, {TRIALS} trials | seconds | times as fast as one worker |\n|---|---:|---:|")
    for name, own in seconds.items():
        print(f"| {name} | {own:.1f} | {next(iter(seconds.values())) / own:.2f} |")
    print(f"\nOne worker and two give {'the same' if same else 'DIFFERENT'} numbers.")


if __name__ == "__main__":
    main()
