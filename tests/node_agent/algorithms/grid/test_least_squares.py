"""`central-wls` and `tree-wls` against published answers, a dense oracle and two peers."""

import csv

import numpy as np
import pytest

from benchmarks import grid_peers
from node_agent.algorithms.grid.maths.model import Linearisation, MeterModel
from node_agent.algorithms.grid.maths.pattern import Pattern
from orchestrator.problems.grid import generation
from orchestrator.problems.grid.division import Division
from orchestrator.problems.grid.formats.ieee import ieee_case
from orchestrator.problems.grid.loading import read_case
from orchestrator.problems.grid.reference import central_results
from tests.node_agent.algorithms.grid.oracle import Oracle, pypower_case

EXACT = ["central-wls", "tree-wls"]


def generated(case, sensors="scada", snapshots=1):
    states = generation.true_states(case, snapshots, 0.02, optimal=False, seed=1)
    exact = generation.exact_measurements(case, states, sensors, 0.001)
    given, _ = generation.with_errors(exact, seed=2, gross=0, size=0, normal=False)
    return states, Division(case, given, np.zeros(len(case.bus), int), reject=False)


@pytest.mark.parametrize("algorithm", EXACT)
@pytest.mark.parametrize(("name", "vm", "va_deg"), [("abur_3bus", 1e-4, 1e-4), ("pgm_1os2msr", 1e-8, 1e-6)])
def test_published_examples(shared, estimate, algorithm, name, vm, va_deg):
    folder = shared / "cases" / name
    result = estimate(algorithm, case=folder / "case.m", measurements=folder / "measurements.csv", areas=3)
    expected = list(csv.DictReader((folder / "expected.csv").read_text().splitlines()))
    assert result.status == "converged"
    assert result.estimate["bus"] == [int(row["bus"]) for row in expected]
    for column, tolerance in {"vm": vm, "va_deg": va_deg}.items():
        assert result.estimate[column] == pytest.approx(
            [float(row[column]) for row in expected], abs=tolerance
        )


def test_jacobian_of_all_eight_kinds_matches_finite_differences(matpower_cases):
    (state,), division = generated(
        read_case(matpower_cases / "case89pegase.m"), "hybrid"
    )  # has phase shifters
    data = division.pooled()
    model = MeterModel(Pattern(data), data.reported(0)[0])
    readings, random = model.scan(0), np.random.default_rng(0)
    tangent = Linearisation(model, state, readings)
    assert set(data.kind) == set(range(8))
    for way in random.standard_normal((5, *state.shape)):
        ahead, behind = (
            Linearisation(model, state + sign * 1e-9 * way, readings).residual for sign in (1, -1)
        )
        assert tangent.jacobian() @ way.ravel() == pytest.approx((behind - ahead) / 2e-9, rel=1e-3, abs=1)
    rows = random.standard_normal(len(data.kind))
    assert tangent.transposed_times(rows) == pytest.approx(rows @ tangent.jacobian())


@pytest.mark.parametrize("algorithm", EXACT)
@pytest.mark.parametrize(("case", "sensors"), [("ieee14", "pmu"), ("ieee30", "hybrid"), ("ieee57", "scada")])
def test_estimate_errors_and_residuals_match_the_oracle(estimate, scan, voltages, algorithm, case, sensors):
    result = estimate(algorithm, case=case, sensors=sensors, areas=4, bad_data="keep")
    oracle = Oracle(pypower_case(case), scan(case=case, sensors=sensors))
    buses, rows = result.tables["buses"], result.tables["measurements"]
    expected = oracle.solve(np.column_stack([buses["true_vm"], np.radians(buses["true_va_deg"])]))
    errors, redundancy = oracle.statistics(expected)
    residuals = oracle.residuals(expected.T.flatten())
    assert voltages(result) == pytest.approx(expected, abs=1e-7)
    assert np.column_stack([buses["vm_error"], np.radians(buses["va_deg_error"])]) == pytest.approx(
        errors, rel=0.01, abs=1e-8
    )
    assert result.metrics["cost"] == pytest.approx(residuals @ residuals)
    checked = redundancy > 0.01
    found = np.array(rows["normalised_residual"], float)[checked]
    assert found == pytest.approx(residuals[checked] / np.sqrt(redundancy[checked]), abs=0.05)


def test_branch_flows_match_a_power_flow(estimate):
    from pypower.api import ppoption, runpf

    solved, _ = runpf(pypower_case("ieee57"), ppoption(VERBOSE=0, OUT_ALL=0))
    table = estimate(case="ieee57", areas=3, sigma=1e-7).tables["branches"]
    flows = [table[name] for name in ("p_from_mw", "q_from_mvar", "p_to_mw", "q_to_mvar")]
    assert np.transpose(flows) == pytest.approx(solved["branch"][:, 13:17], abs=1e-3)
    assert max(table["circuit"]) == 2


@pytest.mark.parametrize("name", ["ieee14", "ieee118", "ieee300"])
def test_series_equals_power_grid_model(name):
    _, division = generated(ieee_case(name), snapshots=4)
    ours = np.array([result.voltage for result in central_results(division.pooled())])
    theirs = grid_peers.power_grid_model_estimator(division.case, division.measurements)(4)
    assert grid_peers.from_slack(division.case, ours) == pytest.approx(theirs, abs=2e-7)


@pytest.mark.parametrize("name", ["ieee14", "ieee118", "ieee300"])
def test_equals_pandapower(name):
    _, division = generated(grid_peers.for_pandapower(ieee_case(name)))
    ours = central_results(division.pooled())[0].voltage[None]
    theirs = grid_peers.pandapower_estimator(division.case, division.measurements)()
    assert grid_peers.from_slack(division.case, ours) == pytest.approx(theirs, abs=1e-7)


def test_a_series_is_warm_started_and_exact_in_every_snapshot(estimate, scan, save):
    rows = scan(case="ieee30", snapshots=4)
    rows = [row for at, row in enumerate(rows) if row["snapshot"] != "3" or at % 7]  # some meters miss a scan
    series = estimate(case="ieee30", areas=3, measurements=save(rows))
    table, cold_rounds = series.tables["buses"], 0
    for label in "1234":
        alone = estimate(
            case="ieee30", areas=3, measurements=save([row for row in rows if row["snapshot"] == label])
        )
        cold_rounds += alone.rounds
        for column in ("vm", "va_deg"):
            found = np.array(table[column])[np.array(table["snapshot"]) == label]
            assert found == pytest.approx(alone.estimate[column], abs=1e-5)
    assert series.rounds < cold_rounds


@pytest.mark.parametrize("sensors", ["scada", "hybrid"])
def test_snapshots_share_waves_and_a_bad_one_among_them_is_still_screened(estimate, scan, save, sensors):
    rows = scan(case="ieee30", sensors=sensors, snapshots=24)
    bad = [at * len(rows) // 24 + 3 for at in (5, 17)]
    for at in bad:
        rows[at]["value"] += 0.05
    series = estimate(case="ieee30", areas=3, measurements=save(rows))
    assert {at + 1 for at in bad} <= set(series.estimate["rejected"])
    if sensors == "scada":  # the angles of small currents need a new factorisation in most snapshots
        assert series.rounds < 8 * estimate(case="ieee30", areas=3).rounds
    for index in (5, 6, 23):
        own = save([row for row in rows if row["snapshot"] == str(index + 1)])
        alone = estimate("central-wls", case="ieee30", measurements=own).estimate["vm"]
        assert series.tables["buses"]["vm"][30 * index : 30 * index + 30] == pytest.approx(alone, abs=1e-7)


def test_phasor_angles_may_turn_freely_between_snapshots(estimate, scan, save, voltages):
    rows, turned = scan(sensors="pmu"), []
    for turn in (185, 190, -60):
        for row in rows:
            value = (row["value"] + turn + 180) % 360 - 180 if row["kind"] in ("va", "ia") else row["value"]
            turned.append({**row, "value": value, "snapshot": turn})
    plain, series = estimate(sensors="pmu"), estimate(measurements=save(turned))
    angles = np.reshape(series.tables["buses"]["va_deg"], (3, -1)) - plain.estimate["va_deg"]
    assert (angles - [[185], [190], [-60]] + 180) % 360 == pytest.approx(180, abs=1e-5)
    assert series.estimate["rejected"] == []


def test_exact_zero_injections_do_not_spoil_the_rest(estimate, scan, save, voltages):
    rows = scan(case="ieee30")
    for row in rows:
        if row["kind"] in "pq" and row["bus"] in (6, 9, 22, 25, 28):
            row.update(value=0, sigma=1e-6)
    result = estimate(case="ieee30", areas=3, measurements=save(rows))
    assert voltages(result) == pytest.approx(
        Oracle(pypower_case("ieee30"), rows).solve(voltages(result)), abs=1e-7
    )
    tighter = [{**row, "sigma": 1e-15} if row["sigma"] == 1e-6 else row for row in rows]
    assert voltages(estimate(case="ieee30", areas=3, measurements=save(tighter))) == pytest.approx(
        voltages(result), abs=1e-7
    )


def test_current_magnitudes_alone_add_to_the_fit(estimate, scan, save, voltages):
    rows = [row for row in scan(sensors="hybrid") if row["kind"] not in ("va", "ia")]
    result = estimate(measurements=save(rows))
    assert result.status == "converged"
    assert voltages(result) == pytest.approx(
        Oracle(pypower_case("ieee14"), rows).solve(voltages(result)), abs=1e-7
    )


@pytest.mark.parametrize("algorithm", EXACT)
@pytest.mark.parametrize("shift", [150, 330])
def test_a_vector_group_only_turns_the_angles_behind_it(estimate, scan, save, tmp_path, algorithm, shift):
    case = pypower_case("ieee14")
    case["branch"][7:10, 9] = shift  # the three transformers that feed buses 6 to 14
    matrices = (
        f"mpc.{name} = [{'; '.join(' '.join(map(str, row)) for row in case[name])}];"
        for name in ("bus", "gen", "branch")
    )
    (tmp_path / "turned.m").write_text("\n".join(["mpc.baseMVA = 100;", *matrices]))
    table = save(scan())
    plain = estimate(algorithm, measurements=table).estimate
    result = estimate(algorithm, case=tmp_path / "turned.m", measurements=table, areas=3)
    assert (result.status, result.estimate["rejected"]) == ("converged", [])
    assert result.estimate["vm"] == pytest.approx(plain["vm"], abs=1e-7)
    lag = np.subtract(plain["va_deg"], result.estimate["va_deg"])
    assert lag == pytest.approx([0] * 5 + [(shift + 180) % 360 - 180] * 9, abs=1e-5)


def test_noise_may_take_an_idle_ammeter_below_zero(estimate, scan, save):
    rows = [row for row in scan() if row["kind"] == "vm" or not {7, 8} & {row["bus"], row["to_bus"]}]
    rows = [row for row in rows if row["bus"] not in (7, 8)]
    line = {"bus": 7, "to_bus": 8, "sigma": 0.001}
    rows += [{**line, "kind": "pf", "value": 0.001}, {**line, "kind": "qf", "value": 0.0005}]
    rows += [row for row in scan() if (row["bus"], row["to_bus"]) == (4, 7)]
    found = [
        estimate(measurements=save([*rows, {**line, "kind": "im", "value": each}])) for each in (0, -0.002)
    ]
    assert [each.status for each in found] == ["converged"] * 2
    assert found[1].estimate["vm"] == pytest.approx(found[0].estimate["vm"], abs=1e-9)


def test_the_optimal_dispatch_solves_for_a_case_without_ratings(estimate):
    slack_mw = estimate(dispatch="optimal").tables["buses"]["p_mw"][0]
    assert slack_mw == pytest.approx(194.3, abs=0.5)
