import pandas as pd
import pytest

from node_agent.errors import InputError
from orchestrator.estimators.grid import GridEstimator
from tests.node_agent.algorithms.grid.power_flows import scan_of, solved


def frame(truth, *more, **options):
    return pd.DataFrame([*scan_of(truth, **options), *more])


@pytest.mark.parametrize("areas", [1, 4])
def test_it_follows_scans_and_remembers_what_it_was_told(areas):
    estimator = GridEstimator("ieee14", areas=areas)
    truths = [
        solved("ieee14"),
        solved("ieee14", load=1.05),
        solved("ieee14", [2]),
        solved("ieee14", [2], load=0.9),
    ]
    told = [[], [], [{"kind": "status", "bus": 2, "to_bus": 3, "value": 0}], []]
    states = [estimator.update(frame(truth, *more)) for truth, more in zip(truths, told, strict=True)]
    for state, truth in zip(states, truths, strict=True):
        assert (state.status, state.suspect_branches, len(state.rejected)) == ("converged", [], 0)
        assert state.buses[["vm", "va_deg"]].to_numpy() == pytest.approx(truth["bus"][:, 7:9], abs=1e-5)
        assert state.branches.p_from_mw.to_numpy() == pytest.approx(truth["branch"][:, 13], abs=1e-3)


def test_each_scan_is_estimated_as_it_would_be_alone():
    scans = [frame(solved("ieee30", load=1 + at / 20), seed=at) for at in range(6)]
    scans[1].loc[10, "value"] += 0.4
    scans[2] = scans[2].drop(index=range(0, 60, 7))
    scans[3] = frame(solved("ieee30", [5]), seed=3)
    scans[4]["value"] = float("nan")
    estimator = GridEstimator("ieee30", areas=3)
    states = [estimator.update(scan) for scan in scans]
    for state, scan in zip(states, scans, strict=True):
        alone = GridEstimator("ieee30").update(scan)
        assert state.buses.vm.to_numpy() == pytest.approx(alone.buses.vm, abs=1e-7, nan_ok=True)
    assert (states[1].rejected.row.tolist(), states[3].suspect_branches) == ([11], [[2, 6]])
    assert (states[4].status, states[4].skipped) == ("unobservable", {"no value": 172})


def test_values_by_tag(tmp_path):
    scan = frame(solved("ieee14")).assign(tag=lambda rows: "T" + rows.index.astype(str))
    scan.drop(columns="value").to_csv(tmp_path / "tags.csv", index=False)
    state = GridEstimator("ieee14", tags=tmp_path / "tags.csv").update(
        dict(zip(scan.tag, scan.value, strict=True)) | {"T0": 2}
    )
    assert state.rejected.tag.tolist() == ["T0"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda scan: scan.drop(columns="sigma"), "no column 'sigma'"),
        (lambda scan: scan.assign(bus=scan.bus + 1), "row 40, 41, 42, column 'bus': '15' is not a bus"),
        (lambda scan: pd.concat([scan.assign(timestamp=1), scan.assign(timestamp=2)]), "several snapshots"),
        (
            lambda scan: scan.assign(value=scan.value.where(scan.kind == "vm", 100 * scan.value), sigma=1),
            "in MW",
        ),
    ],
)
def test_a_bad_scan_is_refused_and_leaves_no_trace(change, message):
    estimator, scan = GridEstimator("ieee14"), frame(solved("ieee14"))
    with pytest.raises(InputError, match=message):
        estimator.update(change(scan))
    assert estimator.update(scan).status == "converged"


def test_a_meter_that_drops_out_and_returns_is_noticed():
    scan, estimator = frame(solved("ieee14"), seed=0), GridEstimator("ieee14")
    scans = [
        scan,
        scan.assign(sigma=scan.sigma * 2),
        scan.assign(value=scan.value.mask(scan.index == 5)),
        scan,
    ]
    found = [estimator.update(each).summary for each in scans]
    assert [each["measurements"] for each in found] == [82, 82, 81, 82]
    assert found[1]["chi_square"] == pytest.approx(found[0]["chi_square"] / 4)


def test_a_tag_map_may_be_a_frame_and_the_notes_name_what_is_skipped():
    scan = frame(solved("ieee14")).assign(tag=lambda rows: "T" + rows.index.astype(str))
    estimator = GridEstimator("ieee14", tags=scan.drop(columns="value"))
    values = dict(zip(scan.tag, scan.value, strict=True))
    state = estimator.update(values | {"T3": None, "TYPO": 1})
    assert state.buses.vm.to_numpy() == pytest.approx(solved("ieee14")["bus"][:, 7], abs=1e-6)
    assert state.notes[-2:] == ["Skipped (tag not in the tag map): TYPO.", "Skipped (no value): T3."]
    unmatched = estimator.update({f"x{tag}": value for tag, value in values.items()})
    assert unmatched.notes[-1].startswith("Skipped (tag not in the tag map): xT0, xT1,")
    with pytest.raises(InputError, match=r"the tag map.*kind"):
        GridEstimator("ieee14", tags=scan[["tag", "bus"]])
