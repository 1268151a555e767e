"""The agent-only package and the container files, as text and through pip."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tomllib
import venv

import pytest
import yaml

from orchestrator.deploy import containers, engine

NEEDS = {"numpy", "scipy", "paho-mqtt", "msgspec"}


def test_the_agent_package_is_the_same_release_with_four_of_the_same_dependencies(project):
    whole, agent = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (project, project / "node_agent")
    )
    assert {re.split(r"[<>=]", need)[0] for need in agent["dependencies"]} == NEEDS
    assert set(agent["dependencies"]) <= set(whole["dependencies"])
    assert (agent["version"], agent["requires-python"]) == (whole["version"], whole["requires-python"])
    assert agent["scripts"].items() <= whole["scripts"].items()


def test_compose_and_the_docker_runner_use_the_same_images_and_limits(project):
    services = yaml.safe_load((project / "compose.yaml").read_text())["services"]
    limits = services["agent"]["deploy"]["resources"]["limits"]
    assert services["broker"]["image"] == engine.BROKER_IMAGE
    assert limits["cpus"] == f"${{AGENT_CPUS:-{containers.AGENT_CPUS}}}"
    assert limits["memory"] == f"${{AGENT_MEMORY:-{containers.AGENT_MEMORY}}}"
    bases = [
        re.findall(r"^FROM .*", (project / at / "Dockerfile").read_text(), re.M) for at in (".", "node_agent")
    ]
    assert bases[0] == bases[1]


@pytest.mark.slow
@pytest.mark.parametrize("removed", ["consensor", "consensor-agent"])
@pytest.mark.parametrize(
    "order", [(".", "node_agent"), ("node_agent", ".")], ids=["full first", "agent first"]
)
def test_both_distributions_install_together_and_either_survives_the_other(project, tmp_path, order, removed):
    def run(program, *arguments):
        command, environment = [tmp_path / "bin" / program, *arguments], {"PATH": os.defpath}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True, timeout=120)

    def pip(*arguments):
        command = [sys.executable, "-m", "pip", "--quiet", "--python", tmp_path / "bin/python", *arguments]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": ""}, check=True, timeout=600)

    venv.create(tmp_path, symlinks=True)
    for folder in order:
        pip("install", "--no-deps", project / folder)
    (site,) = tmp_path.glob("lib/*/site-packages")
    (site / "z-dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert "--broker" in run("consensor-agent", "--help")
    pip("uninstall", "--yes", removed)
    assert run("python", "-c", "import node_agent.agent.loop as m; print(m.__file__)").startswith(str(site))
    assert "--broker" in run("python", "-m", "node_agent", "--help")
    if removed == "consensor-agent":
        assert run("python", "-c", "import consensor; print(consensor.__file__)").startswith(str(site))
        assert "converged" in run("consensor", "run", "testbed", "--on=mqtt", "--agents=2")


@pytest.mark.slow
@pytest.mark.parametrize("python", ["3.11", "3.13"])
def test_the_agent_resolves_to_wheels_for_a_raspberry_pi(project, tmp_path, python):
    """Raspberry Pi OS has Python 3.11 in Bookworm, with glibc 2.36, and 3.13 in Trixie."""
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 37)]
    command = [sys.executable, "-m", "pip", "install", "--dry-run", "--quiet", "--report=-", *platforms]
    command += [f"--python-version={python}", "--only-binary=:all:", "--target", tmp_path, "./node_agent"]
    report = json.loads(subprocess.check_output(command, cwd=project, timeout=600))
    files = {one["metadata"]["name"]: one["download_info"]["url"] for one in report["install"]}
    assert files.keys() == NEEDS | {"consensor-agent"}
    assert all(re.search(r"(aarch64|none-any)\.whl$", files[name]) for name in NEEDS)
