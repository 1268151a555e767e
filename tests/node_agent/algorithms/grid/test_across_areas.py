"""Faults, runtimes, the division into areas, and the sources' algorithms."""

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from node_agent.errors import InputError
from orchestrator.conformance import check_conformance
from orchestrator.core.experiment import Experiment
from orchestrator.problems.grid.areas import partition
from orchestrator.problems.grid.formats.ieee import ieee_case
from orchestrator.problems.grid.loading import read_case
from orchestrator.scenario import loading
from tests.node_agent.algorithms.grid.oracle import Oracle, pypower_case

HARSH = {"faults": {"link_loss": 0.2, "sleep": 0.2}}
ALL = ["central-wls", "central-bfgs", "tree-wls", "dqn", "diffusion-dqn", "ggn", "admm", "mcse"]


def test_conformance():
    problem = {"kind": "grid", "sensors": "hybrid", "gross_errors": 1}
    check_conformance(
        {"problem": problem, **HARSH, "algorithms": [{"name": name} for name in ALL]}, on=(), rounds=70
    )


def test_conformance_of_a_series_through_a_crash():
    faults = {"link_loss": 0.1, "events": [{"round": 30, "crash": ["4"]}, {"round": 120, "restart": ["4"]}]}
    check_conformance(
        {"problem": {"kind": "grid", "snapshots": 2, "gross_errors": 1}, "faults": faults}, on=()
    )


def test_over_mqtt_under_loss_and_sleep(estimate):
    live, simulated = (estimate(scenario=HARSH, on=on, gross_errors=1) for on in ("mqtt", "sim"))
    assert live.status == "converged"
    assert live.metrics["reference_gap"] < 1e-6
    assert (live.estimate["rejected"], live.bytes) == (live.estimate["gross_errors"], simulated.bytes)


@pytest.mark.parametrize(
    ("case", "areas"),
    [("ieee14", "case"), pytest.param("ieee14", 14, marks=pytest.mark.slow), ("ieee118", 8)],
)
def test_exact_under_loss_and_sleep(estimate, case, areas):
    result = estimate(scenario={**HARSH, "trials": 3}, case=case, areas=areas)
    assert (result.status, result.metrics["reference_gap"] < 1e-9) == ("converged", True)


@settings(max_examples=2, deadline=None, derandomize=True, phases=[Phase.explicit, Phase.generate])
@example(begin=1, length=89, area="4", parted=True)
@given(
    begin=st.integers(1, 200), length=st.integers(1, 150), area=st.sampled_from("01234"), parted=st.booleans()
)
def test_a_series_is_exact_once_an_area_returns(estimate, begin, length, area, parted):
    away, back = (
        ({"partition": [[area]]}, {"heal": True}) if parted else ({"crash": [area]}, {"restart": [area]})
    )
    faults = {"link_loss": 0.1, "events": [{"round": begin, **away}, {"round": begin + length, **back}]}
    result = estimate(scenario={"faults": faults}, case="ieee30", areas=5, snapshots=3, gross_errors=1)
    assert result.estimate["unobservable"] == []
    assert result.metrics["reference_gap"] < 1e-6
    assert set(result.tables["buses"]["snapshot"]) == {"1", "2", "3"}


def test_any_connected_network_will_do_even_through_a_relay(estimate, tmp_path):
    (tmp_path / "links.csv").write_text("from,to\n1,mast\nmast,4\n4,2\n4,3\n")
    network = {"network": {"kind": "edges", "file": str(tmp_path / "links.csv")}}
    assert estimate(scenario=network).metrics["reference_gap"] < 1e-9
    with pytest.raises(InputError, match="needs a link wherever there is a tie"):
        estimate("admm", scenario=network)


def test_an_area_is_given_only_its_own_part():
    experiment = Experiment(loading.load({"problem": {"kind": "grid"}}))
    data = experiment.first.instance.node_data(3)
    assert data["assets"]["number"].tolist() == [9, 10, 14, 4, 7, 11, 13]
    assert (data["owned"], len(data["assets"]["ends"])) == (3, 6)
    assert (data["at"] < 3).all()


@pytest.mark.parametrize("count", [2, 3, 8, 30, 300])
def test_partitions_are_balanced_with_few_ties(count):
    case = ieee_case("ieee300")
    parts = partition(case.graph, count)
    sizes = np.bincount(parts, minlength=count)
    assert sizes.min() >= 1 and sizes.max() <= 1.4 * 300 / count
    if count <= 8:
        assert (parts[case.ends[:, 0]] != parts[case.ends[:, 1]]).sum() <= 6 * count
        assert connected_components(case.graph[parts == 0][:, parts == 0])[0] <= 2


@pytest.mark.parametrize(
    ("algorithm", "gap"),
    [
        ("central-bfgs", 1e-8),
        ({"name": "central-bfgs", "memory": 20}, 1e-7),
        ("dqn", 1e-8),
        ("ggn", 1e-5),
        ("admm", 1e-7),
        ("diffusion-dqn", 1e-3),
    ],
)
def test_the_sources_algorithms_reach_the_oracle(estimate, scan, voltages, algorithm, gap):
    result = estimate(algorithm)
    assert result.status == "converged"
    assert voltages(result) == pytest.approx(
        Oracle(pypower_case("ieee14"), scan()).solve(voltages(result)), abs=gap
    )


@pytest.mark.parametrize("algorithm", ["dqn", "ggn", "admm", "mcse", "diffusion-dqn"])
def test_an_idle_area_makes_no_update(estimate, algorithm):
    result = estimate(algorithm, scenario={"faults": {"idle": 1}, "rounds": 100})
    assert result.status != "converged"
    assert (result.estimate["vm"], result.estimate["va_deg"]) == ([1] * 14, [0] * 14)


def test_ggn_catches_up_with_the_steps_that_it_was_idle_for(estimate):
    assert estimate("ggn", scenario={"faults": {"idle": 0.2}}).metrics["reference_gap"] < 1e-5


def test_admm_is_not_biased_by_loss(estimate):
    assert estimate("admm", scenario=HARSH).metrics["reference_gap"] < 1e-7


def test_mcse_makes_slow_but_steady_progress(estimate):
    costs = estimate("mcse", scenario={"rounds": 1500, "record_every": 300}).history["cost"]
    assert len(costs) > 4 and (np.diff(costs) < 0).all()


def test_mcse_spreads_measured_voltages_to_every_area(estimate, scan, save):
    rows = [row for row in scan(sensors="pmu") if row["kind"] in ("vm", "va")]
    result = estimate("mcse", measurements=save(rows))
    assert result.estimate["vm"] + result.estimate["va_deg"] == pytest.approx(
        [row["value"] for row in rows], abs=1e-6
    )
    assert result.metrics["disagreement"] < 1e-6


def test_an_algorithm_that_keeps_bad_data_says_so(estimate):
    assert "tree-wls would reject it" in " ".join(estimate("central-bfgs", gross_errors=1).notes)


def test_what_cannot_fit_is_refused_before_it_starts(estimate):
    with pytest.raises(InputError, match=r"ggn: it would need about \d+ GB"):
        estimate("ggn", case="ieee4200")
    with pytest.raises(InputError, match="one snapshot"):
        estimate("dqn", snapshots=2)


def test_areas_that_are_all_border_are_refused(estimate, matpower_cases):
    path = matpower_cases / "case1354pegase.m"
    numbers = read_case(path).numbers.tolist()
    with pytest.raises(InputError, match="the ties of area 0 end at"):
        estimate(case=path, areas=[numbers[::2], numbers[1::2]])


@pytest.mark.slow
def test_4200_buses_are_exact_under_loss_and_sleep(estimate):
    result = estimate(scenario=HARSH, case="ieee4200")
    assert (result.status, result.metrics["reference_gap"] < 1e-6) == ("converged", True)


@pytest.mark.slow
def test_4200_buses_take_a_tenth_of_what_admm_has_not_finished_in(estimate):
    tree = estimate(case="ieee4200")
    assert tree.rounds <= 300 and tree.metrics["reference_gap"] < 1e-6
    admm = estimate(
        {"name": "admm", "penalty": 4, "step_size": 0.98},
        scenario={"rounds": 10 * tree.rounds},
        case="ieee4200",
    )
    assert admm.bytes > 10 * tree.bytes and min(admm.history["reference_gap"]) > 1e-6
