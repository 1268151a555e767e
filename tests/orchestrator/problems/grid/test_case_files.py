"""MATPOWER files: the real ones, the awkward ones, and damaged ones."""

import gzip
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from node_agent.errors import InputError
from orchestrator.problems.grid.formats.ieee import ieee_case
from orchestrator.problems.grid.formats.matlab import interpret
from orchestrator.problems.grid.formats.matpower import parse_case
from orchestrator.problems.grid.loading import read_case

AWKWARD = """\
function net = awkward  % it's got two islands
net.version = '2';  net.baseMVA = 200/2;
%{
net.baseMVA = 1;
%}
net.bus = [
  70 1 20 5 0  0 1 1   0 110 1 1.1 0.9;  % a comment; with [brackets] and 'quotes
   5 3  0 0 0  0 1 1  30 110 1 1.1 0.9
  12 1 30 9 2 10 2 1   0 110 1 ...
                                1.1 0.9;
   9 4  0 0 0  0 2 1   0 110 1 1.1 0.9;
  31, 3, 0, 0, 0, 0, 1, 1, -10, 20, 1, 1.1, 0.9;
  32 1 10 2 0  0 3 1 -10  20 1 1.1 0.9;
  40 1  0 0 0  0 3 1   0  20 1 1.1 0.9;
];
net.gen = [5 0 0 Inf -Inf 1.02 100 1 99 0; 31 0 0 99 -99 1 100 1 99 0];
net.branch = [
   5 70 0.01  0.1  0.02 0 0 0 0    0 0;
  70  5 0.01  0.1  0.02 0 0 0 0    0 1;
   5 70 0.02  0.2  0    0 0 0 0    0 1;
  70 12 0    -0.05 0    0 0 0 0    0 1;
  12  5 0.01  0.3  0    0 0 0 0.98 3 1;
  12  9 0.01  0.1  0    0 0 0 0    0 1;
  31 32 0.1   0.1  0    0 0 0 0    0 1;
  32 40 0.1   0.1  0    0 0 0 0    0 0;
];
net.bus_name = { 'a % b'; 'it''s }' };
"""


def errors_in_sigmas(result):
    table = {
        name: np.array(column, float)
        for name, column in result.tables["buses"].items()
        if name[:2] in ("vm", "va", "tr")
    }
    return max(
        (abs(table[name] - table[f"true_{name}"]) / (table[f"{name}_error"] + 1e-7)).max()
        for name in ("vm", "va_deg")
    )


@pytest.mark.parametrize("areas", ["case", 1, 5])
def test_an_awkward_case_is_estimated(estimate, tmp_path, areas):
    (tmp_path / "awkward.m").write_text(AWKWARD)
    result = estimate(case=tmp_path / "awkward.m", areas=areas)
    assert (result.status, result.estimate["bus"]) == ("converged", [70, 5, 12, 31, 32])
    assert [result.estimate["va_deg"][at] for at in (1, 3)] == pytest.approx([30, -10])
    assert result.tables["branches"]["circuit"] == [1, 2, 3, 1, 1, 1]
    assert result.tables["branches"]["in_service"] == [False] + [True] * 5
    assert errors_in_sigmas(result) < 4
    assert "Bus 9, 40 is out of service" in " ".join(result.notes)


@pytest.mark.parametrize(
    "saved",
    [lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"), lambda text: text.encode("utf-16"),
     lambda text: (text + "% Zürich\n").encode("cp1252"), lambda text: gzip.compress(text.encode())],
)  # fmt: skip
def test_as_people_save_it(tmp_path, saved):
    (tmp_path / "case.m").write_bytes(saved(AWKWARD))
    assert np.array_equal(read_case(tmp_path / "case.m").bus, parse_case(AWKWARD, "").bus)


@pytest.mark.parametrize(
    ("name", "file"),
    [("ieee14", "14"), ("ieee30", "_ieee30"), ("ieee57", "57"), ("ieee118", "118"), ("ieee300", "300")],
)
def test_each_bundled_case_is_the_ieee_network_of_its_name(matpower_cases, name, file):
    ours, theirs = ieee_case(name), read_case(matpower_cases / f"case{file}.m")
    assert ours.bus[:, :6] == pytest.approx(theirs.bus[:, :6])
    assert ours.gen[:, [0, 1, 3, 4, 5]] == pytest.approx(theirs.gen[:, [0, 1, 3, 4, 5]])
    assert np.array_equal(ours.ends, theirs.ends) and ours.admittances == pytest.approx(theirs.admittances)
    if name == "ieee30":
        assert (ours.bus[:, 2].sum(), np.count_nonzero(ours.branch[:, 8])) == (pytest.approx(283.4), 4)


def test_conversions_after_the_matrices_are_honoured(matpower_cases):
    feeder = read_case(matpower_cases / "case33bw.m")  # Baran and Wu: 3715 kW, 2300 kVAr, first line 0.0922 Ω
    assert feeder.bus[:, 2:4].sum(axis=0) == pytest.approx([3.715, 2.3])
    assert feeder.branch[0, 2] == pytest.approx(0.0922 / (12.66**2 / feeder.base_mva))
    loads = read_case(matpower_cases / "case141.m").bus[:, 2:4].sum(axis=0)
    assert loads[0] / np.hypot(*loads) == pytest.approx(0.85)
    assert read_case(matpower_cases / "case533mt_hi.m").base_mva == pytest.approx(50 / 3)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x = [1 -2, 3 - 4 5-6 - 1 +7]", [[1, -2, -1, -2, 7]]),
        ("x = [-2^2 2^-1 2^3^2 1/2*4 (1 -2)]", [[-4, 0.5, 64, 2, -1]]),
        (
            "a = [1 2; 3 4]; x = a; x(2, :) = a(1, [2 1]) .* [10 100]; x = [x; a(2, 1:2)]",
            [[1, 2], [20, 100], [3, 4]],
        ),
        ("x = 1; if 0\n for k = 1:3, x = y(end); end\nelse\n x = 2; end", [[2]]),
        ("define_constants; x = [PD BR_X ANGMIN PF PC1 MU_PMAX 1./2 .5e1]", [[3, 4, 12, 14, 11, 22, 0.5, 5]]),
    ],
)
def test_expressions_mean_what_they_do_in_matlab(text, value):
    assert interpret(text)["x"].tolist() == value


@pytest.mark.parametrize(
    "statement",
    ["disp('hello')", "net = scale_load(2, net);", "for k = 1:3", "net.bus(:, 3) = net.bus(:, 3) * unknown;",
     "net.bus(99, 3) = 0;", "net.branch(2, :) = [];", "net.bus = net.bus';", "x = net.bus * net.bus;",
     "x = 1:1e12;", "x = [1 2; 3];", pytest.param("x = " + "(" * 5000, id="deep"), "return, net.baseMVA = 1;",
     "x = 2i;", "x = [1,,2];", "net = 5;", "other = net;"],
)  # fmt: skip
def test_a_statement_that_cannot_be_honoured_is_refused_by_line(statement):
    with pytest.raises(InputError, match=f"^a.m, line {AWKWARD.count(chr(10)) + 1}: "):
        parse_case(AWKWARD + statement, "a.m")


def test_a_small_file_cannot_ask_for_much_memory():
    with pytest.raises(InputError, match="computes more than"):
        parse_case("a = [1 1];" + "a = [a a];" * 60, "a.m")


def test_every_fault_in_the_network_is_named():
    text = AWKWARD.replace("  40 1  0", "  12 1  0").replace("0.01  0.3", "0 0").replace("[5 0", "[6 0")
    with pytest.raises(InputError) as refusal:
        parse_case(text, "a.m")
    places = [re.match(r"a.m: (.*?):", problem)[1] for problem in refusal.value.problems]
    assert places == ["mpc.bus, row 7", "mpc.gen, row 1", "mpc.branch, row 8", "mpc.branch, row 5"]


PIECES = [
    *"[](){};,:=+-*/^'\"%.~ \n\t\0é0159",
    "...",
    "%{\n",
    "\n%}\n",
    "if ",
    "else",
    "end",
    "1e999",
    "NaN",
    "net.bus",
    "[]",
    "sqrt(",
    "-1",
]


@settings(max_examples=400, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, len(AWKWARD)), st.integers(0, 5), st.sampled_from(PIECES)), max_size=4)
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(edits):
    text = AWKWARD
    for at, removed, piece in edits:
        text = text[:at] + piece + text[at + removed :]
    try:
        case = parse_case(text, "a.m")
    except InputError as error:
        assert all(problem.startswith("a.m") for problem in error.problems)
    else:
        assert np.isfinite(case.admittances).all() and case.connected[case.reference[case.connected]].all()


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*PIECES, "x = ", "x"]), max_size=12))
def test_any_statement_is_honoured_or_refused(pieces):
    try:
        assert parse_case(AWKWARD + "x = [1 2];\nx = " + "".join(pieces), "a.m").base_mva == 100
    except InputError as error:
        assert str(error).startswith("a.m")


def check_matpower_case(estimate, path):
    for algorithm in ("central-wls", "tree-wls"):
        result = estimate(algorithm, case=path, areas=3)
        assert (result.status, path.name) == ("converged", path.name)
        assert result.metrics["reference_gap"] < 1e-6 and errors_in_sigmas(result) < 5.5, path.name


@pytest.mark.parametrize("name", ["16am", "16ci", "33bw", "59", "141", "145", "_RTS_GMLC", "1197", "1888rte"])
def test_difficult_cases_from_a_flat_start(estimate, matpower_cases, name):
    check_matpower_case(estimate, matpower_cases / f"case{name}.m")


@pytest.mark.slow
def test_every_matpower_case(estimate, matpower_cases):
    paths = sorted(matpower_cases.glob("case*.m"))
    assert len(paths) == 78
    for path in paths:
        if len(read_case(path).bus) <= 15_000:
            check_matpower_case(estimate, path)
