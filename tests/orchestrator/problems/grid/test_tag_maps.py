"""One export means the same to a run, to an estimator and to an area that takes its own scans."""

from types import SimpleNamespace

import pandas as pd
import pytest

from node_agent.algorithms.grid.bases.stored import area_data
from node_agent.algorithms.grid.scans.feed import ScanFeed
from node_agent.errors import InputError
from orchestrator.core.experiment import Experiment
from orchestrator.estimators.grid import GridEstimator
from orchestrator.scenario import loading
from tests.node_agent.algorithms.grid.power_flows import scan_of, solved

LOAD_MW = 94.2  # at bus 3 of IEEE 14


@pytest.fixture(scope="module")
def meters():
    """An exact scan, with the load at bus 3 in two parts at the end."""
    rows = [row for row in scan_of(solved("ieee14")) if (row["kind"], row["bus"]) != ("p", 3)]
    rows = [row | {"tag": f"RTU.{at}"} for at, row in enumerate(rows)]
    part = {"kind": "p", "bus": 3, "sigma": 0.5, "unit": "MW"}
    parts = {"mill": 60.0, "town": LOAD_MW - 60}
    return pd.DataFrame(
        rows + [part | {"tag": tag, "element": tag, "value": -mw} for tag, mw in parts.items()]
    )


@pytest.fixture
def tags(meters, tmp_path):
    meters.drop(columns="value").to_csv(tmp_path / "tags.csv", index=False)
    return tmp_path / "tags.csv"


@pytest.fixture
def run(estimate, tags, tmp_path):
    def on(export):
        export.to_csv(tmp_path / "export.csv", index=False)
        return estimate("central-wls", measurements=tmp_path / "export.csv", tags=tags).tables

    return on


def live(**keys):
    problem = {"kind": "grid", "areas": 1, **keys}
    return ScanFeed(Experiment(loading.load({"problem": problem})).first.instance.sensor_data(0))


def handed_over(feed, export):
    records = [SimpleNamespace(time=0, fields=fields) for fields in export.to_dict("records")]
    updates = [feed.update(records, 1.8e9), feed.update([], 1.8e9 + 3)]
    feed.results(SimpleNamespace(settled=True, details={}))
    return area_data(updates[1] or feed.update([], 1.8e9 + 4) or updates[0])


def test_an_element_that_the_map_lists_is_needed_though_it_has_no_row(run, meters, tags):
    export = meters[["tag", "value"]].assign(timestamp="2026-03-01 10:00")
    assert run(export)["snapshots"]["measurements"] == [82]
    assert run(export[:-1])["snapshots"]["measurements"] == [81]
    state = GridEstimator("ieee14", tags=tags).update(export[:-1])
    assert state.skipped == {"another element of its bus has no reading": 1}
    assert state.buses.p_mw[2] == pytest.approx(-LOAD_MW)
    assert len(handed_over(live(tags=str(tags)), export[:-1]).kind) == 81


def test_an_estimator_needs_the_elements_of_earlier_scans(meters):
    estimator = GridEstimator("ieee14")
    counts = [estimator.update(meters[:end]).summary["measurements"] for end in (83, 82, 82, 83)]
    assert counts == [82, 81, 81, 82]


def test_a_sigma_is_in_the_unit_of_the_table_that_gives_it(run, meters, tags):
    export = meters[["tag", "value"]].assign(unit=None, sigma=None)
    export.loc[81, ["value", "unit"]] = -60_000, "kW"  # the map gives it 0.5 MW
    export.loc[82, ["value", "unit", "sigma"]] = -34_200, "kW", 1200
    total = pd.DataFrame(run(export)["measurements"]).iloc[-1]
    assert (total.unit, total.value, total.sigma) == ("kW", pytest.approx(-94_200), pytest.approx(1300))
    tags.write_text(tags.read_text().replace("MW", "kV"))
    with pytest.raises(InputError, match="the tag map, whose unit does not suit"):
        run(export)


@pytest.mark.parametrize("clock", ["23:45:00", "234500"])
@pytest.mark.parametrize("columns", [["Date", "Time"], ["timestamp", "Date"]])
def test_a_date_and_a_time_of_day_are_joined(run, meters, columns, clock):
    def scan(date):
        return meters.assign(**{name: date if name == "Date" else clock for name in columns})

    export = pd.concat([scan("2026-03-02"), scan("2026-03-01")])
    wide = export.pivot(index=columns, columns="tag", values="value").reset_index()
    for table in (export, wide):
        assert run(table)["snapshots"]["snapshot"] == ["2026-03-01 23:45:00", "2026-03-02 23:45:00"]
    minute = pd.Timestamp("2026-03-01 23:45").timestamp() / 60
    assert handed_over(live(), export).scan.tolist() == [minute, minute + 1440]
    assert GridEstimator("ieee14").update(scan("2026-03-01")).status == "converged"
    with pytest.raises(InputError, match="several snapshots"):
        GridEstimator("ieee14").update(export)


def test_a_quality_flag_is_read_word_by_word(meters):
    good = ["Good", "GOOD", "GoodLocalOverride", "Good_NonSpecific", "Good (0)", "valid", "OK", "good=true"]
    bad = ["good=false", "good = 0", "valid: no", "not good", "NotValid", "Validation failed", "OK, stale"]
    flagged = meters.assign(quality=pd.Series(good + bad))
    rows = GridEstimator("ieee14").update(flagged).measurements.row
    assert sorted(set(range(1, 83)) - set(rows)) == list(range(9, 16))
    with pytest.raises(InputError, match="'Validation pending' may mean good or bad"):
        GridEstimator("ieee14").update(meters.assign(quality="Validation pending"))


def test_values_by_tag_may_be_flagged(meters, tags):
    values = dict(zip(meters.tag, meters.value, strict=True)) | {"RTU.5.quality": "bad"}
    assert GridEstimator("ieee14", tags=tags).update(pd.DataFrame([values])).skipped == {"bad quality": 1}


def test_a_missing_tag_is_not_laid_to_the_map(run, meters):
    with pytest.raises(InputError, match=r"export\.csv, line 2, 3, .*column 'tag': it is missing"):
        run(meters[["tag", "value"]].assign(tag=""))


def test_a_time_of_day_alone_orders_the_scans(run, meters):
    export = pd.concat([meters.assign(DateTime=clock) for clock in ("10:01", "10:00")])
    assert run(export)["snapshots"]["snapshot"] == ["10:00", "10:01"]


def test_an_empty_cell_does_not_replace_an_areas_reading(meters, tags):
    export = meters.assign(timestamp=[f"2026-03-01 10:00:0{at % 3}" for at in meters.index])
    wide = export.pivot(index="timestamp", columns="tag", values="value").reset_index()
    assert len(handed_over(live(tags=str(tags)), wide).kind) == 82
