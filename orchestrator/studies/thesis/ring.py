"""Chapter 3: component-wise EM round a ring."""

from functools import partial

import numpy as np

from node_agent.arrays import Plain
from orchestrator.figures.charts import Axis, Chart
from orchestrator.studies.thesis import drawing
from orchestrator.studies.thesis.claims import Claim, Findings, always, below, claim, mean, means
from orchestrator.studies.thesis.mixtures import CLOSE, OVERLAPPING, SEPARATED, TrueMixture
from orchestrator.studies.thesis.trial_results import Case, CaseResults, Scale, Trials

RING = ("dem", "demm", "dcem")
MOST_CYCLES = 500
TOLERANCE = 1e-5


def cases(scale: Scale) -> dict[str, Case]:
    def scenario(truth: TrueMixture, seed: int) -> Plain:
        return {
            "rounds": MOST_CYCLES * scale.ring_nodes,
            "record_every": scale.ring_nodes,
            "network": {"kind": "ring", "nodes": scale.ring_nodes},
            "problem": truth.problem(seed, scale.ring_rows),
            "algorithms": [{"name": name, "tolerance": TOLERANCE} for name in (*RING, "tree-em")],
        }

    return {
        "separated": Case(20, partial(scenario, SEPARATED), detailed="all"),
        "overlapping": Case(20, partial(scenario, OVERLAPPING), detailed="all"),
    }


def conclude(results: CaseResults) -> Findings:
    separated, overlapping = results["separated"], results["overlapping"]
    scenario = separated["dem"].scenario
    return Findings(
        title="Component-wise EM round a ring",
        setting=f"A ring of {scenario['network']['nodes']} nodes with "
        f"{scenario['problem']['samples_per_node']} readings each. The thesis gives no covariances; the "
        "standard deviation is 0.07 where the components are separated, and 0.075 where they overlap, at "
        f"which DEM takes about the thesis's number of cycles. A run stops at a change under {TOLERANCE:g}. "
        "DEMM takes five steps a visit.",
        claims=[
            _accurate("Fig. 3.3", "separated", SEPARATED, separated),
            _fewer_cycles("Fig. 3.4", "separated", separated, "dcem", 10, 16),
            _fewer_cycles("Fig. 3.4", "separated", separated, "demm", 11, 16),
            _less_work(separated),
            _accurate("Fig. 3.6", "overlapping", OVERLAPPING, overlapping),
            _fewer_cycles("Fig. 3.7", "overlapping", overlapping, "dcem", 16, 33),
            _ahead_of_demm(overlapping),
            _same_answer(overlapping),
        ],
        figures=[
            *_figures(2, "separated", SEPARATED, separated),
            *_figures(5, "overlapping", OVERLAPPING, overlapping),
        ],
    )


def _accurate(where: str, kind: str, truth: TrueMixture, runs: dict[str, Trials]) -> Claim:
    worst = {label: runs[label].each(truth.worst_mean) for label in ("dcem", "tree-em")}
    return claim(
        where,
        f"DCEM finds the means of {kind} components at every node",
        source="close",
        test=f"worst error under {CLOSE}",
        ours=f"worst error: {means(worst)}",
        checks=[below(worst["dcem"], CLOSE)],
        why="The likelihood's optimum from these starts is itself that far from the truth: DCEM's gap to "
        f"centralised EM is {mean(runs['dcem'].final('reference_gap'))}.",
    )


def _fewer_cycles(where: str, kind: str, runs: dict[str, Trials], label: str, own: int, plain: int) -> Claim:
    cycles = {name: runs[name].final("iterations") for name in (label, "dem", "tree-em")}
    saving = 100 * (1 - cycles[label] / cycles["dem"])
    reasons = {
        "dcem": "One visit changes one node's share of the sums, so each component's turn sees almost the "
        "parameters that DEM's single step sees.",
        "demm": "Repeated steps settle a node's own weights, but the shared components still wait for the "
        "other nodes' shares.",
    }
    return claim(
        where,
        f"{label.upper()} needs far fewer cycles than DEM on {kind} components",
        source=f"{own} against {plain}: {1 - own / plain:.0%} fewer",
        test="fewer; and by at least three quarters of that saving",
        ours=f"{mean(saving)}% fewer; {means(cycles)}",
        checks=[below(-saving, 0), below(-saving, -75 * (1 - own / plain))],
        why=reasons[label],
    )


def _less_work(runs: dict[str, Trials]) -> Claim:
    seconds = {label: trials.each(lambda one: one.processor_s[-1]) for label, trials in runs.items()}
    ratios = {label: seconds[label] / seconds["dem"] for label in ("dcem", "demm", "tree-em")}
    return claim(
        "§3.6.1",
        "DCEM takes less computation than DEM",
        source="at least 37% less",
        test="less processor time; and 37% less",
        ours=f"times DEM's: {means(ratios)}",
        checks=[below(ratios["dcem"], 1), below(ratios["dcem"], 0.63)],
        why="The thesis counts a cycle of each as equal work, but DCEM refreshes the responsibilities before "
        "each of the five components.",
    )


def _ahead_of_demm(runs: dict[str, Trials]) -> Claim:
    cycles = {label: runs[label].final("iterations") for label in ("dcem", "demm")}
    return claim(
        "Fig. 3.7",
        "DCEM gains more than DEMM where DEM is slow",
        source="both about 16 cycles, DCEM ahead",
        test="fewer cycles",
        ours=means(cycles),
        checks=[below(cycles["dcem"], cycles["demm"])],
        why="A visit can do most for the node's own weights. DEMM updates them five times, and DCEM once.",
    )


def _same_answer(runs: dict[str, Trials]) -> Claim:
    spread = np.ptp([runs[label].final("log_likelihood") for label in RING], axis=0)
    return claim(
        "Fig. 3.7",
        "DEM, DEMM and DCEM reach the same solution",
        source="the same",
        test="log-likelihoods within 1e-5 a reading, in every trial",
        ours=f"they differ by at most {spread.max():.1e}",
        checks=[always(spread < 1e-5)],
        why=f"In {(spread >= 1e-5).sum()} of {len(spread)} trials they took different paths, to different "
        f"optima or to the budget of {MOST_CYCLES} cycles.",
    )


def _figures(number: int, kind: str, truth: TrueMixture, runs: dict[str, Trials]) -> list[Chart]:
    best = np.max([trials.final("log_likelihood") for trials in runs.values()], axis=0)
    shortfalls = {
        label: trials.curve("log_likelihood", "iterations", lambda at, own: np.maximum(best[at] - own, 1e-10))
        for label, trials in runs.items()
    }
    return [
        drawing.readings(f"Figure 3.{number}: {kind} components", runs["dcem"].first),
        drawing.means_by_node(
            f"Figure 3.{number + 1}: each node's means, {kind}",
            truth,
            {label: runs[label].first for label in ("dcem", "tree-em")},
            "Both coordinates of the five means. The lines lie on top of each other where the methods agree.",
        ),
        drawing.curves(
            f"Figure 3.{number + 2}: log-likelihood by cycle, {kind}",
            shortfalls,
            Axis("cycle, or wave of the tree"),
            Axis("short of the best", log=True),
            "The log-likelihood of a reading, as its distance below the best that any method reached.",
        ),
    ]
