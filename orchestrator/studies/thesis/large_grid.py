"""Chapter 5, case C: quasi-Newton against ADMM on 4200 buses."""

from functools import partial

from node_agent.arrays import Floats, Plain
from orchestrator.core.experiment import Experiment
from orchestrator.scenario import loading
from orchestrator.studies.thesis.claims import Claim, Findings, always, below, claim, mean, means
from orchestrator.studies.thesis.mixtures import EXACT
from orchestrator.studies.thesis.small_grid import GAP, errors, stalls
from orchestrator.studies.thesis.trial_results import Case, CaseResults, Scale, Trials

BUILDS = ("case C", "case C reversed")
DQN_ROUNDS = 30  # in an iteration: three averages of ten exchanges


def cases(scale: Scale) -> dict[str, Case]:
    def scenario(case: str, more: Plain, seed: int) -> Plain:
        return {"problem": {"kind": "grid", "case": case, "sensors": "hybrid", "bad_data": "keep"}, **more}

    dqn = {"name": "dqn", "rounds": DQN_ROUNDS * (scale.grid_iterations + 1)}
    others = [
        {"name": "admm", "step_size": 0.5, "penalty": 1, "rounds": 3 * scale.grid_iterations},
        {"name": "central-bfgs", "rounds": 10 * scale.grid_iterations},
        {"name": "tree-wls"},
    ]
    variants = {
        "dqn": {"algorithms": [dqn], "record_every": DQN_ROUNDS},
        "others": {"algorithms": others, "record_every": 1},
    }
    return {
        f"{build}, {name}": Case(scale.grid_trials, partial(scenario, case, more))
        for build, case in zip(BUILDS, scale.large_grid, strict=True)
        for name, more in variants.items()
    }


class _Build:
    """The runs on one way of nesting the two grids."""

    def __init__(self, results: CaseResults, name: str) -> None:
        self.runs = results[f"{name}, dqn"] | results[f"{name}, others"]
        self.areas = Experiment(loading.load(self.runs["dqn"].scenario)).first.network.size

    def mse(self, label: str, iteration: int) -> Floats:
        """Of magnitudes and angles together, for the mean area."""
        return 10 ** (self.runs[label].at("msd_db", iteration) / 10) / self.areas

    def left(self, iteration: int) -> Floats:
        """The share of DQN's first error that is left."""
        return self.mse("dqn", iteration) / self.mse("dqn", 0)


def conclude(results: CaseResults) -> Findings:
    usual, reverse = (_Build(results, name) for name in BUILDS)
    caption = "Summed over an area's buses, and averaged over the areas."
    return Findings(
        title="State estimation on a large grid",
        setting=f"{usual.runs['dqn'].scenario['problem']['case']} in {usual.areas} areas, and the reverse "
        f"nesting in {reverse.areas}, with the meters of case A and no bad data. The MSE is that of the mean "
        "area, the reading kindest to the claim. DQN keeps ten pairs of changes in place of its matrix. "
        "ADMM's penalty, which the thesis does not give, is 1.",
        claims=[
            _dqn_accuracy(usual),
            _against_admm(usual),
            _reversed(usual, reverse),
            _tree_is_exact(usual, reverse),
        ],
        figures=[
            errors("Figure 5.4a: case C", usual.runs, "mse_vm", usual.areas, caption),
            errors("Figure 5.4b: case C", usual.runs, "mse_va", usual.areas, caption),
            errors("Figure 5.4c: the reverse nesting", reverse.runs, "mse_va", reverse.areas, caption),
        ],
    )


def _dqn_accuracy(build: _Build) -> Claim:
    mse = {label: build.mse(label, 25) for label in ("dqn", "tree-wls")}
    bfgs = build.runs["central-bfgs"]
    iterations = int(bfgs.final("iterations").max())
    return claim(
        "Fig. 5.4",
        "DQN reaches an MSE of 1e-6 within 25 iterations",
        source="1e-6",
        test="at most 1e-6",
        ours=means(mse),
        checks=[below(mse["dqn"], 1e-6)],
        why="BFGS learns the curvature in one direction an iteration, and this grid has thousands, of very "
        f"different sizes. Even centralised, with exact gradients, it is at "
        f"{build.mse('central-bfgs', iterations).mean():.2g} after {iterations} iterations.",
    )


def _against_admm(build: _Build) -> Claim:
    last = build.runs["dqn"].scenario["algorithms"][0]["rounds"] // DQN_ROUNDS - 1
    mse = {label: build.mse(label, last) for label in ("dqn", "admm")}
    return claim(
        "Fig. 5.4",
        "DQN converges much faster than ADMM",
        source="ADMM is at 1e-3 after 40 iterations",
        test=f"lower MSE after {last} iterations",
        ours=means(mse),
        checks=[below(mse["dqn"], mse["admm"])],
        why="Each ADMM area solves its own equations exactly, and has only its boundary to agree on. DQN "
        "starts knowing no curvature, and ten exchanges do not average a gradient over so many areas.",
    )


def _reversed(usual: _Build, reverse: _Build) -> Claim:
    left = {f"{build.areas} areas": 100 * build.left(25) for build in (usual, reverse)}
    return claim(
        "Fig. 5.4c",
        "DQN converges slightly faster with the nesting reversed",
        source="about 5% faster",
        test="both fall below 1% of their first error in 25 iterations, the reversed one further",
        ours=f"per cent of the first error left: {means(left)}",
        checks=[min(below(reverse.left(25), usual.left(25)), below(usual.left(25), 0.01))],
        why="DQN is far from converging on these grids, so there is no time of convergence to compare."
        + stalls(reverse.runs["dqn"]),
    )


def _tree_is_exact(*builds: _Build) -> Claim:
    trees: list[Trials] = [build.runs["tree-wls"] for build in builds]
    worst = max(tree.final(GAP).max() for tree in trees)
    sent = {label: builds[0].runs[label].final("bytes") for label in ("tree-wls", "dqn")}
    return claim(
        "ours",
        "tree-wls gives the centralised estimate on the large grid",
        source="–",
        test=f"gap under {EXACT:g} in every run",
        ours=f"worst gap {worst:.1e}, in {mean(trees[0].final('iterations'))} iterations; sent: "
        f"{means(sent, 'bytes')}",
        checks=[always(tree.final(GAP) < EXACT) for tree in trees],
        why="A run ended at its budget.",
    )
