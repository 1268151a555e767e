"""The plug-in of docs/plugins.md, taken from the page as it stands."""

import re
import tomllib
from pathlib import Path

import pytest

import orchestrator
from orchestrator.conformance import assert_same_result, check_conformance

PAGE = (Path(__file__).parents[2] / "docs/plugins.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r"```\w+\n# (\S+\.\w+)\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture
def scenario(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path / "admm.toml"


def test_it_is_short_and_finds_the_mean_in_the_simulator_and_over_mqtt(scenario):
    assert len(FILES["admm_average.py"].splitlines()) <= 32
    simulated, live = orchestrator.run(scenario), orchestrator.run(scenario, "mqtt", agents=2)
    assert simulated.passed
    assert live.passed
    assert_same_result(simulated[0], live[0])


def test_it_conforms(scenario):
    check_conformance(scenario, rounds=40, on=())


def test_conformance_catches_state_that_is_kept_outside_the_node(scenario):
    plugin = scenario.with_name("admm_average.py")
    cheat = "        SEEN.append(1)\n        mean = self.mean(local, duals) + len(SEEN)\n"
    text = plugin.read_text().replace("        mean = self.mean(local, duals)\n", cheat)
    plugin.write_text(text + "\nSEEN = []\n")
    with pytest.raises(AssertionError, match="three hosts"):
        check_conformance(scenario, rounds=10, on=())


def test_an_installed_package_needs_no_file(scenario, consensor, monkeypatch, tmp_path):
    declared = tomllib.loads(re.search(r"```toml\n(\[project\..*?)```", PAGE, re.DOTALL)[1])
    [(group, points)] = declared["project"]["entry-points"].items()
    site = tmp_path / "site"
    record = site / "admm-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: admm\nVersion: 1.0\n")
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in points.items())]
    (record / "entry_points.txt").write_text("\n".join(lines))
    scenario.with_name("admm_average.py").rename(site / "admm_average.py")
    scenario.write_text(scenario.read_text().replace('file = "admm_average.py"\n', ""))
    assert consensor("check", scenario).returncode == 2
    monkeypatch.setenv("PYTHONPATH", str(site))
    assert "admm-average" in consensor("list").stdout
    done = consensor("run", scenario, "--on", "mqtt", "--agents", 2)
    assert done.returncode == 0, done.stdout + done.stderr
