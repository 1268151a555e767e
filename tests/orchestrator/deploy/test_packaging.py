"""The agent-only package and the container files, as text and through pip."""

import json
import re
import subprocess
import sys
import tomllib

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
