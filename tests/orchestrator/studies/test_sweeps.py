import csv
import json

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

import orchestrator
from orchestrator.figures.tables import TextTable
from orchestrator.studies import bundled, definition, folder

NASTY = "=<b>a|b</b> *c* $_1 \\input{x} 5% [l](u)"
SCENARIO = {
    "rounds": 60,
    "trials": 3,
    "network": {"nodes": 8},
    "problem": {"kind": "average"},
    "algorithms": [{"name": "consensus", "label": NASTY}, {"name": "tree-average", "rounds": 2000}],
}
STUDY = SCENARIO | {
    "sweep": {"faults": {"link_loss": [0, 0.3]}, "network.kind": ["ring", "geometric"]},
    "compare": {"baseline": "tree-average", "metrics": ["reference_gap", "bytes"]},
}


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return orchestrator.study(STUDY, out=tmp_path_factory.mktemp("study"), workers=1)


def test_each_point_is_what_a_plain_run_gives(result):
    assert len(result.rows) == 8
    for row in result.rows:
        plain = orchestrator.run(SCENARIO, overrides=row.point)[row.label]
        assert row.figures["bytes"].mean == pytest.approx(plain.bytes)
        assert row.figures["msd_db"].mean == pytest.approx(plain.metrics["msd_db"])
        assert row.curve["mean"][-1] == pytest.approx(plain.metrics["reference_gap"])


def test_the_comparison_follows_from_the_tidy_trials(result):
    trials = result.to_dataframe(trials=True)
    means = trials.groupby(["faults.link_loss", "network.kind", "algorithm"])["bytes"].mean()
    rows = [row for row in read(result.out / "comparison.csv") if row["metric"] == "bytes"]
    assert len(read(result.out / "trials.csv")) == len(trials) == 24
    assert len(rows) == 8
    for row in rows:
        at = means[float(row["faults.link_loss"]), row["network.kind"]]
        own = at[row["algorithm"].removeprefix("'")]
        assert float(row["low"]) <= float(row["mean"]) == pytest.approx(own)
        assert float(row["difference"] or 0) == pytest.approx(own - at["tree-average"])


def test_the_verdict_names_a_leader_only_where_the_trials_show_one(result):
    trials = result.to_dataframe(trials=True).groupby(["faults.link_loss", "network.kind", "algorithm"])
    gaps = trials["reference_gap"].apply(list)
    for row in result.rows:
        second = gaps[*row.point.values(), NASTY if row.label != NASTY else "tree-average"]
        test = stats.ttest_rel(*np.log(np.maximum([gaps[*row.point.values(), row.label], second], 1e-14)))
        assert row.leads == (test.confidence_interval().high < 0)


def test_users_text_stays_text(result):
    html = MarkdownIt("commonmark").enable("table").render((result.out / "comparison.md").read_text())
    assert ">=&lt;b&gt;a|b&lt;/b&gt; *c* $_1 \\input{x} 5% [l](u)</td>" in html
    assert r"\$\_1 \textbackslash{}input\{x\} 5\% {[}l{]}(u)" in (result.out / "comparison.tex").read_text()
    assert read(result.out / "trials.csv")[0]["algorithm"] == "'" + NASTY
    assert "<b>a|b" not in (result.out / "report.html").read_text()


def test_a_line_break_cannot_leave_a_cell_or_a_comment():
    grid = TextTable(["a"], [["x\n\\evil"]], caption="y\n\\evil")
    assert not any(line.startswith("\\evil") for line in grid.latex().splitlines())
    assert len(grid.markdown().splitlines()) == 5


def test_the_folder_repeats_the_study_and_rebuilds_its_report(result):
    before = {name: (result.out / name).read_bytes() for name in ("report.html", "comparison.csv")}
    (result.out / "report.html").unlink()
    assert folder.rebuild_report(result.out).read_bytes() == before["report.html"]
    seen = []
    orchestrator.study(
        result.out / "study.toml", out=result.out, workers=1, progress=lambda *at: seen.append(at)
    )
    assert seen == [(24, 24)]
    assert (result.out / "comparison.csv").read_bytes() == before["comparison.csv"]
    assert json.loads((result.out / "summary.json").read_text())["format"] == 1


def test_points_share_random_numbers_and_runs_that_are_the_same():
    """Each point's nodes hold the same values, and the swept key means nothing to the second algorithm."""
    algorithms = [{"name": "consensus"}, {"name": "tree-average"}]
    seen = []
    found = orchestrator.study(
        SCENARIO | {"algorithms": algorithms, "rounds": 200},
        sweep={"algorithms.consensus.rounds": [1, 5], "faults.link_loss,faults.sleep": [0.0, 0.1]},
        workers=1,
        progress=lambda done, total: seen.append(total),
    )
    assert set(seen) == {3 * (4 + 2)}
    starts = {row.curve["mean"][0] for row in found.rows if row.label == "consensus"}
    assert len(starts) == 1


def test_divergence_is_a_finding_but_a_broken_expectation_fails(consensor, tmp_path):
    (tmp_path / "lms.toml").write_text(
        'rounds = 300\n[network]\nnodes = 4\n[problem]\nkind = "linear"\n[[algorithms]]\nname = "atc-lms"\n'
    )
    arguments = "study", "lms.toml", "--sweep", "algorithms.0.step_size=0.05,9", "--trials", 2, "--workers", 1
    done = consensor(*arguments)
    assert (done.returncode, done.stderr) == (0, "")
    assert "2 diverged" in done.stdout
    done = consensor(*arguments, "--set", "expect.msd_db.max=0")
    assert done.returncode == 1
    assert "4 of 4 runs are already" in done.stderr
    assert "FAILED atc-lms at algorithms.0.step_size = 9: msd_db is" in done.stdout


@pytest.mark.parametrize(
    ("more", "messages"),
    [
        ({"sweep": {"faults.link_los": [0, 0.1]}}, ["did you mean 'link_loss'"]),
        ({"sweep": {"faults.sleep": [0, 2], "seed": [1, -1]}}, ["seed = -1: seed", "faults.sleep = 2"]),
        (
            {"sweep": {"seed": 3, "rounds": []}, "compare": {"base": 1}},
            ["sweep.seed", "sweep.rounds", "baseline"],
        ),
        ({"sweep": {"seed": [1, 1]}}, ["appears twice"]),
        ({"sweep": {"seed": [1], "rounds,seed": [2]}}, ["seed is swept twice"]),
        ({"sweep": [1]}, ["expected a table"]),
        ({"sweep": {"seed": list(range(200)), "rounds": list(range(200))}}, ["40,000 combinations"]),
        ({"sweep": {"seed": list(range(10))}, "trials": 100_000}, ["2,000,000 runs"]),
        ({"compare": {"metrics": ["byte"], "baseline": "tree"}}, ["'bytes'", "unknown algorithm"]),
    ],
)
def test_every_problem_is_named_once(more, messages):
    with pytest.raises(orchestrator.InputError) as caught:
        definition.load(SCENARIO | more)
    assert len(caught.value.problems) == len(messages)
    assert all(part in problem for part, problem in zip(messages, caught.value.problems, strict=True))


def test_a_point_that_cannot_run_is_refused_before_any_work(tmp_path):
    with pytest.raises(
        orchestrator.InputError, match=r"at network.radio_range = 0: network: is disconnected"
    ):
        orchestrator.study(SCENARIO, sweep={"network.radio_range": [20, 0]}, out=tmp_path / "out", workers=1)
    assert not (tmp_path / "out").exists()


def test_a_whole_table_can_be_swept_and_a_key_within_it():
    sweep = {"faults.idle": [0.5], "faults": [{}, {"sleep": 0.2}]}
    faults = [point.scenario.spec.faults for point in definition.load(SCENARIO, sweep).points]
    assert [(one.sleep, one.idle) for one in faults] == [(0, 0.5), (0.2, 0.5)]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("k=0,0.5", [0, 0.5]),
        ("k=[1, 2]", [1, 2]),
        ("k=ring, lattice", ["ring", "lattice"]),
        ("k=auto,3", ["auto", 3]),
        ("k=[1],[2,3]", [[1], [2, 3]]),
    ],
)
def test_values_on_the_command_line(text, values):
    assert definition.parse_axis(text) == ("k", values)


@pytest.mark.parametrize("name", bundled())
def test_bundled_studies_load(name):
    assert len(definition.load(name).points) > 1


@pytest.mark.slow
@pytest.mark.parametrize("name", bundled())
def test_bundled_studies_run(name):
    found = orchestrator.study(name)
    assert not found.failures
    assert all(row.figures["reference_gap"].mean < 1e-6 for row in found.rows if row.label.startswith("tree"))
