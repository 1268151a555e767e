"""Runs the named benchmarks, or all, each in its own process on one thread."""

import os
import subprocess
import sys

NAMES = ("mixture", "grid", "linear", "mqtt", "tables", "report", "studies", "wide")

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"unknown benchmark {unknown.pop()!r}; choose from {', '.join(NAMES)}")
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    for name in sys.argv[1:] or NAMES:
        print(f"\n## {name}\n", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], env=environment, check=True)
