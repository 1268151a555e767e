"""Runs the commands and code that the manual shows.

On each page, a block whose first line is `# name.ext` is saved as that file. Then each `sh` block, and each
other `python` block, runs in order. A `console` block shows what needs devices, containers or a long wait;
those commands have tests of their own.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


def blocks_of(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.S | re.M)


def file_name(text):
    return (re.match(r"# ([\w./-]+\.\w+)\n", text) or [None, None])[1]


def programs_of(page):
    return [
        (kind, text) for kind, text in blocks_of(page) if kind in ("sh", "python") and not file_name(text)
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if programs_of(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, request):
    work = tmp_path / "work"
    work.mkdir()
    if any("../shared" in text for _, text in blocks_of(page)):
        (tmp_path / "shared").symlink_to(request.getfixturevalue("shared"))
    for _, text in blocks_of(page):
        if name := file_name(text):
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_text(text)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for kind, text in programs_of(page):
        (work / "example.py").write_text(text)
        python = [sys.executable, *["-m", "pytest"] * ("def test_" in text), "example.py"]
        command = ["bash", "-ec", text] if kind == "sh" else python
        done = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True, timeout=240)
        assert done.returncode == 0, f"{text}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
