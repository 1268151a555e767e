import numpy as np
import pytest

from tests.node_agent.algorithms.grid.oracle import Oracle, pypower_case


@pytest.mark.parametrize("algorithm", ["central-wls", "tree-wls", "central-bfgs", "admm"])
def test_plenty_of_measurements_can_still_leave_a_bus_unobservable(estimate, scan, save, algorithm):
    rows = [
        row
        for row in scan()
        if 8 not in (row["bus"], row["to_bus"]) and (row["bus"] != 7 or row["kind"] == "vm")
    ]
    result = estimate(algorithm, measurements=save(rows * 2))
    assert (result.status, result.estimate["unobservable"]) == ("unobservable", [8])
    assert [
        bus for bus, vm in zip(result.estimate["bus"], result.estimate["vm"], strict=True) if vm is None
    ] == [8]
    assert "at bus 8" in " ".join(result.notes)


def test_a_current_magnitude_alone_does_not_make_a_bus_observable(estimate, scan, save):
    """It fits a flow in either direction."""
    rows = [row for row in scan() if row["to_bus"] != 8 and (row["bus"] not in (7, 8) or row["kind"] == "vm")]
    rows.append({"kind": "im", "bus": 7, "to_bus": 8, "value": 0.2, "sigma": 0.001})
    assert estimate(measurements=save(rows)).estimate["unobservable"] == [8]


@pytest.mark.parametrize("seed", range(12))
def test_sparse_meters_never_give_a_confident_wrong_answer(estimate, scan, save, voltages, seed):
    random, full = np.random.default_rng(seed), estimate(case="ieee30")
    rows = [row for row in scan(case="ieee30") if random.random() < 0.35 + 0.04 * seed]
    central, tree = (
        estimate(name, case="ieee30", areas=4, measurements=save(rows))
        for name in ("central-wls", "tree-wls")
    )
    truth = np.column_stack(
        [full.tables["buses"]["true_vm"], np.radians(full.tables["buses"]["true_va_deg"])]
    )
    found, errors = (
        voltages(tree),
        np.array([tree.estimate["vm_error"], tree.estimate["va_deg_error"]], float).T,
    )
    assert tree.status == central.status == ("unobservable" if np.isnan(found).any() else "converged")
    assert found == pytest.approx(voltages(central), abs=1e-7, nan_ok=True)
    assert np.isnan(found[Oracle(pypower_case("ieee30"), rows).undetermined(truth)]).all()
    assert not (abs(found - truth) > 5 * errors * (1, np.pi / 180) + 1e-9).any()


def test_a_spanning_tree_of_flows_is_just_enough(estimate, scan, save):
    tree = {
        (1, 2),
        (2, 3),
        (3, 4),
        (4, 5),
        (5, 6),
        (4, 7),
        (7, 8),
        (7, 9),
        (9, 10),
        (10, 11),
        (6, 12),
        (12, 13),
        (13, 14),
    }
    rows = [
        row for row in scan() if (row["bus"], row["to_bus"]) in tree or (row["kind"], row["bus"]) == ("vm", 1)
    ]
    result = estimate(measurements=save(rows))
    assert (result.status, result.estimate["critical"]) == ("converged", list(range(1, 28)))
    cut = estimate(measurements=save([row for row in rows if (row["bus"], row["to_bus"]) != (7, 9)]))
    assert cut.estimate["unobservable"] == [9, 10, 11]


def test_when_an_area_dies_the_others_estimate_from_their_own_measurements(estimate, scan, voltages):
    faults = {"link_loss": 0.2, "events": [{"round": 12, "crash": ["3"]}]}
    result, dead = estimate(scenario={"faults": faults}), [6, 11, 12, 13]
    oracle = Oracle(pypower_case("ieee14"), [row for row in scan() if row["bus"] not in dead])
    alive = ~np.isin(result.estimate["bus"], dead)
    assert result.estimate["unobservable"] == dead
    assert np.isnan(voltages(result)[~alive]).all()
    assert voltages(result)[alive] == pytest.approx(oracle.solve(voltages(estimate()))[alive], abs=1e-7)


@pytest.mark.parametrize("algorithm", ["central-wls", "tree-wls"])
def test_without_the_slacks_meters_angles_are_referred_to_another_bus(estimate, scan, save, algorithm):
    rows = [
        row for row in scan() if row["bus"] != 1 and (row["bus"] not in (2, 5) or row["kind"] not in "pq")
    ]
    result, whole = estimate(algorithm, measurements=save(rows)), estimate().estimate["va_deg"]
    assert (result.estimate["unobservable"], result.estimate["reference"]) == ([1], [2])
    assert result.estimate["va_deg"][1:] == pytest.approx(np.subtract(whole[1:], whole[1]), abs=0.05)
    assert "angles are referred to bus 2" in " ".join(result.notes)


def test_without_the_slacks_area_angles_are_referred_to_another_bus(estimate):
    result, whole = estimate(scenario={"faults": {"events": [{"round": 12, "crash": ["1"]}]}}), estimate()
    assert (result.status, result.estimate["reference"]) == ("converged", [3])
    assert result.estimate["vm"][5:] == pytest.approx(whole.estimate["vm"][5:], abs=0.002)
    angles = np.subtract(whole.estimate["va_deg"], whole.estimate["va_deg"][2])
    assert result.estimate["va_deg"][5:] == pytest.approx(angles[5:], abs=0.05)
    assert result.metrics["mse_va"] < 1e-4


def test_phasor_units_keep_the_angles_when_the_slack_dies(estimate):
    result = estimate(scenario={"faults": {"events": [{"round": 12, "crash": ["1"]}]}}, sensors="hybrid")
    assert (result.status, result.estimate["unobservable"]) == ("converged", [1, 2, 5])
    assert result.metrics["mse_va"] < 1e-4


def test_a_series_names_the_snapshot_that_is_unobservable(estimate, scan, save):
    rows = [{**row, "snapshot": hour} for hour in ("9h", "10h", "11h") for row in scan()]
    result = estimate(measurements=save([row for row in rows if row["snapshot"] != "10h" or row["bus"] < 3]))
    assert (result.status, result.estimate["unobservable"]) == ("unobservable", [])
    assert "The unobservable buses are in snapshot 10h." in result.notes
