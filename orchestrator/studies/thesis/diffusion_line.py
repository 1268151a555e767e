"""Section 4.6.1: diffusion on one-dimensional data, in a small network and a large one."""

from functools import partial

import numpy as np

from node_agent.arrays import Floats, Plain
from orchestrator.figures.charts import Axis, Chart
from orchestrator.studies.thesis import drawing
from orchestrator.studies.thesis.claims import Claim, Findings, always, below, claim, lead, mean, means
from orchestrator.studies.thesis.mixtures import EXACT, LINE, asynchronous, field
from orchestrator.studies.thesis.trial_results import Case, CaseResults, Scale, Trials

MSD = "msd_db"
CHANCES = (0.8, 0.5, 0.3)
CONSENSUS, METROPOLIS = "consensus-em", "consensus-em, Metropolis"
TREE = {"name": "tree-em", "rounds": 20_000}


def cases(scale: Scale) -> dict[str, Case]:
    def scenario(nodes: int, more: Plain, seed: int) -> Plain:
        return {"rounds": scale.rounds, "network": field(nodes), "problem": LINE.problem(seed), **more}

    found = {}
    for size, nodes, trials in (("small", scale.nodes, 30), ("large", scale.many_nodes, 6)):
        plain = [{"name": name} for name in ("diffusion-em", "ddem", "central-em", "local-em")]
        consensus = [{"name": CONSENSUS, "gain": 1 / nodes}, {"name": CONSENSUS, "label": METROPOLIS}]
        variants: dict[str, Plain] = {
            "synchronous": {"algorithms": [*plain, TREE]},
            "consensus": {"algorithms": consensus, "rounds": 5 * scale.rounds, "record_every": 100},
        }
        for chance in CHANCES:
            variants[f"p = q = {chance}"] = {
                "algorithms": [plain[0], TREE] if size == "small" or chance == CHANCES[0] else plain[:1],
                "faults": asynchronous(chance),
                "rounds": 2 * scale.rounds,
                "record_every": 20,
            }
        for name, more in variants.items():
            found[f"1-D, {size}, {name}"] = Case(trials, partial(scenario, nodes, more), detailed="first")
    return found


class _NetworkRuns:
    """The runs on one size of network."""

    def __init__(self, results: CaseResults, size: str) -> None:
        self.runs = results[f"1-D, {size}, synchronous"] | results[f"1-D, {size}, consensus"]
        self.faulty = {chance: results[f"1-D, {size}, p = q = {chance}"] for chance in CHANCES}
        self.nodes = self.runs["ddem"].scenario["network"]["nodes"]

    def msd(self, *labels: str) -> dict[str, Floats]:
        return {label: self.runs[label].final(MSD) for label in labels}

    def diffusion(self) -> dict[float, Trials]:
        return {1: self.runs["diffusion-em"]} | {at: runs["diffusion-em"] for at, runs in self.faulty.items()}


def conclude(results: CaseResults) -> Findings:
    small, large = _NetworkRuns(results, "small"), _NetworkRuns(results, "large")
    rounds = small.runs["ddem"].scenario["rounds"]
    return Findings(
        title="Diffusion in one dimension",
        setting=f"{small.nodes} and {large.nodes} nodes with 100 readings each, a range of 1.5 m and a step "
        f"of 0.05. Diffusion and DDEM get {rounds:,} rounds, or {2 * rounds:,} under faults; consensus EM "
        f"gets {rounds // 20} iterations of 100 rounds. The MSD covers weights, means and variances.",
        claims=[
            _smoother("Fig. 4.3", small),
            *_against_others("Fig. 4.4a", small),
            _same_rate(small),
            _slight_loss(small),
            _smoother("Fig. 4.5", large),
            _larger_is_better(small, large),
            *_against_others("Fig. 4.6", large),
            _tree_is_exact(small, large),
        ],
        figures=[*_figures(3, small), *_figures(5, large)],
    )


def _smoother(where: str, network: _NetworkRuns) -> Claim:
    msd = {label: trials.final(MSD) for label, trials in network.faulty[0.8].items()}
    msd |= network.msd("local-em")
    return claim(
        where,
        f"Diffusion at p = q = 0.8 is far less noisy than each of {network.nodes} nodes alone",
        source="much smoother",
        test="MSD at least 6 dB lower",
        ours=means(msd, MSD),
        checks=[below(msd["diffusion-em"] + 6, msd["local-em"], MSD)],
        why="Diffusion had not finished converging within its rounds, or keeps too large a bias.",
    )


def _against_others(where: str, network: _NetworkRuns) -> list[Claim]:
    msd = network.msd("diffusion-em", CONSENSUS, METROPOLIS, "ddem", "tree-em")
    own = msd["diffusion-em"]
    return [
        claim(
            where,
            f"Diffusion beats consensus EM on {network.nodes} nodes",
            source="lower MSD, with a consensus gain of 1/M",
            test="lower MSD, at the gain of 1/M",
            ours=f"diffusion less consensus: {lead(own, msd[CONSENSUS])}; and {lead(own, msd[METROPOLIS])} "
            "if consensus has Metropolis weights too",
            checks=[below(own, msd[CONSENSUS], MSD)],
            why="A hundred exchanges average well enough, even at that gain, while diffusion keeps the bias "
            "of its constant step.",
        ),
        claim(
            where,
            f"Diffusion beats DDEM on {network.nodes} nodes",
            source="lower MSD",
            test="lower MSD",
            ours=means(network.msd("diffusion-em", "ddem", "tree-em"), MSD),
            checks=[below(own, msd["ddem"], MSD)],
            why="DDEM takes whole steps, and converges long before diffusion's small ones do.",
        ),
    ]


def _same_rate(network: _NetworkRuns) -> Claim:
    runs = network.diffusion()
    level = runs[1].final(MSD) + 3
    rounds = {chance: trials.until(MSD, level, "round") for chance, trials in runs.items()}
    return claim(
        "Fig. 4.4b",
        "Asynchronous diffusion converges almost as fast as synchronous",
        source="almost the same rate",
        test="at each p = q, at most 1.5 times the rounds to come within 3 dB of the synchronous result",
        ours="rounds at " + means({f"p = q = {chance}:": own for chance, own in rounds.items()}),
        checks=[below(rounds[chance], 1.5 * rounds[1]) for chance in CHANCES],
        why="A node adapts in a share q of the rounds, so its mean step is q times as long and the time "
        "grows about as 1/q.",
    )


def _slight_loss(network: _NetworkRuns) -> Claim:
    msd = {chance: trials.final(MSD) for chance, trials in network.diffusion().items()}
    return claim(
        "Fig. 4.4b",
        "Asynchrony costs diffusion little accuracy",
        source="a slight degradation",
        test="at each p = q, under 1.5 dB in the end",
        ours="; ".join(f"p = q = {chance}: {lead(msd[chance], msd[1])}" for chance in CHANCES),
        checks=[below(msd[chance] - 1.5, msd[1], MSD) for chance in CHANCES],
        why="With few links and updates in a round, diffusion is still converging when its rounds end.",
    )


def _larger_is_better(small: _NetworkRuns, large: _NetworkRuns) -> Claim:
    labels = ("diffusion-em", CONSENSUS, "ddem")
    before, after = small.msd(*labels, "tree-em"), large.msd(*labels, "tree-em")
    return claim(
        "Fig. 4.6",
        f"Every method improves from {small.nodes} to {large.nodes} nodes",
        source="all improve",
        test="lower MSD for each",
        ours="; ".join(f"{label} {lead(after[label], before[label])}" for label in before),
        checks=[below(after[label], before[label], MSD) for label in labels],
        why="Each node's own weights rest on its own 100 readings, however many nodes there are.",
    )


def _tree_is_exact(small: _NetworkRuns, large: _NetworkRuns) -> Claim:
    cases = [runs for one in (small, large) for runs in (one.runs, *one.faulty.values()) if "tree-em" in runs]
    gaps = np.concatenate([runs["tree-em"].final("reference_gap") for runs in cases])
    diffusion = small.faulty[0.8]["diffusion-em"].final("reference_gap")
    return claim(
        "ours",
        "tree-em gives every node the centralised answer, down to p = q = 0.3",
        source="–",
        test=f"gap under {EXACT:g} in every run",
        ours=f"worst gap of {len(gaps)} runs {gaps.max():.1e}; diffusion's at 0.8 is {mean(diffusion)}",
        checks=[always(gaps < EXACT)],
        why=f"{(gaps >= EXACT).sum()} runs ended at another optimum, or at their budget.",
    )


def _figures(number: int, network: _NetworkRuns) -> list[Chart]:
    runs, nodes = network.runs, f"{network.nodes} nodes"
    fits = {"local-em": runs["local-em"]} | network.faulty[0.8]
    means, variances = zip(*(LINE.by_node(trials.first) for trials in fits.values()), strict=True)
    figures = [
        drawing.by_node(
            f"Figure 4.{number}: each node's {name}, {nodes}",
            {label: one.reshape(-1, 2) for label, one in zip(fits, own, strict=True)},
            np.ravel(true),
            name,
            "The first trial, at p = q = 0.8.",
        )
        for name, own, true in (("means", means, LINE.means), ("variances", variances, LINE.variances))
    ]
    talkers = {label: runs[label] for label in ("diffusion-em", "ddem", CONSENSUS, METROPOLIS, "tree-em")}
    compared = talkers | {"central-em": runs["central-em"]}
    faulty = {f"diffusion-em at {chance}": trials for chance, trials in network.diffusion().items()}
    faulty |= {"tree-em": runs["tree-em"], "tree-em at 0.8": network.faulty[0.8]["tree-em"]}
    panels = [
        (
            "a: synchronous",
            compared,
            "iterations",
            "An iteration of consensus EM is 100 rounds, and one of tree-em a wave.",
        ),
        ("b: asynchronous", faulty, "round", "The figure after each name is p = q."),
        ("a by bytes sent", talkers, "bytes", "The synchronous runs again; the thesis has no such panel."),
    ]
    for panel, shown, against, caption in panels:
        named = {label: trials.curve(MSD, against) for label, trials in shown.items()}
        x = Axis(against, log=against != "round", unit="B" if against == "bytes" else None)
        title = f"Figure 4.{number + 1}{panel}, {nodes}"
        figures.append(drawing.curves(title, named, x, Axis("MSD (dB)"), caption))
    return figures
