"""Chapter 5, cases A and B: quasi-Newton against Gauss–Newton on IEEE 14."""

from functools import partial

import numpy as np

from node_agent.arrays import Floats, Plain
from orchestrator.figures import names
from orchestrator.figures.charts import Axis, Chart
from orchestrator.figures.tables import TextTable
from orchestrator.studies.thesis import drawing
from orchestrator.studies.thesis.claims import Claim, Findings, always, below, claim, lead, mean, means
from orchestrator.studies.thesis.trial_results import Case, CaseResults, Scale, Trials

AREAS = [[1, 2, 5], [3, 4, 7, 8], [6, 11, 12, 13], [9, 10, 14]]
GAIN = 0.5 / 3  # the thesis's β over the largest degree
MSD, GAP = "msd_db", "reference_gap"
#: A method has converged once it stays this near the centralised estimate: a tenth of a meter's error.
CONVERGED = 1e-4
GROSS = {"gross_errors": 10, "gross_error_size": 10, "gross_error_shape": "normal"}
REJECTING = "tree-wls, rejecting"


def cases(scale: Scale) -> dict[str, Case]:
    def scenario(problem: Plain, more: Plain, seed: int) -> Plain:
        grid = {"kind": "grid", "case": "ieee14", "dispatch": "optimal", "areas": AREAS, "sensors": "hybrid"}
        return {"network": {"kind": "complete"}, "problem": grid | {"bad_data": "keep"} | problem, **more}

    gossip = {
        "algorithms": [
            {"name": "ggn", "gain": GAIN, "rounds": 500},
            {"name": "dqn", "gain": GAIN, "rounds": 4500},
        ],
        "record_every": 10,
    }
    exact = {"algorithms": [{"name": name} for name in ("tree-wls", "central-wls", "central-bfgs")]}
    rejecting = {"algorithms": [{"name": "tree-wls", "label": REJECTING}]}
    variants: dict[str, tuple[Plain, Plain]] = {
        "case A, gossip": ({}, gossip),
        "case A, exact": ({}, exact),
        "case B, gossip": (GROSS, gossip),
        "case B, exact": (GROSS, exact),
        "case B, rejecting": (GROSS | {"bad_data": "reject"}, rejecting),
    }
    return {name: Case(30, partial(scenario, *variant)) for name, variant in variants.items()}


def conclude(results: CaseResults) -> Findings:
    clean = results["case A, gossip"] | results["case A, exact"]
    spoilt = results["case B, gossip"] | results["case B, exact"] | results["case B, rejecting"]
    stalled = stalls(spoilt["dqn"])
    if not (lost := spoilt["dqn"].stalls).all():  # one such trial would swamp the means
        spoilt = {label: trials.only(~lost) for label, trials in spoilt.items()}
        stalled += " The figures leave those out, in its favour." if stalled else ""
    return Findings(
        title="State estimation on IEEE 14",
        setting="Four areas, all linked, at the optimal dispatch, with SCADA and phasor meters of variance "
        "1e-6 and ten exchanges for each average. Case B adds errors of 100 times that variance to ten "
        f"meters. A method has converged once it stays within {CONVERGED:g} of the centralised estimate.",
        claims=[
            _accurate(clean),
            _fewer_iterations(clean),
            _less_time(clean),
            _fewer_bytes(clean),
            _bad_data(spoilt, stalled),
        ],
        figures=[
            *(
                errors(f"Figure 5.2{at}: case A", clean, name)
                for at, name in zip("abc", ("cost", "mse_vm", "mse_va"), strict=True)
            ),
            errors("Figure 5.3a: with bad data", spoilt, "mse_vm"),
            errors("Figure 5.3b: with bad data", spoilt, "mse_va"),
        ],
        tables={"table-5.1": _table(clean)},
    )


def errors(title: str, runs: dict[str, Trials], metric: str, areas: int = 1, caption: str = "") -> Chart:
    """A metric by iteration, divided among so many areas."""
    named = {
        label: trials.curve(metric, "iterations", lambda _, own: own / areas)
        for label, trials in runs.items()
    }
    return drawing.curves(
        title, named, Axis("iteration", log=True), Axis(names.title(metric), log=True), caption
    )


def stalls(dqn: Trials) -> str:
    """A sentence to append, if there is cause."""
    count, trials = int(dqn.stalls.sum()), len(dqn.outcomes)
    return f" In {count} of {trials} trials DQN stalled, as our line search found no step." if count else ""


def _spent(runs: dict[str, Trials], cost: str) -> dict[str, Floats]:
    return {label: runs[label].until(GAP, CONVERGED, cost) for label in ("ggn", "dqn", "tree-wls")}


def _accurate(runs: dict[str, Trials]) -> Claim:
    gaps = {label: runs[label].final(GAP) for label in ("ggn", "dqn", "tree-wls")}
    return claim(
        "Fig. 5.2",
        "GGN and DQN give every area the centralised estimate",
        source="both converge",
        test=f"gap under {CONVERGED:g} in every trial",
        ours="worst gap: " + "; ".join(f"{label} {own.max():.1e}" for label, own in gaps.items()),
        checks=[always(gaps[label] < CONVERGED) for label in ("ggn", "dqn")],
        why="Ten exchanges leave each average inexact, and the error enters every step.",
    )


def _fewer_iterations(runs: dict[str, Trials]) -> Claim:
    iterations = _spent(runs, "iterations")
    return claim(
        "Table 5.1",
        "GGN needs fewer iterations than DQN",
        source="48 against 122",
        test="fewer",
        ours=means(iterations),
        checks=[below(iterations["ggn"], iterations["dqn"])],
        why="GGN's step of 0.5 can only halve the error in an iteration.",
    )


def _less_time(runs: dict[str, Trials]) -> Claim:
    seconds, rounds = _spent(runs, "processor_s"), _spent(runs, "round")
    ratios = {label: seconds[label] / seconds["ggn"] for label in ("dqn", "tree-wls")}
    return claim(
        "Table 5.1",
        "DQN takes less time than GGN",
        source="0.82 times GGN's",
        test="less processor time",
        ours=f"times GGN's: {means(ratios)}",
        checks=[below(ratios["dqn"], 1)],
        why="Solving for 28 states costs almost nothing, so there is little to save. DQN needs a line "
        f"search, which the thesis leaves out, and {np.mean(rounds['dqn'] / rounds['ggn']):.0f} times the "
        "exchanges.",
    )


def _fewer_bytes(runs: dict[str, Trials]) -> Claim:
    sent, rounds = _spent(runs, "bytes"), _spent(runs, "round")
    smaller = np.mean((sent["ggn"] / rounds["ggn"]) / (sent["dqn"] / rounds["dqn"]))
    return claim(
        "§5.7",
        "DQN communicates less than GGN",
        source="significantly less",
        test="fewer bytes until it converges",
        ours=means(sent, "bytes"),
        checks=[below(sent["dqn"], sent["ggn"])],
        why=f"Its messages are {smaller:.0f} times smaller, but it needs too many more of them.",
    )


def _bad_data(runs: dict[str, Trials], stalled: str) -> Claim:
    msd = {label: runs[label].final(MSD) for label in ("ggn", "dqn", REJECTING)}
    return claim(
        "Fig. 5.3",
        "With bad data GGN stalls, and DQN does better",
        source="GGN stops improving at iteration 11",
        test="DQN's error at least 0.5 dB lower",
        ours=means(msd, MSD),
        checks=[below(msd["dqn"] + 0.5, msd["ggn"], MSD)],
        why="Both minimise the same cost, and GGN stops because it has reached the minimum: its gap to the "
        f"centralised estimate is {runs['ggn'].final(GAP).max():.0e} at worst. Rejecting bad data changes "
        f"the error by {lead(msd[REJECTING], msd['dqn'])}.{stalled}",
    )


def _table(runs: dict[str, Trials]) -> TextTable:
    def row(title: str, cost: str, scale: float = 1) -> list[str]:
        spent = (trials.until(GAP, CONVERGED, cost) * scale for trials in runs.values())
        return [title, *(mean(own) if own.any() else "–" for own in spent)]

    rows = [
        row("iterations", "iterations"),
        row("rounds", "round"),
        row("kilobytes", "bytes", 1e-3),
        row("processor time (ms)", "processor_s", 1e3),
    ]
    caption = (
        "Table 5.1: the cost of converging in case A. The thesis gives 48 iterations and 28.7 ms for GGN, "
        "122 and 23.6 ms for DQN, and 22.8 ms for the centralised estimate."
    )
    return TextTable(["", *runs], rows, 1, caption)
