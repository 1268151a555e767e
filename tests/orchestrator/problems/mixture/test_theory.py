import numpy as np
import pytest

import orchestrator
from tests.node_agent.algorithms.mixture import oracle
from tests.node_agent.algorithms.mixture.oracle import FAULTS, ONE_D, parts, scenario, tables_of

START = {"means": [3.0, 12.0], "covariances": [4.0, 4.0]}


@pytest.mark.parametrize("name", ["central-cem", "central-vb", "dem", "demm", "dcem", "diffusion-em"])
def test_the_predicted_rate_is_the_one_observed(name):
    metrics = orchestrator.run(scenario(name, problem=ONE_D, start=START, rates=True))[0].metrics
    assert np.log(metrics["observed_rate"]) == pytest.approx(np.log(metrics["predicted_rate"]), rel=0.1)


def test_the_predicted_rate_is_the_spectral_radius_of_textbook_em():
    source = scenario("central-em", problem=ONE_D, mixing="shared", rates=True)
    result, rows = orchestrator.run(source)[0], np.concatenate(tables_of(source))

    def step(point):
        weights, means, variances = point.reshape(3, 2)
        image = oracle.step([rows], weights[None], means[:, None], variances[:, None, None], False)
        return np.concatenate([part.ravel() for part in image])

    point = np.concatenate([part.ravel() for part in parts(result.estimate)])
    matrix = [(step(point + 1e-6 * unit) - step(point - 1e-6 * unit)) / 2e-6 for unit in np.eye(6)]
    assert result.metrics["predicted_rate"] == pytest.approx(
        np.abs(np.linalg.eigvals(matrix)).max(), abs=1e-4
    )


CONDITIONS = [{}, FAULTS, {"link_loss": 0.5, "idle": 0.5}]
LARGE = [
    pytest.param(100, faults, seed, marks=pytest.mark.slow) for faults in CONDITIONS for seed in range(5)
]


@pytest.mark.parametrize("mixing", ["local", "shared"])
@pytest.mark.parametrize(("nodes", "faults", "seed"), [(20, FAULTS, 1), *LARGE])
def test_diffusion_settles_within_a_decibel_of_its_theory(nodes, faults, seed, mixing):
    source = scenario("diffusion-em", problem=ONE_D, nodes=nodes, faults=faults, seed=seed, mixing=mixing)
    result = orchestrator.run(source | {"rounds": 3000 + 50 * nodes})[0]
    late = np.array(result.history["msd_db"], float)[np.array(result.history["round"]) > result.rounds / 2]
    measured = 10 * np.log10(np.mean(10 ** (late / 10)))
    print(f"theory less measurement: {result.metrics['msd_theory_db'] - measured:.2f}")
    assert result.metrics["msd_theory_db"] == pytest.approx(measured, abs=1.0)
