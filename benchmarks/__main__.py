"""Runs the named benchmarks, or all, each in its own process on one thread."""

import os
import subprocess
import sys
from pathlib import Path

NAMES = [
    file.stem
    for file in sorted(Path(__file__).parent.glob("[!_]*.py"))
    if '__name__ == "__main__"' in file.read_text("utf-8")
]

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"unknown benchmark {unknown.pop()!r}; choose from {', '.join(NAMES)}")
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    for name in sys.argv[1:] or NAMES:
        print(f"\n## {name}\n", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], env=environment, check=True)
