"""The second paper: variational Bayes with a consensus filter, against centralised VB and EM.

These test what the paper's opening says, on the thesis's
two-dimensional mixture.
"""

from functools import partial

import numpy as np

from node_agent.arrays import Floats, Plain
from node_agent.runtime import keyed
from orchestrator.figures.charts import Axis, Bars, Chart, Series
from orchestrator.studies.runs import Outcome
from orchestrator.studies.thesis import drawing
from orchestrator.studies.thesis.claims import Claim, Findings, always, below, claim, lead, means
from orchestrator.studies.thesis.mixtures import PLANE, asynchronous, field
from orchestrator.studies.thesis.trial_results import Case, CaseResults, Scale, Trials

FILTER, MSD, GAP = "consensus-vb", "msd_db", "reference_gap"
PAPER = "VB paper"
TRIALS, TOO_MANY = 10, 6
#: A component with less weight than this has emptied.
EMPTY = 0.01


def cases(scale: Scale) -> dict[str, Case]:
    def scenario(labels: list[str], surplus: bool, faults: Plain, seed: int) -> Plain:
        problem = PLANE.problem(seed)
        if surplus:
            start = keyed.generator(seed, "start").uniform(0.2, 0.8, (TOO_MANY, 2))
            problem |= {"mixing": "shared", "start": {"means": start, "covariances": [0.02] * TOO_MANY}}
        return {
            "rounds": 3 * scale.rounds,
            "record_every": 50,
            "network": field(scale.nodes),
            "problem": problem,
            "faults": faults,
            "algorithms": [
                {"name": name} | ({"rounds": 20_000} if name == "tree-vb" else {}) for name in labels
            ],
        }

    labels = [FILTER, "central-vb", "tree-vb"]
    return {
        "VB": Case(TRIALS, partial(scenario, labels, False, {})),
        "VB, p = q = 0.8": Case(TRIALS, partial(scenario, labels[::2], False, asynchronous(0.8))),
        "VB, too many components": Case(TRIALS, partial(scenario, [*labels, "central-em"], True, {})),
    }


def conclude(results: CaseResults) -> Findings:
    right, faulty, surplus = (results[f"VB{name}"] for name in ("", ", p = q = 0.8", ", too many components"))
    scenario = right[FILTER].scenario
    both = right | {f"{label} at 0.8": trials for label, trials in faulty.items()}
    return Findings(
        title="Variational Bayes",
        setting=f"The two-dimensional mixture on {scenario['network']['nodes']} nodes, for "
        f"{scenario['rounds']:,} rounds: once with its three components, and once with {TOO_MANY} from a "
        "random start and one set of weights. The paper's opening, which is all that we had, ends before its "
        "filter and its experiments, so both are our choice. The claims on surplus components are the reason "
        "that it gives for using VB, put to a test.",
        claims=[_converges(right), _robust(right, faulty), _prunes(surplus), _filter_prunes(surplus)],
        figures=[
            _by_round("Three components: gap to centralised VB", both, GAP, Axis("gap", log=True)),
            _by_round(f"{TOO_MANY} components: error", surplus, MSD, Axis("MSD (dB)")),
            _weights(surplus),
        ],
    )


def _sorted_weights(outcome: Outcome) -> Floats:
    return -np.sort(-np.array(outcome.result.estimate["weights"]))


def _kept(runs: dict[str, Trials]) -> dict[str, Floats]:
    return {
        label: trials.each(lambda one: (_sorted_weights(one) > EMPTY).sum()) for label, trials in runs.items()
    }


def _converges(runs: dict[str, Trials]) -> Claim:
    gaps = {label: runs[label].final(GAP) for label in (FILTER, "tree-vb")}
    msd = {label: trials.final(MSD) for label, trials in runs.items()}
    return claim(
        PAPER,
        "The consensus filter converges to centralised VB",
        source="proved",
        test="MSD within 0.5 dB of centralised VB's; and a gap under 0.05 standard deviations",
        ours=f"MSD less centralised VB's: {lead(msd[FILTER], msd['central-vb'])}; gap: {means(gaps)}",
        checks=[below(msd[FILTER] - 0.5, msd["central-vb"], MSD), below(gaps[FILTER], 0.05)],
        why="The proof is for the limit. The gap falls only as fast as the step does.",
    )


def _robust(right: dict[str, Trials], faulty: dict[str, Trials]) -> Claim:
    msd = {label: (faulty[label].final(MSD), right[label].final(MSD)) for label in faulty}
    return claim(
        PAPER,
        "The consensus filter is robust",
        source="no figure",
        test="p = q = 0.8 costs under 0.5 dB",
        ours="; ".join(f"{label} {lead(*own)}" for label, own in msd.items()),
        checks=[below(msd[FILTER][0] - 0.5, msd[FILTER][1], MSD)],
        why="A message lost in one direction moves the network's average, and only later steps repair that.",
    )


def _prunes(runs: dict[str, Trials]) -> Claim:
    kept = {label: own for label, own in _kept(runs).items() if label != FILTER}
    return claim(
        PAPER,
        "Given too many components, VB empties the surplus and EM does not",
        source="no figure",
        test="centralised VB keeps three in every trial; EM keeps more",
        ours=f"components kept: {means(kept)}",
        checks=[
            always(kept["central-vb"] == len(PLANE.means)),
            below(kept["central-vb"], kept["central-em"]),
        ],
        why="From some starts VB settles at an optimum, or ends its rounds, with one true component split in "
        "two.",
    )


def _filter_prunes(runs: dict[str, Trials]) -> Claim:
    kept = {label: own for label, own in _kept(runs).items() if label in (FILTER, "central-vb")}
    return claim(
        PAPER,
        "The consensus filter empties the surplus too",
        source="no figure",
        test="on average, under half a component more than centralised VB",
        ours=f"components kept: {means(kept)}",
        checks=[below(kept[FILTER] - 0.5, kept["central-vb"])],
        why=f"Centralised VB takes {runs['central-vb'].final('iterations').mean():.0f} whole iterations to "
        "settle. Our filter's steps shrink as 1/t, so their sum grows only as log t, and stays far short of "
        "that.",
    )


def _by_round(title: str, runs: dict[str, Trials], metric: str, axis: Axis) -> Chart:
    named = {label: trials.curve(metric, "round") for label, trials in runs.items()}
    return drawing.curves(title, named, Axis("round"), axis)


def _weights(runs: dict[str, Trials]) -> Chart:
    width = 0.8 / len(runs)
    bars: list[Series] = [
        Bars(
            label,
            np.arange(TOO_MANY) + 0.6 + width * (at + 0.5),
            np.mean([_sorted_weights(one) for one in trials.outcomes], axis=0),
            drawing.colour(label, at),
            width=width,
        )
        for at, (label, trials) in enumerate(runs.items())
    ]
    x, y = Axis("component, heaviest first"), Axis("mean weight")
    return Chart(f"{TOO_MANY} components: final weights", bars, x, y, "The data have three.")
