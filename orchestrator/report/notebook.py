"""Results in Jupyter, and as pandas DataFrames."""

from typing import Any

from markupsafe import Markup

from orchestrator.core.expectations import COSTS
from orchestrator.core.results import RunResult
from orchestrator.core.storage import history_table
from orchestrator.figures import page
from orchestrator.report import pictures, progress, verdict

_FRAME = Markup(
    '<iframe sandbox="allow-scripts allow-downloads" title="Charts" srcdoc="{}" '
    'style="width:100%;height:520px;border:1px solid #dde3ea;resize:vertical"></iframe>'
)


def dataframe(run: RunResult, history: bool) -> Any:
    """A row for each algorithm, indexed by label, or for each recorded round."""
    try:
        import pandas
    except ImportError as error:
        raise ImportError("to_dataframe needs pandas: pip install pandas") from error
    if history:
        return pandas.DataFrame(history_table(run))
    rows = [
        {"algorithm": one.algorithm, "status": one.status, **one.metrics}
        | {name: value for name in COSTS if (value := getattr(one, name)) is not None}
        for one in run
    ]
    return pandas.DataFrame(rows, pandas.Index([one.label for one in run], name="label"))


def notebook_html(run: RunResult) -> str:
    """The table is plain HTML, so it survives where scripts are stripped. The charts have a frame to
    themselves, so they need no extension and touch nothing in the notebook."""
    charts = page.document("", "", [progress.section(run), pictures.section(run)])
    heading = page.tag("p", [page.tag("b", run.name), ": ", verdict.setting(run)])
    return str(heading + page.join([verdict.banner(run), verdict.table(run)]) + _FRAME.format(charts))
