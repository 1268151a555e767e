"""Users' tables of measurements and areas."""

import numpy as np
import pytest

import orchestrator
from node_agent.errors import InputError
from orchestrator.problems.grid.figures import findings
from tests.orchestrator.problems.grid.test_case_files import AWKWARD

HEADER = "kind,bus,to_bus,circuit,value,sigma,unit\n"


@pytest.fixture
def awkward(tmp_path):
    (tmp_path / "awkward.m").write_text(AWKWARD)
    return tmp_path / "awkward.m"


def scaled(rows, kinds, factor, **more):
    return [
        {**row, "value": row["value"] * factor, "sigma": row["sigma"] * abs(factor), **more}
        if row["kind"] in kinds
        else row
        for row in rows
    ]


def test_units_give_the_same_estimate(estimate, scan, save, voltages, awkward):
    rows = scan(case=awkward, sensors="hybrid")
    expected = voltages(estimate(case=awkward, measurements=save(rows)))
    for row in rows:
        kv = 20 if row["bus"] in (31, 32) else 110
        unit, factor = {
            "p": ("MW", 100), "pf": ("kW", 1e5), "q": ("MVAr", 100), "qf": ("p.u.", 1), "vm": ("kV", kv),
            "va": ("rad", np.pi / 180), "ia": ("deg", 1), "im": ("A", 1e5 / (3**0.5 * kv)),
        }[row["kind"]]  # fmt: skip
        row.update(unit=unit, value=row["value"] * factor, sigma=row["sigma"] * factor)
    assert {row["unit"] for row in rows} >= {"A", "rad"}
    assert voltages(estimate(case=awkward, measurements=save(rows))) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("kinds", "factor", "message"),
    [
        (("p", "q", "pf", "qf"), 100, "powers seem to be in MW"),
        (("p", "q", "pf", "qf"), 1e5, "powers seem to be in kW"),
        (("p", "q"), -1, "p and q seem to have the wrong sign"),
        (("p",), -1, "p seems to have the wrong sign"),
        (("pf", "qf"), -1, "pf and qf seem to have the wrong sign"),
        (("va", "ia"), np.pi / 180, "in radians"),
        (("vm",), 135, "vm is typically 13"),
        (("vm",), 3**-0.5, "kV are between lines"),
        (("im",), 1e5 / (3**0.5 * 135), "in amperes"),
    ],
)
def test_a_wrong_unit_or_sign_is_named(estimate, scan, save, matpower_cases, kinds, factor, message):
    case = matpower_cases / "case30.m"  # all at 135 kV
    rows = scaled(scan(case=case, sensors="hybrid"), kinds, factor)
    with pytest.raises(InputError, match=rf"scan\.csv.*{message}"):
        estimate(case=case, measurements=save(rows))


def test_all_faulty_rows_are_named_at_once(estimate, awkward, tmp_path):
    faults = {
        "volts,5,,,1,0.01,": "'kind': 'volts' must be one of",
        "vm,6,,,1,0.01,": "'bus': '6' is not a bus",
        "pf,5,,,1,0.01,": "'to_bus': it is needed",
        "p,5,70,,1,0.01,": "'to_bus': '70' is only for",
        "pf,5,31,,1,0.01,": "'to_bus': '31' has no branch",
        "pf,5,70,,1,0.01,": "'circuit': it is needed where several",
        "pf,5,70,4,1,0.01,": "'circuit': '4' is not one",
        "vm,5,,,1,0,": "'sigma': '0' must be above zero",
        "vm,5,,,1,0.01,MW": "'unit': 'MW' does not suit",
        "im,70,12,,-1,0.01,": "'value': '-1' is a magnitude",
        "status,5,70,1,2,,": "'value': '2' is a status",
        "tap,70,12,,1.01,,": "'kind': 'tap' is for a transformer",
    }
    (tmp_path / "scan.csv").write_text(HEADER + "\n".join(faults))
    with pytest.raises(InputError) as refusal:
        estimate(case=awkward, measurements=tmp_path / "scan.csv")
    for line, cause in enumerate(faults.values(), 2):
        assert f"scan.csv, line {line}, column {cause}" in str(refusal.value)


def test_kilovolts_need_a_base_voltage(estimate, tmp_path):
    (tmp_path / "scan.csv").write_text(HEADER + "vm,1,,,140,1,kV\n")
    with pytest.raises(InputError, match="baseKV"):
        estimate(measurements=tmp_path / "scan.csv")


def test_blank_readings_and_dead_equipment_are_skipped_but_keep_their_row_numbers(
    estimate, scan, save, awkward
):
    idle = [
        {"kind": "vm", "bus": 5, "value": "", "sigma": 0.01},
        {"kind": "vm", "bus": 9, "value": 0, "sigma": 0.01},
        {"kind": "pf", "bus": 40, "to_bus": 32, "value": 0.001, "sigma": 0.01},
    ]
    rows = idle + scan(case=awkward)
    rows[3]["value"] += 0.1
    assert estimate(case=awkward, measurements=save(rows)).estimate["rejected"] == [4]


def test_a_european_spreadsheet_reads_as_the_clean_file(estimate, scan, save, tmp_path):
    clean = save(scan())
    header, *lines = clean.read_text().replace(",", ";").replace(".", ",").splitlines()
    text = "\r\n".join(["Scan of 3 May;;", "", header.upper(), *(line.upper() + ";" for line in lines)])
    (tmp_path / "saved.csv").write_bytes(text.encode("utf-8-sig"))
    assert estimate(measurements=tmp_path / "saved.csv").estimate == estimate(measurements=clean).estimate


def test_areas_from_a_table_or_a_list(estimate, save):
    table = save(
        [{"bus": bus, "area": "north" if bus % 2 else "south"} for bus in range(14, 0, -1)], "areas.csv"
    )
    result = estimate(areas=table)  # each is in many pieces
    assert result.tables["buses"]["area"] == ["north", "south"] * 7
    assert result.metrics["reference_gap"] < 1e-9
    with pytest.raises(InputError) as refusal:
        estimate(areas=[[1, 2, 3, 99], [3, *range(5, 15)]])
    assert [problem.split(": ")[-1] for problem in refusal.value.problems] == [
        "bus 99 is not in ieee14", "bus 3 is given two areas", "bus 4 has no area",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        ({"case": "ieee18"}, "did you mean 'ieee118'"),
        ({"case": "absent.m"}, "absent.m"),
        ({"areas": 15}, "from 1 to 14"),
        ({"gross_errors": 83}, "only 82 measurements"),
        ({"snapshots": 10**9}, "limit"),
        ({"measurements": "scan.csv", "gross_errors": 1}, "for generated measurements"),
    ],
)
def test_bad_keys(estimate, problem, message):
    with pytest.raises(InputError, match=message):
        estimate(**problem)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"A": "kA"}, "unit is kA seem to be in A"),
        ({"MW": "kW"}, "unit is kW seem to be in MW"),
        ({"MVAr": "var"}, "unit is var seem to be in MVAr"),
        ({"MW": "kW", "MVAr": "kvar"}, "unit is kW and kVAr seem to be in MW and MVAr"),
    ],
)
def test_a_unit_that_is_wrongly_given_is_named(estimate, scan, save, matpower_cases, wrong, message):
    """Only five of some 180 meters are ammeters."""
    case = matpower_cases / "case30.m"  # all at 135 kV
    rows = scan(case=case) + [row for row in scan(case=case, sensors="pmu") if row["kind"] == "im"][:5]
    units = {"p": ("MW", 100), "q": ("MVAr", 100), "i": ("A", 1e5 / (3**0.5 * 135)), "v": ("pu", 1)}
    for row in rows:
        unit, factor = units[row["kind"][0]]
        row.update(unit=wrong.get(unit, unit), value=row["value"] * factor, sigma=row["sigma"] * factor)
    with pytest.raises(InputError, match=message):
        estimate(case=case, measurements=save(rows))


@pytest.mark.parametrize("dead_at", ["first", "last"])
def test_dead_buses_are_told_with_their_snapshot(scan, save, dead_at):
    whole = scan()
    beyond = [row for row in whole if row["bus"] not in (7, 8) or row["to_bus"] == 9]
    cut = [*beyond, {"kind": "vm", "bus": 8, "value": 0, "sigma": 0.004}]
    rows = [
        row | {"snapshot": name}
        for name in ("first", "last")
        for row in [
            *(cut if name == dead_at else whole),
            {"kind": "status", "bus": 7, "to_bus": 8, "value": int(name != dead_at)},
        ]
    ]
    problem = {"kind": "grid", "measurements": str(save(rows)), "bad_data": "keep"}
    run = orchestrator.run({"problem": problem})
    assert f"De-energised: bus 8 (snapshot {dead_at})." in run.results[0].notes
    verdict = [finding.text for finding in findings(run)]
    assert ("Bus 8 is de-energised in the last snapshot." in verdict) == (dead_at == "last")
