"""Scans with few meters, where several explanations fit. No wrong state may pass for a precise one."""

import numpy as np
import pandas as pd
import pytest

from orchestrator.estimators.grid import GridEstimator
from tests.node_agent.algorithms.grid.oracle import Oracle, pypower_case
from tests.node_agent.algorithms.grid.power_flows import scan_of, solved

pytestmark = pytest.mark.parametrize("areas", [1, 4])


def spoilt(truth, seed, errors, sigma=0.01):
    """A quarter of the meters are missing, and some are 10 to 50 sigmas out. Also returns those rows."""
    random, scan = (
        np.random.default_rng(10_000 + seed),
        pd.DataFrame(scan_of(truth, seed, sigma, 0.4 * sigma)),
    )
    scan = scan[random.random(len(scan)) >= 0.25].reset_index(drop=True)
    bad = random.choice(len(scan), errors, replace=False)
    scan.loc[bad, "value"] += (
        random.choice([-1, 1], errors) * random.uniform(10, 50, errors) * scan.sigma[bad]
    )
    return scan, bad + 1


def update(case, areas, scan):
    return GridEstimator(case, areas).update(scan)


def standard_errors_out(state, truth):
    buses = state.buses
    errors = buses[["vm_error", "va_deg_error"]].to_numpy() + 1e-7
    return np.nanmax(abs(buses[["vm", "va_deg"]].to_numpy() - truth["bus"][:, 7:9]) / errors)


def test_bad_data_that_must_be_kept_widen_the_standard_errors(areas):
    truth = solved("ieee57")
    state = update("ieee57", areas, spoilt(truth, 63, 3)[0])
    assert (state.status, state.measurements.suspect.any()) == ("converged", True)
    assert standard_errors_out(state, truth) < 4


def test_two_errors_that_agree_do_not_outvote_good_meters(areas):
    truth = solved("ieee57")
    scan, bad = spoilt(truth, 272, 3)
    state = update("ieee57", areas, scan)
    assert set(bad) <= set(state.measurements.query("rejected or suspect").row)
    assert standard_errors_out(state, truth) < 4


def test_an_outage_that_leaves_a_bus_unobservable_is_still_named(areas):
    truth = solved("ieee57", [59])
    state = update("ieee57", areas, spoilt(truth, 59, 1, 0.003)[0])
    assert (state.status, state.suspect_branches) == ("unobservable", [[46, 47]])
    assert standard_errors_out(state, truth) < 4


def test_a_branch_that_fits_about_as_well_is_named_and_allowed_for(areas):
    truth = solved("ieee57", [31])
    state = update("ieee57", areas, spoilt(truth, 31, 1, 0.003)[0])
    assert state.suspect_branches == [[21, 20]]
    assert "branch 21-22 fits about as well" in " ".join(state.notes)
    assert standard_errors_out(state, truth) < 4


def test_a_bad_meter_that_fits_as_well_as_the_branch_named_is_allowed_for(areas):
    truth = solved("ieee57")
    state = update("ieee57", areas, spoilt(truth, 1188, 3)[0])
    assert state.suspect_branches == [[18, 19]]
    assert standard_errors_out(state, truth) < 4


def test_a_light_line_is_found_open_though_no_residual_is_large(areas):
    scan = pd.DataFrame(scan_of(solved("ieee118", [110])))
    plain = GridEstimator("ieee118", bad_data="keep").update(scan)
    assert plain.measurements.normalised_residual.abs().max() < 3.5
    assert update("ieee118", areas, scan).suspect_branches == [[24, 72]]


def test_a_light_line_is_found_open_in_a_series(areas, estimate, save):
    truths = [solved("ieee118")] * 3 + [solved("ieee118", [110])]
    rows = [row for at, truth in enumerate(truths) for row in scan_of(truth, snapshot=at)]
    result = estimate(case="ieee118", areas=areas, measurements=save(rows))
    assert result.tables["snapshots"]["suspect_branches"] == [0, 0, 0, 1]


def test_rejection_on_an_old_factorisation_gives_the_fit_and_errors_without_the_meters(areas):
    rows, estimator = scan_of(solved("ieee14"), 1, 0.001, 0.001), GridEstimator("ieee14", areas)
    estimator.update(pd.DataFrame(rows))
    rows[28]["value"] += 0.02
    rows[50]["value"] -= 0.015
    state, oracle = (
        estimator.update(pd.DataFrame(rows)),
        Oracle(pypower_case("ieee14"), np.delete(rows, [28, 50])),
    )
    found, errors = (
        state.buses[[f"vm{suffix}", f"va_deg{suffix}"]].to_numpy() * (1, np.pi / 180)
        for suffix in ("", "_error")
    )
    kept, (expected, redundancy) = state.measurements.query("not rejected"), oracle.statistics(found)
    assert state.rejected.row.tolist() == [29, 51]
    assert found == pytest.approx(oracle.solve(found), abs=1e-7)
    assert errors == pytest.approx(expected, rel=0.005)
    assert ((kept.residual / kept.normalised_residual) ** 2).to_numpy() == pytest.approx(
        redundancy, abs=0.002
    )


def feeder_scan(matpower_cases, voltmeters):
    """case33bw with its head metered, these voltmeters, and forecasts of its loads."""
    loads = GridEstimator(matpower_cases / "case33bw.m")._case.bus[1:]
    rows = [{"kind": "vm", "bus": bus, "value": vm, "sigma": 0.004} for bus, vm in voltmeters.items()]
    rows += [
        {"kind": kind, "bus": 1, "to_bus": 2, "value": value, "sigma": 0.004}
        for kind, value in (("pf", 0.3918), ("qf", 0.2435))
    ]
    forecasts = [
        {"kind": kind, "bus": bus[0], "value": -load / 10, "sigma": load / 50, "pseudo": True}
        for bus in loads
        for kind, load in zip("pq", bus[2:4], strict=True)
    ]
    return pd.DataFrame(rows + forecasts)


def test_a_feeder_loses_a_bad_voltmeter_and_does_not_stall(areas, matpower_cases):
    scan = feeder_scan(matpower_cases, {1: 1, 6: 0.9497, 22: 0.8, 18: 0.9131})
    state = update(matpower_cases / "case33bw.m", areas, scan)
    assert (state.status, state.rejected.row.tolist()) == ("converged", [3])
    assert state.buses.vm[17] == pytest.approx(0.9131, abs=0.002)
