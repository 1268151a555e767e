"""Results as JUnit XML: a suite for each scenario, a case for each algorithm."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, ParseError, SubElement, parse

from node_agent.errors import InputError
from orchestrator.common.formatting import printable
from orchestrator.core.results import RunResult

Case = tuple[str, float, list[str]]  # name, seconds, failures


def write_junit(path: Path, runs: Sequence[RunResult], unfinished: Sequence[str] = ()) -> None:
    """Each of the `unfinished` scenarios is a failure, so that a run that dies never leaves a pass behind."""
    root = Element("testsuites")
    for run in runs:
        cases: list[Case] = [(one.label, one.seconds, one.failures) for one in run]
        _add_suite(root, run.name, [*cases, ("run", 0.0, ["interrupted"])] if run.interrupted else cases)
    for name in unfinished:
        _add_suite(root, name, [("run", 0.0, ["did not finish"])])
    try:
        if path.is_file() and path.stat().st_size and not _is_junit(path):
            raise InputError(f"{path}: is not JUnit XML, so it is not replaced; choose another file")
        path.parent.mkdir(parents=True, exist_ok=True)
        ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
    except OSError as error:
        raise InputError(f"{path}: cannot write JUnit XML there: {error.strerror}") from error


def _add_suite(root: Element, name: str, cases: Sequence[Case]) -> None:
    failed, name = sum(bool(failures) for _, _, failures in cases), printable(name)
    suite = SubElement(root, "testsuite", name=name, tests=str(len(cases)), failures=str(failed))
    for label, seconds, failures in cases:
        case = SubElement(suite, "testcase", classname=name, name=printable(label), time=f"{seconds:.3f}")
        if failures:
            SubElement(case, "failure", message=printable("; ".join(failures)))


def _is_junit(path: Path) -> bool:
    try:
        return parse(path).getroot().tag in ("testsuites", "testsuite")
    except ParseError:
        return False
