"""Rounds and bytes on the thesis's 4200 buses in 300 areas: `tree-wls` beside `admm` at several penalties.

Each row is the first recorded round with a `reference_gap` under 1e-6, or the budget; `tree-wls` is also
shown when it has finished. It takes about ten minutes.
"""

import orchestrator

GAP, ROUNDS = 1e-6, 2400
#: Pairs of `penalty` and `step_size`.
TUNINGS = ((1, 0.9), (2, 0.98), (3, 0.9), (3, 0.98), (4, 0.98), (5, 0.98), (10, 0.9))


def main() -> None:
    rivals = [
        {
            "name": "admm",
            "label": f"admm, penalty {penalty}, step {step}",
            "penalty": penalty,
            "step_size": step,
        }
        for penalty, step in TUNINGS
    ]
    print("| Algorithm | Rounds | Megabytes | `reference_gap` |\n|---|--:|--:|--:|")
    for algorithm in [{"name": "tree-wls"}, *rivals]:
        scenario = {
            "rounds": ROUNDS,
            "problem": {"kind": "grid", "case": "ieee4200"},
            "algorithms": [algorithm],
        }
        result = orchestrator.run(scenario).results[0]
        gaps = result.history["reference_gap"]
        reached = next((at for at, gap in enumerate(gaps) if gap <= GAP), -1)
        for at in [reached, -1] if result.algorithm == "tree-wls" else [reached]:
            spent = f"{result.history['round'][at]} | {result.history['bytes'][at] / 1e6:.1f}"
            print(f"| {result.label} | {spent} | {gaps[at]:.1e} |", flush=True)


if __name__ == "__main__":
    main()
