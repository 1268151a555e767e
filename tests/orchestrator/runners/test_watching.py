"""`--watch` on containers and on a fleet: the view follows the run, and what is done in it takes effect."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import orchestrator
from tests.orchestrator.deploy.conftest import beside_engine, engine, new_fleet  # noqa: F401

SCENARIO = """
rounds = 200
network = { kind = "ring", nodes = 3 }
problem = { kind = "linear", dimension = 2 }
algorithms = [{ name = "atc-lms" }]
"""


def watch_and_cut_a_link(folder, prefix, *options):
    command = [*prefix, Path(sys.executable).with_name("consensor"), "run", "scenario.toml", "--out=out"]
    with ExitStack() as stack:
        command += ["--watch", "--watch-at=127.0.0.1:0", *options]
        run = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True))
        stack.callback(run.kill)
        url = next(found[0] for line in run.stdout if (found := re.search(r"http://\S+", line)))
        viewer = [*prefix, sys.executable, "-P", Path(__file__).with_name("viewer.py"), url]
        rounds = json.loads(subprocess.check_output(viewer, timeout=900))
        run.communicate(timeout=120)
    assert run.returncode == 0 and len(rounds) > 2 and rounds[-1] == 200
    live = orchestrator.load_results(folder / "out")[0]
    (event,) = live.details.events
    planned = f'faults = {{ events = [{{ round = {event["round"]}, cut = [["0", "1"]] }}] }}'
    (folder / "planned.toml").write_text(SCENARIO + planned)
    simulated = orchestrator.run(folder / "planned.toml")[0]
    assert live.history["msd_db"] == pytest.approx(simulated.history["msd_db"], abs=1e-9)
    assert live.estimate != orchestrator.run(folder / "scenario.toml")[0].estimate


@pytest.mark.slow
def test_on_docker(tmp_path, beside_engine):  # noqa: F811
    (tmp_path / "scenario.toml").write_text(SCENARIO)
    watch_and_cut_a_link(tmp_path, beside_engine, "--on=docker")


@pytest.mark.slow
def test_on_a_fleet(tmp_path, new_fleet):  # noqa: F811
    with new_fleet(tmp_path, SCENARIO) as fleet:
        fleet.start_broker()
        for node in "012":
            fleet.start_agent(node)
        watch_and_cut_a_link(tmp_path, [], "--on=fleet", "--fleet=fleet")
