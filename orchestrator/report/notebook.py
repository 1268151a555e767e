"""Results in Jupyter, and as pandas DataFrames."""

from typing import TYPE_CHECKING

from markupsafe import Markup

from orchestrator.core.expectations import COSTS
from orchestrator.core.results import RunResult
from orchestrator.core.storage import history_table
from orchestrator.figures import page
from orchestrator.report import pictures, progress, stream, summary, verdict

if TYPE_CHECKING:
    import pandas


def dataframe(run: RunResult, history: bool) -> "pandas.DataFrame":
    """A row for each algorithm, indexed by label, or for each recorded round."""
    import pandas

    if history:
        return pandas.DataFrame(history_table(run))
    rows = [
        {"algorithm": one.algorithm, "status": one.status, **one.metrics}
        | {name: value for name in COSTS if (value := getattr(one, name)) is not None}
        for one in run
    ]
    return pandas.DataFrame(rows, pandas.Index([one.label for one in run], name="label"))


def notebook_html(run: RunResult) -> str:
    charts = page.Page("", "", "", [stream.section(run), progress.section(run), pictures.section(run)]).html()
    blocks = [verdict.banner(run), summary.table(run)]
    return page.render(
        "notebook.html", name=run.name, setting=summary.setting(run), blocks=blocks, charts=Markup(charts)
    )
