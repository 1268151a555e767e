"""From a DataFrame to a figure, in a real Jupyter kernel."""

import nbformat
from nbclient import NotebookClient

CELLS = [
    """
import consensor, networkx as nx, numpy as np, pandas as pd
frame = pd.DataFrame({"node": np.arange(60) % 4, "t": np.arange(60.0)})
SHARE = 0.5
def blend(own, heard):
    return (1 - SHARE) * own + SHARE * np.mean(heard, axis=0)
""",
    """
class Mine(consensor.NodeAlgorithm, frozen=True, kw_only=True):
    name, problem = "mine", "average"
    def init(self, local): return local.data["rows"].mean(axis=0)
    def emit(self, local, state, tick): return state, [consensor.Message(state)]
    def absorb(self, local, state, inbox, tick): return blend(state, [one.values for one in inbox])
    def report(self, local, state): return consensor.Report(state)
""",
    """
scenario = {"rounds": 60, "problem": {"kind": "average"}}
given = dict(data=frame, network=nx.cycle_graph(4), algorithms=[Mine(), "tree-average"])
run = consensor.run(scenario, "mqtt", **given, agents=1, out="saved")
assert [round(result.estimate["mean"][0], 9) for result in run] == [29.5, 29.5]
run
""",
    """
%matplotlib inline
next(iter(run.figures().values()))
""",
]


def test_a_notebook_goes_from_a_frame_to_a_figure(tmp_path):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in CELLS])
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    table, figure = (cell.outputs[-1].data for cell in notebook.cells[2:])
    assert "tree-average" in table["text/html"]
    assert {"image/png", "image/svg+xml"} & figure.keys()
    assert "def blend" in (tmp_path / "saved/inputs/plugin.py").read_text()
