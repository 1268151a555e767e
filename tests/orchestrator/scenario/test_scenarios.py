"""Scenario files: what is accepted, and what users are told when it is not."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import orchestrator
from orchestrator import InputError
from orchestrator.core.experiment import Experiment
from orchestrator.scenario import loading

AVERAGE = {"network": {"nodes": 6}, "problem": {"kind": "average"}}


def problems_of(source, overrides=None):
    with pytest.raises(InputError) as caught:
        Experiment(loading.load(source, overrides or {}))
    return caught.value.problems


def test_all_problems_come_at_once(tmp_path):
    path = tmp_path / "bad.toml"
    path.write_text(
        'sead = 3\nrounds = "many"\n[network]\nkind = "rign"\n[problem]\nkind = "average"\ndimensoin = 2\n'
        "[faults]\nlink_loss = 20\nsleep = nan\n[[faults.events]]\ncrash = 1\n"
        '[[algorithms]]\nname = "tree-avrage"\n[[algorithms]]\nname = "consensus"\nbogus = 1\n'
    )
    expected = [
        "sead: unknown key; did you mean 'seed'?",
        "rounds: expected a whole number, got 'many'",
        "network.kind: unknown value 'rign'; did you mean 'ring'?",
        "faults.link_loss: expected a number <= 1.0, got 20",
        "faults.sleep: expected a finite number, got nan",
        "faults.events[1].crash: expected a list, got 1",
        "faults.events[1].round: missing",
        "problem.dimensoin: unknown key; did you mean 'dimension'?",
        "algorithms[1].name: unknown algorithm 'tree-avrage'; did you mean 'tree-average'?",
        "algorithms[2].bogus: unknown key",
    ]
    found = problems_of(path)
    assert len(found) == len(expected)
    assert all(problem.startswith(f"{path}: {start}") for problem, start in zip(found, expected, strict=True))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"faults.events": [{"round": 3, "crash": ["66"]}]}, "no node is called '66'"),
        ({"faults.events": [{"round": 3}]}, "give one of crash"),
        ({"faults.events": [{"round": 3, "crash": [1], "rounds": 9}]}, "rounds: is only for `sleep`"),
        ({"faults.events": [{"round": 3, "partition": [[0, 1], [1, 2]]}]}, "puts 1 on more than one side"),
        ({"faults.events": [{"round": 3, "heal": ["66"]}]}, "heal: no node is called '66'"),
        (
            {
                "network.kind": "ring",
                "faults.events": [{"round": 3, "cut": [[0, 1], [3, 4]]}, {"round": 9, "heal": [[0, 1]]}],
            },
            "heal: ends every cut",
        ),
        ({"algorithms": [{"name": "gossip"}], "algorithms.gosip.rate": 1}, "did you mean 'gossip'"),
        ({"sweep.seed": [1, 2]}, "use `consensor study`"),
        ({"algorithms": [{"name": "tree-em"}]}, "solves mixture problems, not average"),
        ({"algorithms": [{"name": "tree-average"}] * 2}, "give each a different `label`"),
        ({"algorithms": [{"name": "mine", "file": "absent.py"}]}, "absent.py: no such Python file"),
        ({"expect.msd": {"max": 1}}, "did you mean 'msd_db'"),
        ({"expect.msd_db": "low"}, "expected a bound"),
        ({"faults.noise": 0.1}, "tree-average: it cannot work with noise"),
        ({"network.nodes": 10**7}, "network.nodes: expected a whole number <= 200000"),
        ({"network.kind": "positions"}, "network.file: give it"),
        ({"network.nodes.many": 1}, "network.nodes is not a table"),
        ({"problem.kind": "mixtur"}, "did you mean 'mixture'"),
    ],
    ids=str,
)
def test_bad_input_names_its_cause(overrides, message):
    assert message in "\n".join(problems_of(AVERAGE, overrides))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.b=0.3", ("a.b", 0.3)),
        ("a = ring", ("a", "ring")),
        ('a=["x", 1]', ("a", ["x", 1])),
        ("a=b=c", ("a", "b=c")),
    ],
)
def test_an_override_is_toml_or_a_bare_string(text, expected):
    assert loading.parse_override(text) == expected


def test_an_algorithm_is_overridden_by_label_or_position():
    table = {**AVERAGE, "algorithms": [{"name": "consensus"}, {"name": "consensus", "label": "two"}]}
    entries = loading.load(table, {"algorithms.0.rounds": 5, "algorithms.two.rounds": 7}).entries
    assert [entry.rounds for entry in entries] == [5, 7]


def test_the_default_algorithm_can_be_overridden():
    assert loading.load(AVERAGE, {"algorithms.tree-average.rounds": 5}).entries[0].rounds == 5
    assert loading.load(AVERAGE, {"algorithms.0.name": "gossip"}).entries[0].label == "gossip"


def test_a_live_run_needs_an_agent():
    with pytest.raises(InputError, match="at least 1"):
        orchestrator.run(AVERAGE, on="mqtt", agents=-1)


def test_a_scenario_saved_on_windows_is_the_same(tmp_path):
    path = tmp_path / "notepad.toml"
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes('description = "température"\r\n[problem]\r\nkind = "average"\r\n'.encode(encoding))
        assert loading.load(path).spec.description == "température"


VALUES = st.recursive(
    st.one_of(st.integers(-2, 30), st.floats(), st.booleans(), st.text("ab1/", max_size=3)),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "round", "ids"]), inner)
    ),
    max_leaves=3,
)
KEYS = """seed rounds trials network network.kind network.nodes network.side network.radio_range network.file
    problem problem.kind problem.dimension problem.data faults faults.link_loss faults.sleep faults.events
    faults.nodes faults.delay faults.bits faults.link_table device algorithms expect expect.msd_db runtime"""


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.sampled_from(KEYS.split()), VALUES)
def test_any_value_runs_or_is_refused_in_words(key, value):
    try:
        run = orchestrator.run({**AVERAGE, "rounds": 3}, overrides={key: value})
    except InputError as error:
        assert error.problems
    else:
        assert run[0].status in ("budget", "converged")


@pytest.mark.parametrize("name", loading.bundled())
def test_every_bundled_scenario_meets_its_expectations(name):
    scenario = loading.load(name)
    assert scenario.spec.description
    assert scenario.spec.expect or any(entry.expect for entry in scenario.entries)
    assert [(result.label, result.failures) for result in orchestrator.run(scenario) if result.failures] == []


@pytest.mark.parametrize(
    "problem",
    [
        {"kind": "linear", "noise_variance": [0.1, 0.2, 0.3]},
        {
            "kind": "mixture",
            "means": [0, 5],
            "groups": [{"nodes": size, "weights": [1, size]} for size in (1, 2)],
        },
    ],
    ids=["linear", "mixture"],
)
def test_a_generated_problem_may_give_the_size_of_the_network(problem):
    assert Experiment(loading.load({"problem": problem})).first.network.size == 3


def test_choices_and_names_may_be_in_capitals():
    table = {"network": {"kind": "RING"}, "problem": {"kind": "Mixture", "mixing": "Shared"}}
    scenario = loading.load(table | {"algorithms": [{"name": "DEM"}]})
    assert (scenario.spec.network.kind, scenario.kind, scenario.problem.mixing) == (
        "ring",
        "mixture",
        "shared",
    )
    assert scenario.entries[0].algorithm.name == "dem"
