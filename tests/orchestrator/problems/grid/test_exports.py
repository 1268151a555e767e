"""SCADA exports, long and wide, and what is reported in the operator's units."""

import numpy as np
import pandas as pd
import pytest

from node_agent.errors import InputError
from tests.node_agent.algorithms.grid.power_flows import scan_of, solved, write_case

START = pd.Timestamp("2026-03-01 10:00")


@pytest.fixture(scope="module")
def readings():
    """Three scans, 20 s and then an hour apart, with powers in MW and MVAr."""
    scans = [scan_of(solved("ieee14", load=1 + at / 50), seed=at, snapshot=at) for at in range(3)]
    rows = pd.concat(map(pd.DataFrame, scans)).reset_index(names="tag")
    rows["tag"], rows["unit"] = (
        "RTU." + rows.tag.astype(str),
        rows.kind.str[0].map({"p": "MW", "q": "MVAr", "v": "pu"}),
    )
    rows.loc[rows.kind != "vm", ["value", "sigma"]] *= 100
    return rows.assign(timestamp=START + pd.to_timedelta(rows.snapshot.map({0: 0, 1: 20, 2: 3620}), unit="s"))


@pytest.fixture
def run(estimate, readings, tmp_path):
    def on(frame, **keys):
        frame.to_csv(tmp_path / "export.csv", index=False)
        described = readings[readings.snapshot == 0].drop(columns=["value", "snapshot", "timestamp"])
        described.to_csv(tmp_path / "tags.csv", index=False)
        tags = {} if "kind" in frame else {"tags": tmp_path / "tags.csv"}
        return estimate("central-wls", measurements=tmp_path / "export.csv", **tags, **keys)

    return on


@pytest.mark.parametrize("layout", ["long", "wide", "straying", "shuffled"])
def test_every_layout_gives_the_same_estimates(run, readings, layout):
    export = readings[["timestamp", "tag", "value"]]
    if layout == "wide":
        export = export.pivot(index="timestamp", columns="tag", values="value").reset_index().assign(other=1)
    elif layout != "long":
        export = export.assign(
            timestamp=export.timestamp
            + pd.to_timedelta(np.random.default_rng(0).uniform(-3, 3, len(export)).round(3), unit="s")
        )
    result = run(export.sample(frac=1, random_state=0) if layout == "shuffled" else export)
    assert result.tables["buses"]["vm"] == pytest.approx(
        run(readings.drop(columns="timestamp")).tables["buses"]["vm"], abs=1e-7
    )
    assert ("not used: other" in " ".join(result.notes)) == (layout == "wide")


def test_the_empty_cells_of_a_wide_export_are_no_readings(run, readings):
    export = readings.assign(timestamp=readings.timestamp + pd.to_timedelta(readings.index % 82 * 20, "ms"))
    export = export.pivot(index="timestamp", columns="tag", values="value").astype(object)
    export.iloc[40] = export.iloc[40].where(export.iloc[40].isna(), "Bad")
    assert run(export.reset_index()).tables["snapshots"]["measurements"] == [81, 82, 82]


def test_a_scan_of_dead_meters_is_still_a_snapshot(run, readings):
    export = readings.assign(timestamp=START + pd.to_timedelta(readings.snapshot, "min"))
    export = export.drop(columns="snapshot").assign(value=export.value.where(export.snapshot != 1))
    assert run(export).tables["snapshots"]["measurements"] == [82, 0, 82]


def test_a_rejected_meter_is_reported_by_its_tag_in_its_unit(run, readings):
    export = readings[["timestamp", "tag", "value"]].copy()
    export.loc[42, "value"] = 300.0
    result = run(export)
    rejected = pd.DataFrame(result.tables["rejected"]).iloc[0]
    assert (rejected.tag, rejected.unit, rejected.value, rejected.estimated) == (
        "RTU.42",
        "MW",
        300,
        pytest.approx(157, abs=3),
    )
    assert "row 43 (RTU.42)" in " ".join(result.notes)


def test_a_wide_export_may_flag_each_tag(run, readings):
    export = readings.pivot(index="timestamp", columns="tag", values="value").reset_index()
    export["RTU.42.quality"] = ["Good", "Bad (comm failure)", "good"]
    assert run(export).tables["snapshots"]["measurements"] == [82, 81, 82]


def test_numeric_quality_flags_need_explaining(run, readings):
    flagged = readings.assign(quality=(readings.index == 5).astype(int))
    with pytest.raises(InputError, match="good_quality"):
        run(flagged)
    assert run(flagged, good_quality=[0]).tables["snapshots"]["measurements"] == [81, 82, 82]


def test_a_status_between_scans_takes_effect_at_the_next(run, readings):
    opened = {
        "kind": "status",
        "bus": 12,
        "to_bus": 13,
        "value": 0,
        "timestamp": START + pd.Timedelta("5min"),
    }
    export = pd.concat([readings.drop(columns="snapshot"), pd.DataFrame([opened])])
    assert run(export, bad_data="keep").tables["branches"]["in_service"][18::20] == [True, True, False]


def test_a_sum_that_lacks_an_element_is_not_used(run, readings):
    load = (readings.kind == "p") & (readings.bus == 3)
    halves = [
        readings[load].assign(value=readings.value[load] / 2, element=name, tag=name)
        for name in ("mill", "town")
    ]
    result = run(pd.concat([readings[~load], halves[0], halves[1][:2]]))
    assert (result.tables["snapshots"]["measurements"], result.estimate["rejected"]) == ([82, 82, 81], [])


def test_zero_injections_from_the_case_make_a_bus_observable_and_can_be_wrong(estimate, save):
    rows = [row for row in scan_of(solved("ieee14")) if row["bus"] not in (7, 8) and row.get("to_bus") != 8]
    assert estimate(measurements=save(rows)).estimate["unobservable"] == [8]
    result = estimate(measurements=save(rows), zero_injections=True)
    assert result.estimate["vm"] == pytest.approx(solved("ieee14")["bus"][:, 7], abs=1e-6)


def test_currents_loading_losses_and_violations(estimate, save, tmp_path):
    truth = solved("ieee30")
    truth["branch"][:2, 5] = 150
    tables = estimate(
        case=write_case(tmp_path / "a.m", truth), measurements=save(scan_of(truth)), areas=3
    ).tables
    flows, line = truth["branch"][:, 13:17], pd.DataFrame(tables["branches"]).iloc[0]
    assert line.i_from_ka == pytest.approx(np.hypot(*flows[0, :2]) / (3**0.5 * 132 * 1.06))
    assert line.loading_percent == pytest.approx(np.hypot(*flows[0, :2]) / 1.5)
    assert tables["snapshots"]["losses_mw"] == pytest.approx([17.557], abs=1e-3)
    assert (tables["buses"]["vm_kv"][0], tables["buses"]["p_mw"][4]) == pytest.approx((139.92, -94.2))
    assert list(zip(*map(tables["violations"].get, ("kind", "bus", "to_bus")), strict=True)) == [
        ("high voltage", 11, None), ("high voltage", 13, None), ("overload", 1, 2),
    ]  # fmt: skip


def test_the_chi_square_test_has_the_textbook_degrees_of_freedom(estimate):
    from scipy.stats import chi2

    result = estimate(snapshots=4)
    snapshots = result.tables["snapshots"]
    assert snapshots["degrees_of_freedom"] == [82 - 27] * 4
    assert snapshots["chi_square_limit"][0] == pytest.approx(chi2.isf(0.01, 55))
    assert snapshots["chi_square"][-1] == pytest.approx(result.metrics["cost"])


def test_planted_errors_are_listed_with_their_areas(estimate):
    result = estimate(gross_errors=2)
    planted = result.tables["gross_errors"]
    assert (planted["row"], planted["found"]) == (result.estimate["gross_errors"], [True, True])
    assert planted["area"] == [result.tables["buses"]["area"][bus - 1] for bus in planted["bus"]]


def test_a_column_of_numbers_that_cannot_be_read_is_no_set_of_dead_meters(run, readings):
    with pytest.raises(InputError, match="column 'value'"):
        run(readings.assign(value=readings.value.astype(str).where(readings.kind != "p", "12.5 MW")))


def test_negatives_in_brackets_are_not_skipped_as_dead_meters(run, readings):
    export = readings[["timestamp", "tag"]].assign(value=[f"({-x})" if x < 0 else x for x in readings.value])
    with pytest.raises(InputError, match=r"export\.csv, line .*column 'value': '\("):
        run(export)


def test_a_fault_of_the_tag_map_is_not_laid_to_the_export(estimate, readings, tmp_path):
    readings[["timestamp", "tag", "value"]].to_csv(tmp_path / "export.csv", index=False)
    (tmp_path / "tags.csv").write_text("tag,kind,bus,sigma\nRTU.0,volts,1,0.004\n")
    with pytest.raises(InputError, match=r"the tag map, tag RTU\.0, column 'kind': 'volts'"):
        estimate(measurements=tmp_path / "export.csv", tags=tmp_path / "tags.csv")
