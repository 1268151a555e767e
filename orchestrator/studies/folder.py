"""A study's folder: writing it, and reading it back."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import tomli_w

from node_agent.errors import InputError
from orchestrator.core import output_folder
from orchestrator.core.output_folder import OutputFolder
from orchestrator.core.results import FORMAT, Table
from orchestrator.core.storage import REPORT, write_csv, write_json
from orchestrator.studies import format_1, report, store
from orchestrator.studies.result import TIMING, StudyResult
from orchestrator.studies.thesis import report as thesis_report
from orchestrator.studies.thesis.result import ThesisResult

Result = StudyResult | ThesisResult

STUDY, SUMMARY = "study.toml", "summary.json"
_COMMON = (REPORT, SUMMARY, "trials.csv", "timings.csv")
SWEEP_FILES = (*_COMMON, STUDY, "curves.csv", "comparison.csv", "comparison.md", "comparison.tex")
THESIS_FILES = (*_COMMON, "claims.csv", "claims.md", "claims.tex", "table-5.1.md", "table-5.1.tex")


def holds_study(path: Path) -> bool:
    return any((path / name).exists() for name in (store.FILE, "timings.csv"))


@contextmanager
def reserved(
    path: Path, force: bool, files: Collection[str], inputs: Collection[Path] = ()
) -> Iterator[OutputFolder]:
    """Hold a folder in which these files may be written. It must be empty or a study's, unless `force`."""

    def recognise(path: Path) -> list[str]:
        return format_1.written(path, {*SWEEP_FILES, *THESIS_FILES})

    with output_folder.reserved(path, force or (path / store.FILE).exists(), recognise, inputs) as folder:
        folder.refuse_to_replace(files)
        yield folder


def write(result: Result, path: Path) -> None:
    """Timings have a file of their own, so that trials.csv is the same whenever the study is run."""
    trials = result.trials
    identity = list(trials)[: list(trials).index("status")]
    write_csv(path / "timings.csv", {name: trials[name] for name in (*identity, TIMING) if name in trials})
    write_csv(path / "trials.csv", {name: trials[name] for name in trials if name != TIMING})
    if isinstance(result, StudyResult):
        write_csv(path / "comparison.csv", result.comparison())
        write_csv(path / "curves.csv", result.curves())
        tables = {"comparison": result.text_table()}
    else:
        write_csv(path / "claims.csv", result.table())
        tables = {name: one for own in result.findings for name, one in own.tables.items()}
        tables["claims"] = result.text_table()
    for name, table in tables.items():
        (path / f"{name}.md").write_text(table.markdown(), encoding="utf-8")
        (path / f"{name}.tex").write_text(table.latex(), encoding="utf-8")
    write_json(path / SUMMARY, msgspec.structs.replace(result, trials={}, out=None))
    _write_report(result, path)


def study_file(result: StudyResult, out: Path, has_paths: bool) -> str:
    """As it is saved in `out`. If its files and `out` are under the working folder, all can move."""
    home, table = Path(result.folder), result.study
    if has_paths:
        together = all(one.is_relative_to(Path.cwd()) for one in (home, out.resolve()))
        table = {"folder": os.path.relpath(home, out.resolve()) if together else str(home), **table}
    return tomli_w.dumps(table)


def load_study(folder: str | Path) -> Result:
    """Read a study's folder back into the object that `study` returned."""
    path = Path(folder) / SUMMARY
    try:
        summary = msgspec.json.decode(path.read_bytes(), type=dict)
        if summary.get("format") != FORMAT:
            raise InputError(f"{path}: has format {summary.get('format')}; this release reads {FORMAT}")
        result: Result = msgspec.convert(format_1.with_charts(summary), Result)
    except (OSError, msgspec.MsgspecError) as error:
        raise InputError(f"{path}: {error}; `consensor study` with this --out finishes the study") from error
    result.out, result.trials = Path(folder), _trials(Path(folder))
    if isinstance(result, StudyResult):
        format_1.rank(result)
    return result


def rebuild_report(path: Path) -> Path:
    result = load_study(path)
    with reserved(path, True, [REPORT]) as folder:
        folder.save(lambda staging: _write_report(result, staging), replace_all=False)
    return path / REPORT


def _write_report(result: Result, path: Path) -> None:
    html = report.render(result) if isinstance(result, StudyResult) else thesis_report.render(result)
    (path / REPORT).write_text(html, encoding="utf-8")


def _trials(folder: Path) -> Table:
    """Nothing, if the tables are gone or were edited out of shape; the summary does not need them."""
    import pandas

    try:
        trials, timings = (
            pandas.read_csv(
                folder / name,
                dtype={"algorithm": str},
                keep_default_na=False,
                na_values=[""],
                float_precision="round_trip",
            )
            for name in ("trials.csv", "timings.csv")
        )
    except (OSError, ValueError):
        return {}
    frame = trials.join(timings.filter([TIMING])).replace(r"^'(?=\s*[=+@-]|[\t\r])", "", regex=True)
    return {
        str(name): own
        for name, own in frame.astype(object).where(frame.notna(), None).to_dict("list").items()
    }
