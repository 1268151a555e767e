"""Results as JUnit XML: a suite for each scenario, a case for each algorithm."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

from node_agent.errors import InputError
from orchestrator.common.formatting import printable
from orchestrator.core.results import RunResult


def write_junit(path: Path, runs: Sequence[RunResult]) -> None:
    root = Element("testsuites")
    for run in runs:
        cases = [(one.label, one.seconds, one.failures) for one in run]
        cases += [("run", 0.0, ["interrupted"])] * run.interrupted
        failed, name = sum(bool(failures) for _, _, failures in cases), printable(run.name)
        suite = SubElement(root, "testsuite", name=name, tests=str(len(cases)), failures=str(failed))
        for label, seconds, failures in cases:
            case = SubElement(suite, "testcase", classname=name, name=printable(label), time=f"{seconds:.3f}")
            if failures:
                SubElement(case, "failure", message="; ".join(failures))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
    except OSError as error:
        raise InputError(f"{path}: cannot write JUnit XML there: {error.strerror}") from error
