import pytest

from node_agent.status import Status
from orchestrator.studies import ranking
from orchestrator.studies.definition import CompareSpec
from orchestrator.studies.intervals import interval
from orchestrator.studies.rows import Row

NOISE = [1.0, 1.3, 0.8, 1.1, 0.9, 1.2]


def sentences(trials, broken=(), central=(), status=Status.BUDGET, **compare):
    columns = list(next(iter(trials.values())))
    rows = [
        Row(
            point={},
            label=label,
            statuses={Status.DIVERGED: 1} if label in broken else {status: 6},
            figures={name: interval(name, values) for name, values in own.items()},
            central=label in central,
            **{"differences": {}, "failures": [], "notes": [], "curve": {}},
        )
        for label, own in trials.items()
    ]
    ranking.rank(rows, trials, columns, CompareSpec(**compare))
    return [finding.text for finding in ranking.findings(rows, columns)]


def test_one_bad_trial_of_the_loser_does_not_hide_the_winner():
    trials = {"a": {"reference_gap": [0, 1e-17, 0, 0, 2e-16, 0]}, "b": {"reference_gap": [1e-9] * 5 + [0.1]}}
    assert sentences(trials) == ["a is clearly best in gap to centralised."]


def test_rounding_decides_nothing_and_losers_are_named():
    trials = {"a": {"msd_db": [-400] * 6}, "b": {"msd_db": [-310] * 6}, "c": {"msd_db": NOISE}}
    assert sentences(trials) == ["a and b tie in MSD, and c is clearly worse."]


def test_the_next_column_breaks_a_tie():
    trials = {"a": {"rmse": NOISE, "bytes": [90] * 6}, "b": {"rmse": NOISE[::-1], "bytes": [10] * 6}}
    assert sentences(trials) == [
        "b is best.",
        "a and b tie in RMSE; of the leaders, b is clearly best in bytes.",
    ]


@pytest.mark.parametrize("excuse", ["broken", "central"])
def test_what_broke_or_is_centralised_never_leads(excuse):
    trials = {"a": {"bytes": [1] * 6}, "b": {"bytes": [50] * 6}, "c": {"bytes": [90] * 6}}
    assert sentences(trials, **{excuse: ["a"]}) == ["b is clearly best in bytes."]


def test_more_may_be_better():
    trials = {"a": {"recall": [0.1 * one for one in NOISE]}, "b": {"recall": [0.9] * 6}}
    assert sentences(trials, higher_is_better=["recall"]) == ["b is clearly best in recall."]


def test_stopping_tolerances_decide_nothing():
    trials = {
        "a": {"msd_db": NOISE, "reference_gap": [3e-11] * 6, "bytes": [90] * 6},
        "b": {"msd_db": [one + 1e-7 for one in NOISE], "reference_gap": [8e-10] * 6, "bytes": [10] * 6},
    }
    assert sentences(trials, status=Status.CONVERGED)[0] == "b is best."
