import numpy as np
import pytest

from node_agent.algorithms.grid.wls.identification import Examination
from node_agent.algorithms.grid.wls.messages import SuspectMeter
from node_agent.algorithms.grid.wls.residuals import Residuals
from tests.node_agent.algorithms.grid.oracle import Oracle, pypower_case


def place(rows, kind, bus, to_bus=None):
    return next(
        at for at, row in enumerate(rows) if (row["kind"], row["bus"], row["to_bus"]) == (kind, bus, to_bus)
    )


def test_three_gross_errors_are_found_and_clean_runs_are_left_alone(estimate):
    alarms = 0
    for seed in range(5):
        spoilt = estimate(scenario={"seed": seed}, case="ieee118", areas=8, gross_errors=3).estimate
        assert set(spoilt["gross_errors"]) <= set(spoilt["rejected"])
        assert len(spoilt["rejected"]) <= 4
        alarms += bool(estimate(scenario={"seed": seed}, case="ieee118", areas=8).estimate["rejected"])
    assert alarms <= 1


def test_suspects_that_noise_could_have_swapped_go_together():
    def identified(*residuals):
        covariance = np.array([[1.0, 0.99], [0.99, 1.0]])
        suspects, both = [SuspectMeter(0, 0), SuspectMeter(0, 1)], Residuals(np.array(residuals), covariance)
        found = Examination(both, suspects, [], np.empty((0, 6)), 4.0).identify([], [])
        return sorted(found.bad), found.may_blind

    assert identified(8.0, 8.1) == ([0, 1], True)
    assert identified(98.5, 100.0) == ([1], False)


def test_errors_on_tie_lines_are_found_across_areas(estimate, scan, save):
    rows, branches = scan(case="ieee118"), estimate(case="ieee118", areas=8).tables["branches"]
    ties = [ends for *ends, tie in zip(*map(branches.get, ("from_bus", "to_bus", "tie")), strict=True) if tie]
    for first in range(4):
        bad = sorted({place(rows, ("pf", "qf")[first % 2], *ends) for ends in ties[first::8]})
        spoilt = [
            {**row, "value": row["value"] + 20 * row["sigma"] * (at in bad)} for at, row in enumerate(rows)
        ]
        result = estimate(case="ieee118", areas=8, measurements=save(spoilt))
        assert result.estimate["rejected"] == result.tables["rejected"]["row"] == [at + 1 for at in bad]


@pytest.mark.parametrize("algorithm", ["central-wls", "tree-wls"])
@pytest.mark.parametrize("value", [0.9, -40, 9999, 1e11])
@pytest.mark.parametrize("meter", [("vm", 5), ("p", 4), ("qf", 6, 13)])
def test_a_wild_reading_gives_the_answer_without_it(estimate, scan, save, voltages, algorithm, value, meter):
    rows = scan()
    bad = place(rows, *meter)
    rows[bad]["value"] = abs(value) if meter[0] == "vm" else value
    result = estimate(algorithm, measurements=save(rows))
    oracle = Oracle(pypower_case("ieee14"), rows[:bad] + rows[bad + 1 :])
    assert (result.status, result.estimate["rejected"]) == ("converged", [bad + 1])
    assert voltages(result) == pytest.approx(oracle.solve(voltages(result)), abs=1e-7)


def test_many_errors_on_a_large_grid(estimate, matpower_cases):
    found = estimate(
        case=matpower_cases / "case1354pegase.m", areas=6, gross_errors=60, gross_error_size=50
    ).estimate
    assert len(set(found["gross_errors"]) ^ set(found["rejected"])) <= 2


def test_keep_rejects_nothing_but_says_what_it_saw(estimate):
    result = estimate(gross_errors=1, bad_data="keep")
    assert result.estimate["rejected"] == []
    assert f"Row {result.estimate['gross_errors'][0]} looks like bad data" in " ".join(result.notes)


def around_bus_8(rows, kept):
    """Bus 8 hangs on bus 7 alone."""
    touching = [
        row for row in rows if row["to_bus"] == 8 or (row["bus"] in (7, 8) and row["kind"] in ("p", "q"))
    ]
    return [row for row in rows if row not in touching or (row["kind"], row["bus"]) in kept]


def test_a_critical_measurement_is_named_and_never_rejected(estimate, scan, save):
    rows = around_bus_8(scan(), [("pf", 7)])
    critical = place(rows, "pf", 7, 8)
    rows[critical]["value"] += 0.05
    result = estimate(measurements=save(rows))
    assert critical + 1 in result.estimate["critical"]
    assert result.estimate["rejected"] == []
    assert "cannot be detected" in " ".join(result.notes)


def test_two_that_only_check_each_other_are_kept_and_flagged(estimate, scan, save):
    rows = around_bus_8(scan(), [("pf", 7), ("p", 8)])
    pair = [place(rows, "p", 8), place(rows, "pf", 7, 8)]
    rows[pair[0]]["value"] += 0.05
    result = estimate(measurements=save(rows))
    assert (result.estimate["rejected"], result.estimate["suspect"]) == ([], [at + 1 for at in pair])
    assert (result.status, result.estimate["unobservable"]) == ("converged", [])
    assert "cannot be told apart" in " ".join(result.notes)


def test_measurements_that_fit_nothing_fail(estimate, scan, save):
    random = np.random.default_rng(0)
    rows = [{**row, "value": row["value"] + 0.05 * random.standard_normal()} for row in scan(case="ieee30")]
    result = estimate(case="ieee30", areas=3, measurements=save(rows))
    assert result.status == "failed"
    assert "Do not rely on this estimate" in " ".join(result.notes)


def test_sigmas_that_are_too_hopeful_are_pointed_out(estimate, scan, save):
    rows = [{**row, "sigma": row["sigma"] / 1.8} for row in scan(case="ieee118")]
    assert "standard errors are too small" in " ".join(
        estimate(case="ieee118", measurements=save(rows)).notes
    )
