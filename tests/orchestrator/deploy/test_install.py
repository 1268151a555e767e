"""The kits' install scripts, in a container dressed up as the systems that need more than Debian does."""

import re

import pytest

from orchestrator.deploy import engine as docker_engine

#: NumPy cannot load until OpenBLAS is installed, as on 32-bit Raspberry Pi OS, and AppArmor is as Ubuntu's.
SCRIPT = """set -e; cd /opt; chmod +x stubs/*; PATH=/opt/stubs:$PATH
id mosquitto >/dev/null 2>&1 || useradd --system --user-group mosquitto
groupadd i2c; groupadd gpio
mkdir -p /etc/apparmor.d/local; touch /etc/apparmor.d/mosquitto
printf '/own/rule r,' >/etc/apparmor.d/local/mosquitto
sh brokers/1/install.sh; sh brokers/1/install.sh
PYTHONPATH=/opt/unloadable sh devices/0/install.sh
cat /etc/apparmor.d/local/mosquitto; id -nG consensor
"""
STAND_INS = {
    "unloadable/numpy.py": b"raise ImportError('libopenblas.so.0: cannot open shared object file')",
    "stubs/apt-get": b'#!/bin/sh\necho "apt-get $*"; rm -r /opt/unloadable',
    "stubs/apparmor_parser": b'#!/bin/sh\necho "apparmor_parser $*"',
    "stubs/aa-enabled": b"#!/bin/sh",
    "stubs/systemctl": b"#!/bin/sh",
}


@pytest.mark.slow
def test_they_add_openblas_the_sensors_groups_and_one_apparmor_rule(consensor, engine, project, tmp_path):
    (tmp_path / "one.toml").write_text('network = { nodes = 1 }\nproblem = { kind = "average" }')
    assert consensor("provision", "one.toml", "--out=fleet").returncode == 0
    folder = tmp_path / "fleet"
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    base = re.search(r"^FROM (.*)", (project / "Dockerfile").read_text(), re.M)[1]
    device = engine.containers.create(base, ["sh", "-c", SCRIPT])
    try:
        device.put_archive("/opt", docker_engine.archive(files | STAND_INS))
        device.start()
        status, output = device.wait(timeout=600)["StatusCode"], device.logs().decode()
    finally:
        device.remove(force=True)
    assert status == 0 and "apt-get install --yes libopenblas0-pthread" in output, output
    assert "apparmor_parser --replace /etc/apparmor.d/mosquitto" in output
    *_, own, added, groups = output.splitlines()
    assert (own, added) == ("/own/rule r,", "/etc/consensor-broker/{,*} rwk,")
    assert set(groups.split()) == {"consensor", "dialout", "gpio", "i2c"}
