"""What control rooms really send. Each folder of `faults` has an input and its right values."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from node_agent.errors import InputError

FAULTS = Path(__file__).with_name("faults")

pytestmark = pytest.mark.parametrize("algorithm", ["central-wls", "tree-wls"])


@pytest.fixture
def attempt(estimate, algorithm):
    def run(folder, scan="scan.csv", case="net.m", **keys):
        case = FAULTS / folder / case if (FAULTS / folder / case).exists() else "ieee14"
        return estimate(algorithm, case=case, measurements=FAULTS / folder / scan, areas=2, **keys)

    return run


def check(result, folder, tolerance=1e-4):
    expected = re.findall(r"\| \d+ \| (\S+) \| (\S+) \|", (FAULTS / folder / "expected.md").read_text())
    assert np.transpose([result.estimate["vm"], result.estimate["va_deg"]]) == pytest.approx(
        np.array(expected, float), abs=tolerance
    )


@pytest.mark.parametrize(
    ("folder", "scan", "case", "found"),
    [
        ("line-tripped", "scan.csv", "net.m", {"suspect_branches": [[2, 3]]}),
        ("line-tripped", "scan-series.csv", "net.m", {"suspect_branches": [[2, 3]]}),
        ("dead-island", "scan.csv", "net.m", {"de_energised": [4, 5]}),
        ("dead-island", "scan-noisy.csv", "net.m", {"de_energised": [4, 5]}),
        (
            "dead-island",
            "scan-closed.csv",
            "net-closed.m",
            {"de_energised": [4, 5], "suspect_branches": [[2, 4]]},
        ),
        ("feeder-pseudo", "scan.csv", "net.m", {}),
        ("false-radians", "scan.csv", "net.m", {"rejected": [15, 16]}),
        ("false-radians", "scan-1deg.csv", "net.m", {"rejected": [15, 16]}),
        ("one-bad-cell", "scan.csv", "net.m", {}),
    ],
)
def test_the_right_state_and_nothing_else_blamed(attempt, folder, scan, case, found):
    result = attempt(folder, scan, case)
    expected = {
        "rejected": [],
        "suspect_branches": [],
        "de_energised": [],
        "unobservable": [],
        "reference": [1],
    } | found
    assert (result.status, {key: result.estimate[key] for key in expected}) == ("converged", expected)
    check(result, folder)


def test_a_tripped_line_carries_nothing(attempt):
    line = pd.DataFrame(attempt("line-tripped").tables["branches"]).loc[2]
    assert (line.in_service, line.suspect, line.p_from_mw) == (False, "open", 0)


def test_dead_buses_are_marked(attempt):
    assert attempt("dead-island").tables["buses"]["energised"] == [True] * 3 + [False] * 2


@pytest.mark.parametrize("scan", ["scan.csv", "scan-two-voltmeters.csv"])
def test_forecasts_outvote_no_meter(attempt, scan):
    result, plain = attempt("feeder-pseudo", scan), attempt("feeder-pseudo", scan, bad_data="keep")
    assert (result.estimate["rejected"], result.estimate["vm"]) == (
        [],
        pytest.approx(plain.estimate["vm"], abs=1e-7),
    )
    assert "forecasts (pseudo-measurements) disagree" in " ".join(result.notes)
    assert result.tables["snapshots"]["chi_square_passed"] == [False]


@pytest.mark.parametrize("marked", [True, False])
def test_biased_forecasts_blind_no_bus_and_a_bad_meter_among_them_is_still_found(
    estimate, scan, save, matpower_cases, algorithm, marked
):
    case, rows = matpower_cases / "case33bw.m", []
    for row in scan(case=case, sigma=1e-9):
        if row["kind"] in "pq" and row["bus"] > 1:
            rows.append(
                row | {"value": 0.85 * row["value"], "sigma": 0.1 * abs(row["value"]), "pseudo": marked or ""}
            )
        elif row["bus"] == 1:
            rows += [row | {"sigma": 0.003}] * (3 if row["kind"] == "vm" else 1)
    result, plain = (
        estimate(algorithm, case=case, measurements=save(rows), areas=3, bad_data=each)
        for each in ("reject", "keep")
    )
    assert (result.status, result.estimate["rejected"], result.estimate["unobservable"]) == (
        "converged",
        [],
        [],
    )
    assert result.estimate["vm"] == pytest.approx(plain.estimate["vm"], abs=1e-7)
    rows[-1] = rows[-1] | {"value": 1.08}
    assert estimate(algorithm, case=case, measurements=save(rows), areas=3).estimate["rejected"] == [
        len(rows)
    ]


def test_two_loads_of_one_bus_need_their_elements(attempt, tmp_path):
    with pytest.raises(InputError, match=r"row 17, 83: p at bus 3 is given more than once.*`element`"):
        attempt("two-loads-one-bus")
    rows = pd.read_csv(FAULTS / "two-loads-one-bus/scan.csv")
    rows.loc[[16, 82], "element"] = ["mill", "town"]
    rows.to_csv(tmp_path / "named.csv", index=False)
    result = attempt("two-loads-one-bus", tmp_path / "named.csv")
    assert result.estimate["rejected"] == []
    check(result, "two-loads-one-bus")


def test_loads_counted_as_positive_stop_the_run_until_it_is_told(attempt):
    with pytest.raises(InputError, match=r"wrong sign.*load_sign"):
        attempt("load-sign")
    check(attempt("load-sign", load_sign="positive"), "load-sign")
    assert attempt("load-sign", load_sign="negative").estimate["vm"][-1] == pytest.approx(1.099, abs=1e-3)


@pytest.mark.parametrize("newest_first", [False, True])
def test_timestamps_and_quality_are_read(attempt, tmp_path, newest_first):
    rows = pd.read_csv(FAULTS / "ignored-columns/scan.csv")
    rows[:: -1 if newest_first else 1].to_csv(tmp_path / "scan.csv", index=False)
    tables = attempt("ignored-columns", tmp_path / "scan.csv").tables
    assert tables["branches"]["p_from_mw"][::20] == pytest.approx([156.88, 163.64], abs=0.01)
    assert tables["snapshots"]["snapshot"] == sorted(set(rows.timestamp))
    assert tables["snapshots"]["measurements"] == [81, 82]


def test_dead_meters_are_counted(algorithm):
    import orchestrator

    problem = {"kind": "grid", "measurements": str(FAULTS / "one-bad-cell/scan.csv")}
    run = orchestrator.run({"problem": problem, "algorithms": [{"name": algorithm}]})
    assert run.rows_skipped == {"no value": 1, "missing-value code": 1, "no sigma": 2}


def test_idle_ammeters_stall_nothing(attempt):
    result = attempt("idle-ammeter")
    assert (result.status, result.estimate["rejected"]) == ("converged", [])
    assert result.estimate["vm"] == pytest.approx([1.02, 1.0119, 1.0119, 1.0119], abs=0.005)
    assert result.estimate["va_deg"] == pytest.approx([0, -0.782, -0.782, -0.787], abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_an_ammeter_on_every_branch_of_a_large_grid_stalls_nothing(
    estimate, save, matpower_cases, algorithm, seed
):
    case, random = matpower_cases / "case1354pegase.m", np.random.default_rng(seed)
    tables = estimate("central-wls", case=case, sigma=1e-8, bad_data="keep").tables
    rows, buses = (
        pd.DataFrame(tables["measurements"])[["kind", "bus", "to_bus", "circuit", "value"]],
        pd.DataFrame(tables["buses"]),
    )
    p, q = (rows[rows.kind == kind] for kind in ("pf", "qf"))
    currents = np.hypot(p.value, q.value.to_numpy()) / buses.set_index("bus").vm[p.bus].to_numpy()
    rows = pd.concat([rows, p.assign(kind="im", value=currents)]).assign(sigma=0.01)
    rows.value += 0.01 * random.standard_normal(len(rows))
    result = estimate(algorithm, case=case, measurements=save(rows.to_dict("records")), areas=6)
    assert (result.status, len(result.estimate["rejected"]) < 2, result.estimate["suspect_branches"]) == (
        "converged",
        True,
        [],
    )


def test_each_snapshot_carries_its_status(attempt):
    result = attempt("failed-snapshot")
    statuses = ["converged", "failed", "unobservable", "converged"]
    assert (result.status, result.tables["snapshots"]["status"]) == ("failed", statuses)
    assert result.tables["buses"]["status"][::14] == result.tables["branches"]["status"][::20] == statuses
    assert set(result.tables["buses"]["vm"][28:42]) == {None}
    check(result, "failed-snapshot")
