"""Section 4.6.2: diffusion on two-dimensional data, and the radio range."""

from functools import partial
from itertools import pairwise

import numpy as np

from node_agent.arrays import Floats, Plain
from orchestrator.core.experiment import Experiment
from orchestrator.figures import charts, maps
from orchestrator.figures.charts import Axis, Chart, Line, Points, Series
from orchestrator.problem import decibels
from orchestrator.scenario import loading
from orchestrator.studies.intervals import interval
from orchestrator.studies.runs import Outcome
from orchestrator.studies.thesis import drawing
from orchestrator.studies.thesis.claims import Claim, Findings, below, claim, mean, means
from orchestrator.studies.thesis.mixtures import CLOSE, PLANE, RADIO_RANGE, asynchronous, field
from orchestrator.studies.thesis.trial_results import Case, CaseResults, Scale, Trials, column

RANGES = (0, RADIO_RANGE, 2.5)
TRIALS = 10
DIFFUSION, MSD = "diffusion-em", "msd_db"
PARTS = ("means", "covariances")

ByRange = dict[float, dict[str, Trials]]


def cases(scale: Scale) -> dict[str, Case]:
    def scenario(reach: float, seed: int) -> Plain:
        algorithms: list[Plain] = [{"name": DIFFUSION}]
        if reach:
            algorithms.append({"name": "tree-em", "rounds": 20_000})
        if reach == RADIO_RANGE:
            algorithms.append({"name": "local-em"})
        return {
            "rounds": scale.rounds,
            "record_every": 10 if reach else scale.rounds,
            "network": field(scale.nodes, reach),
            "problem": PLANE.problem(seed),
            "faults": asynchronous(0.8),
            "algorithms": algorithms,
        }

    return {
        f"2-D, range {reach} m": Case(
            TRIALS, partial(scenario, reach), "all", 10 if reach == RADIO_RANGE else 0
        )
        for reach in RANGES
    }


def conclude(results: CaseResults) -> Findings:
    by_range = {reach: results[f"2-D, range {reach} m"] for reach in RANGES}
    usual = by_range[RADIO_RANGE]
    scenario = usual[DIFFUSION].scenario
    return Findings(
        title="Diffusion in two dimensions",
        setting=f"{scenario['network']['nodes']} nodes with 100 readings each, from three components with a "
        f"standard deviation of 0.06, at p = q = 0.8 for {scenario['rounds']:,} rounds.",
        claims=[_agreement(usual), _range_helps(by_range), _close(by_range)],
        figures=[
            *_networks(scenario),
            drawing.readings("Figure 4.7: three components", usual[DIFFUSION].first),
            *(_evolution(label, usual[label].first) for label in ("local-em", DIFFUSION, "tree-em")),
            *(_against_range(by_range, part) for part in range(len(PARTS))),
            *(
                drawing.means_by_node(
                    f"Figure 4.10: each node's means, range {reach} m",
                    PLANE,
                    {name: runs[name].first for name in runs if name != "local-em"},
                )
                for reach, runs in by_range.items()
            ),
        ],
    )


def _msd(trials: Trials, part: int) -> Floats:
    """Of the means, or of the covariances."""
    true = (np.array(PLANE.means), np.multiply.outer(PLANE.variances, np.eye(2)))[part]
    return trials.each(lambda one: decibels(((PLANE.by_node(one)[part] - true) ** 2).mean(axis=0).sum()))


def _agreement(runs: dict[str, Trials]) -> Claim:
    spread = {
        label: trials.each(lambda one: PLANE.by_node(one)[0][:, 0].std(axis=0).max().round(12))
        for label, trials in runs.items()
    }
    return claim(
        "Fig. 4.8",
        "With diffusion the nodes reach almost the same mean; alone they do not",
        source="almost the same",
        test="under a third of the spread without cooperation",
        ours=f"standard deviation over nodes: {means(spread)}",
        checks=[below(spread[DIFFUSION], spread["local-em"] / 3)],
        why="A constant step keeps pulling each node towards its own readings.",
    )


def _range_helps(by_range: ByRange) -> Claim:
    msd = [[_msd(runs[DIFFUSION], part) for runs in by_range.values()] for part in range(len(PARTS))]
    return claim(
        "Fig. 4.9",
        "A longer radio range improves the means and the covariances",
        source="significantly improved",
        test="lower MSD of both, from 0 to 1.5 m and from 1.5 to 2.5 m",
        ours="; ".join(
            f"{name} " + ", ".join(mean(one, MSD) for one in own)
            for name, own in zip(PARTS, msd, strict=True)
        ),
        checks=[below(longer, shorter, MSD) for own in msd for shorter, longer in pairwise(own)],
        why="Once the network is connected, most of the error left is that of the pooled readings "
        "themselves.",
    )


def _close(by_range: ByRange) -> Claim:
    worst = {reach: runs[DIFFUSION].each(PLANE.worst_mean) for reach, runs in by_range.items()}
    tree = by_range[RADIO_RANGE]["tree-em"].each(PLANE.worst_mean)
    return claim(
        "Fig. 4.10",
        "In a connected network every node's means are very close to the truth",
        source="very close at 1.5 and 2.5 m, noisy at 0",
        test=f"worst error under {CLOSE} at 1.5 and 2.5 m, and over it at 0",
        ours="worst error at "
        f"{means({f'{reach} m': own for reach, own in worst.items()} | {'tree-em': tree})}",
        checks=[below(own, CLOSE) * (1 if reach else -1) for reach, own in worst.items()],
        why="From some starts diffusion has not converged when its rounds end.",
    )


def _networks(scenario: Plain) -> list[Chart]:
    from scipy.spatial import KDTree

    positions = Experiment(loading.load(scenario)).first.network.positions
    assert positions is not None
    nodes = Points("nodes", positions[:, 0], positions[:, 1], charts.colour(0), legend=False)
    links = {reach: KDTree(positions).query_pairs(reach, output_type="ndarray") for reach in RANGES}
    return [
        Chart(
            f"Figure 4.2: range {reach} m",
            [*maps.wiring(positions, own), nodes],
            caption=f"{len(own)} links.",
        )
        for reach, own in links.items()
    ]


def _evolution(label: str, outcome: Outcome) -> Chart:
    paths = np.array(
        [[PLANE.matched(one)[0][0, 0] if one else np.nan for one in row] for row in outcome.traces]
    )
    rounds = column(outcome, "round")
    lines: list[Series] = [
        Line(f"node {at + 1}", rounds, own, charts.colour(at), False) for at, own in enumerate(paths.T)
    ]
    lines.append(Line("truth", rounds[[0, -1]], [PLANE.means[0][0]] * 2, charts.RED, dash="dot"))
    return Chart(
        f"Figure 4.8: {len(paths.T)} nodes under {label}", lines, Axis("round"), Axis("x of the first mean")
    )


def _against_range(by_range: ByRange, part: int) -> Chart:
    lines: list[Series] = []
    for label in (DIFFUSION, "tree-em"):
        ranges = [reach for reach, runs in by_range.items() if label in runs]
        found = [
            one for reach in ranges if (one := interval(MSD, _msd(by_range[reach][label], part).tolist()))
        ]
        means, bars = [one.mean for one in found], [one.margin or 0 for one in found]
        lines.append(Line(label, ranges, means, drawing.colour(label, 0), y_errors=bars, dots=True))
    x, y = Axis("radio range (m)"), Axis(f"MSD of the {PARTS[part]} (dB)")
    return Chart(
        f"Figure 4.9: the {PARTS[part]} against the range", lines, x, y, "With 95% confidence intervals."
    )
