"""Rounds and bytes on the thesis's 4200 buses in 300 areas: `tree-wls` beside `admm` at several penalties.

`admm` stops at a `reference_gap` of 1e-6 or at its budget, which is the first argument. The default is short;
at 10000 the sweep takes about twenty minutes.
"""

import sys

import orchestrator

GAP = 1e-6
PENALTIES = (0.3, 1, 3, 10, 30)


def main(rounds: int = 400) -> None:
    rivals = [
        {"name": "admm", "label": f"admm, penalty {penalty}", "penalty": penalty} for penalty in PENALTIES
    ]
    print("| Algorithm | Rounds | Megabytes | `reference_gap` |\n|---|--:|--:|--:|")
    for algorithm in [{"name": "tree-wls"}, *rivals]:
        scenario = {
            "rounds": rounds,
            "problem": {"kind": "grid", "case": "ieee4200"},
            "algorithms": [algorithm],
        }
        result = orchestrator.run(scenario).results[0]
        gaps = result.history["reference_gap"]
        at = (
            -1
            if result.algorithm == "tree-wls"
            else next((at for at, gap in enumerate(gaps) if gap <= GAP), -1)
        )
        print(
            f"| {result.label} | {result.history['round'][at]} | {result.history['bytes'][at] / 1e6:.1f} "
            f"| {gaps[at]:.1e} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
