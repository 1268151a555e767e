"""The self-healing tree under `tree-average`: rounds to recover from a crash, and time against size.

Rounds do not depend on the machine. Times are CPU seconds of the whole call, scoring included.
"""

import time
from statistics import median

import orchestrator
from node_agent.arrays import Plain
from orchestrator.core.results import AlgorithmResult

NODES, SEEDS, CRASH_AFTER = 20, 10, 600
SLEEP = {"round": 5, "sleep": ["3"], "rounds": 5000}
FAULTS: dict[str, Plain] = {
    "None": {},
    "30% loss": {"link_loss": 0.3},
    "The same, in bursts of 10": {"link_loss": 0.3, "burst_length": 10},
    "30% loss, 30% sleep, delay 3": {"link_loss": 0.3, "sleep": 0.3, "delay": 3},
    "Movement, radius 1": {"movement": {"radius": 1}},
    "An aligned duty cycle of 1 in 10, 10% loss": {
        "link_loss": 0.1,
        "duty_cycle": {"period": 10, "awake": 1},
    },
    "One node sleeps for 5,000 rounds": {"events": [SLEEP]},
}


def run(nodes: int, faults: Plain, seed: int = 1, kind: str = "geometric") -> AlgorithmResult:
    network = {"nodes": nodes, "kind": kind}
    scenario = {"seed": seed, "network": network, "problem": {"kind": "average"}, "faults": faults}
    result = orchestrator.run(scenario)[0]
    assert result.status == "converged"
    return result


def recovery() -> None:
    print("| Faults | First whole answer | After one crash | The worst crash |\n|---|---|---|---|")
    for name, faults in FAULTS.items():
        firsts, crashes = [], []
        for seed in range(1, SEEDS + 1):
            firsts.append(run(NODES, faults, seed).rounds)
            crash = {"round": firsts[-1] + CRASH_AFTER + seed, "crash": [str(3 * seed % NODES)]}
            events = [*faults.get("events", ()), crash]
            crashes.append(run(NODES, faults | {"events": events}, seed).rounds - crash["round"])
        print(f"| {name} | {median(firsts):,.0f} | {median(crashes):,.0f} | {max(crashes):,} |", flush=True)


def growth() -> None:
    print("\n| Network | 200 nodes, s | 2,000 | 20,000 | Largest growth for ten times the nodes |")
    print("|---|---|---|---|---|")
    for kind in ("ring", "geometric"):
        run(NODES, {}, kind=kind)
        times = []
        for nodes in (200, 2000, 20_000):
            began = time.process_time()
            run(nodes, {}, kind=kind)
            times.append(time.process_time() - began)
        cells = " | ".join(f"{seconds:.2f}" for seconds in times)
        print(f"| {kind} | {cells} | {max(times[1] / times[0], times[2] / times[1]):.1f}× |", flush=True)


if __name__ == "__main__":
    recovery()
    growth()
