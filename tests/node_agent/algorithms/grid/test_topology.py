"""Switchings that are reported and those that are not, taps, switches and blackouts."""

import numpy as np
import pandas as pd
import pytest

from orchestrator.estimators.grid import GridEstimator
from tests.node_agent.algorithms.grid.oracle import Oracle, pypower_case
from tests.node_agent.algorithms.grid.power_flows import scan_of, solved, write_case

pytestmark = pytest.mark.parametrize("algorithm", ["central-wls", "tree-wls"])


def check_state(result, truth, snapshot=None):
    buses = pd.DataFrame(result.tables["buses"])
    buses = buses if snapshot is None else buses[buses.snapshot == snapshot]
    assert buses[["vm", "va_deg"]].to_numpy()[:14] == pytest.approx(truth["bus"][:14, 7:9], abs=1e-5)


def test_a_status_or_a_tap_holds_from_its_snapshot_onwards(estimate, save, algorithm):
    truths = [solved("ieee14"), *[solved("ieee14", [2])] * 2, solved("ieee14", taps={7: 1.01})]
    rows = [row for at, truth in enumerate(truths) for row in scan_of(truth, snapshot=at)]
    tie = {"kind": "status", "bus": 3, "to_bus": 2}
    rows += [tie | {"value": "OPEN", "snapshot": 1}, tie | {"value": 1, "snapshot": 3}]
    rows += [{"kind": "tap", "bus": 4, "to_bus": 7, "value": 1.01, "snapshot": 3}]
    result = estimate(algorithm, measurements=save(rows))
    assert (result.status, result.estimate["rejected"], result.estimate["suspect_branches"]) == (
        "converged",
        [],
        [],
    )
    assert result.tables["branches"]["in_service"][2::20] == [True, False, False, True]
    for at, truth in enumerate(truths):
        check_state(result, truth, str(at))


@pytest.mark.parametrize("metered", [True, False])
@pytest.mark.parametrize("opened", [[0], [9], [2, 16]])
def test_unreported_outages_are_named_and_solved(estimate, save, algorithm, opened, metered):
    truth = solved("ieee14", opened)
    ends = truth["branch"][opened, :2].tolist()
    rows = [row for row in scan_of(truth) if metered or [row["bus"], row.get("to_bus")] not in ends]
    result = estimate(algorithm, measurements=save(rows))
    assert (result.status, result.estimate["rejected"], result.estimate["suspect_branches"]) == (
        "converged",
        [],
        ends,
    )
    check_state(result, truth)


def test_a_branch_that_is_wrongly_reported_open_is_found_closed(estimate, save, algorithm):
    rows = [*scan_of(solved("ieee14")), {"kind": "status", "bus": 2, "to_bus": 4, "value": 0}]
    result = estimate(algorithm, measurements=save(rows))
    assert (result.estimate["suspect_branches"], result.tables["branches"]["suspect"][3]) == (
        [[2, 4]],
        "closed",
    )
    check_state(result, solved("ieee14"))


def test_an_outage_and_a_bad_meter_are_told_apart(estimate, save, algorithm):
    truth = solved("ieee14", [3])
    rows = scan_of(truth)
    rows[28]["value"] += 0.5
    result = estimate(algorithm, measurements=save(rows))
    assert (result.estimate["rejected"], result.estimate["suspect_branches"]) == ([29], [[2, 4]])
    check_state(result, truth)


def test_a_flow_meter_that_fails_to_zero_opens_no_branch(estimate, save, algorithm):
    rows = [
        row | {"value": 0} if (row["bus"], row.get("to_bus")) == (1, 2) else row
        for row in scan_of(solved("ieee14"))
    ]
    result = estimate(algorithm, measurements=save(rows))
    assert (result.estimate["rejected"], result.estimate["suspect_branches"]) == ([43, 44], [])


@pytest.mark.parametrize(("row", "ratio"), [(7, 0.978 * 1.025), (9, 0.932 * 0.975), (9, 1.0)])
def test_a_wrong_tap_is_named_and_fitted(estimate, save, algorithm, row, ratio):
    truth = solved("ieee14", taps={row: ratio})
    result = estimate(algorithm, measurements=save(scan_of(truth)))
    assert (result.status, result.estimate["rejected"]) == ("converged", [])
    assert result.estimate["suspect_branches"] == [truth["branch"][row, :2].tolist()]
    assert result.tables["branches"]["tap"][row] == pytest.approx(ratio, abs=1e-6)
    check_state(result, truth)


def test_a_branch_with_a_wrong_impedance_is_named_and_not_called_converged(
    estimate, save, tmp_path, algorithm
):
    case = pypower_case("ieee14")
    case["branch"][3, 3] *= 2
    result = estimate(
        algorithm,
        case=write_case(tmp_path / "a.m", case),
        measurements=save(scan_of(solved("ieee14"))),
        areas=3,
    )
    assert (result.status, result.estimate["suspect_branches"]) == ("failed", [[2, 4]])


def split_bus_4(tmp_path, switches=1):
    """Bus 15 takes over bus 4's two transformers, behind closed switches."""
    case = pypower_case("ieee14")
    case["bus"] = np.vstack([case["bus"], [15, 1, 0, 0, 0, 0, 1, 1, 0, 0, 1, 1.06, 0.94]])
    case["branch"][7:9, 0] = 15
    case["branch"] = np.vstack([case["branch"], *[[4, 15, 0, 0, 0, 0, 0, 0, 0, 0, 1, -360, 360]] * switches])
    return write_case(tmp_path / "split.m", case), case


@pytest.mark.parametrize("switches", [1, 2])
@pytest.mark.parametrize("areas", [2, [[1, 2, 3, 4, 5], list(range(6, 16))]])
def test_a_closed_switch_merges_its_buses(estimate, save, voltages, tmp_path, algorithm, areas, switches):
    rows = scan_of(solved("ieee14"), seed=1)
    moved = [row | {"bus": 15} if row.get("to_bus") in (7, 9) and row["bus"] == 4 else row for row in rows]
    result = estimate(
        algorithm, case=split_bus_4(tmp_path, switches)[0], measurements=save(moved), areas=areas
    )
    found = voltages(result)
    assert (result.status, result.estimate["rejected"]) == ("converged", [])
    assert found[14] == pytest.approx(found[3], abs=1e-8)
    assert found[:14] == pytest.approx(Oracle(pypower_case("ieee14"), rows).solve(found[:14]), abs=1e-5)
    flows = result.tables["branches"]["p_from_mw"]
    assert flows[20] == (pytest.approx(flows[7] + flows[8], abs=0.01) if switches == 1 else None)


def test_a_switch_that_opened_unreported_is_named(estimate, save, tmp_path, algorithm):
    from pypower.api import ppoption, runpf

    path, case = split_bus_4(tmp_path)
    truth, _ = runpf(case | {"branch": case["branch"][:20]}, ppoption(VERBOSE=0, OUT_ALL=0, PF_TOL=1e-11))
    result = estimate(algorithm, case=path, measurements=save(scan_of(truth)), areas=2)
    assert (result.status, result.estimate["rejected"], result.estimate["suspect_branches"]) == (
        "converged",
        [],
        [[4, 15]],
    )
    check_state(result, truth)


def test_a_voltmeter_that_fails_to_zero_is_no_blackout(estimate, save, algorithm):
    rows = [
        row
        for row in scan_of(solved("ieee14"))
        if 7 not in (row["bus"], row.get("to_bus")) or "to_bus" not in row
    ]
    rows[18]["value"] = 0  # at bus 7, which has no load
    result = estimate(algorithm, measurements=save(rows))
    assert (result.status, result.estimate["rejected"], result.estimate["de_energised"]) == (
        "converged",
        [19],
        [],
    )


def test_a_station_that_sends_only_zeros_is_no_blackout(estimate, save, algorithm):
    rows = [
        row | {"value": 0} if row["bus"] in (10, 11) else row
        for row in scan_of(solved("ieee14"), sigma=0.002)
    ]
    result = estimate(algorithm, measurements=save(rows))
    assert result.status != "converged" or result.estimate["de_energised"] == []


def test_an_island_with_its_own_generator_has_its_own_reference(estimate, save, algorithm):
    rows = [row for row in scan_of(solved("ieee14")) if row["bus"] not in (7, 8) and row.get("to_bus") != 7]
    rows += [row for row in scan_of(solved("ieee14")) if row.get("to_bus") == 7]
    rows += [
        {"kind": "vm", "bus": 8, "value": 1.05, "sigma": 0.004},
        {"kind": "status", "bus": 7, "to_bus": 8, "value": 0},
    ]
    result = estimate(algorithm, measurements=save(rows), bad_data="keep")
    assert (result.estimate["reference"], result.estimate["vm"][7]) == ([1, 8], pytest.approx(1.05))


def test_of_two_branches_in_series_the_one_that_fits_better_is_named(estimate, save, algorithm):
    rows = scan_of(solved("ieee118", [161]), seed=161)
    result = estimate(algorithm, case="ieee118", areas=8, measurements=save(rows))
    assert (result.estimate["suspect_branches"], result.estimate["rejected"]) == ([[101, 102]], [])


@pytest.mark.parametrize("row", [32, 52, 60])
def test_an_unmetered_outage_in_a_chain_of_small_loads_is_placed(estimate, save, algorithm, row):
    truth = solved("ieee57", [row])
    ends = truth["branch"][row, :2].tolist()
    rows = [each for each in scan_of(truth, row, sigma=0.003) if [each["bus"], each.get("to_bus")] != ends]
    result = estimate(algorithm, case="ieee57", areas=4, measurements=save(rows))
    assert (result.estimate["suspect_branches"], result.estimate["rejected"]) == ([ends], [])


def results_of_outages(areas, sigma, vm_sigma):
    """For each outage that leaves IEEE 118 connected: `solved` if it is named and right, or its status."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends, estimator, found = (
        pypower_case("ieee118")["branch"][:, :2].astype(int),
        GridEstimator("ieee118", areas),
        {},
    )
    for row in range(len(ends)):
        graph = coo_array((np.ones(len(ends) - 1), np.delete(ends, row, axis=0).T - 1), (118, 118))
        if connected_components(graph, directed=False)[0] == 1:
            truth = solved("ieee118", [row])
            state = estimator.update(pd.DataFrame(scan_of(truth, row, sigma, vm_sigma)))
            buses, named = state.buses, np.flatnonzero(state.branches.suspect == "open").tolist()
            errors = abs(buses[["vm", "va_deg"]] - truth["bus"][:, 7:9]).to_numpy()
            right = (errors <= 5 * buses[["vm_error", "va_deg_error"]].to_numpy() + 1e-9).all()
            found[row] = (
                "solved" if right and named == [row] and state.status == "converged" else state.status.value
            )
    return found


@pytest.mark.slow
def test_every_outage_of_ieee_118_is_named_and_no_clean_scan_names_a_branch(algorithm):
    areas = 8 if algorithm == "tree-wls" else 1
    assert set(results_of_outages(areas, 0.001, 0.001).values()) == {"solved"}
    missed = [row for row, found in results_of_outages(areas, 0.01, 0.004).items() if found != "solved"]
    assert abs(solved("ieee118")["branch"][missed, 13]).max() < 2.5  # MW, where each meter's sigma is 1
    estimator, truth = GridEstimator("ieee118", areas), solved("ieee118")
    for seed in range(200):
        assert estimator.update(pd.DataFrame(scan_of(truth, seed))).suspect_branches == []
