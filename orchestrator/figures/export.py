"""Every figure of a page, for a script: as matplotlib or plotly objects, and as files."""

import re
from collections.abc import Iterable, Iterator, Mapping
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import msgspec

from node_agent.arrays import to_json
from node_agent.errors import InputError
from orchestrator.common.section import suggest
from orchestrator.core import output_folder
from orchestrator.figures import browser, page
from orchestrator.figures.charts import Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from plotly import graph_objects

FORMATS = ("svg", "pdf", "png")
_LONGEST_NAME = 60  # letters, each of up to four bytes in a file's name


class Figures(Mapping[str, "Figure"]):
    """Matplotlib figures by name. Each is drawn on first use and then kept, so `save` writes any edits."""

    def __init__(self, blocks: Iterable[page.Block]) -> None:
        self.charts: dict[str, Chart] = {}
        self._drawn: dict[str, Figure] = {}
        for chart in page.charts_of(blocks):
            stem = re.sub(r"[\W_]+", "-", chart.title.lower().replace("'", ""))[:_LONGEST_NAME].strip("-")
            names = (f"{stem}-{number}" if number > 1 else stem or "figure" for number in count(1))
            self.charts[next(name for name in names if name not in self.charts)] = chart

    def __getitem__(self, name: str) -> "Figure":
        if name not in self._drawn:
            self._drawn[name] = _paper().draw(self._chart(name))
        return self._drawn[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.charts)

    def __len__(self) -> int:
        return len(self.charts)

    def __contains__(self, name: object) -> bool:
        return name in self.charts

    def __repr__(self) -> str:
        return f"<figures: {', '.join(self)}>"

    def plotly(self, name: str) -> "graph_objects.Figure":
        """The same figure as a `plotly.graph_objects.Figure`."""
        from plotly.graph_objects import Figure

        drawn = msgspec.json.decode(to_json(browser.plotly(self._chart(name))))
        return Figure(drawn).update_layout(title=drawn["layout"]["meta"]["title"], template="simple_white")

    def save(self, folder: str | Path, format: str = "svg", only: Iterable[str] = ()) -> list[Path]:
        """Write each as `folder/NAME.FORMAT`. Only files that an earlier call wrote are ever replaced."""
        format = format.lower().removeprefix(".")
        if format not in FORMATS:
            raise InputError(f"--format: unknown value {format!r}; {suggest(format, FORMATS)}")
        files = {name: f"{name}.{format}" for name in list(only) or self}
        if unknown := [name for name in files if name not in self]:
            raise InputError(
                *(f"--only: no figure is called {name!r}; {suggest(name, self)}" for name in unknown)
            )
        paper = _paper()

        def write(staging: Path) -> None:
            for name, file in files.items():
                paper.save(self._drawn.get(name) or paper.draw(self.charts[name]), staging / file)

        with output_folder.reserved(Path(folder), force=True) as out:
            out.refuse_to_replace(files.values())
            out.save(write, replace_all=False)
        return [Path(folder, file) for file in files.values()]

    def _chart(self, name: str) -> Chart:
        if name not in self.charts:
            raise KeyError(f"no figure is called {name!r}; {suggest(name, self.charts)}")
        return self.charts[name]


def _paper() -> ModuleType:
    if find_spec("matplotlib") is None:
        raise InputError("figures need matplotlib; install it with `pip install 'consensor[figures]'`")
    from orchestrator.figures import paper

    return paper
