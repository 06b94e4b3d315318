"""The docs' cells, in a real Jupyter kernel."""

import re

import nbformat
import pytest
from nbclient import NotebookClient
from support.files import ROOT


@pytest.mark.services
def test_the_docs(serve):
    model = serve(lambda messages: messages[-1]["content"].splitlines()[0].rpartition(": ")[2])
    setup = f"import dspy, redraft; dspy.configure(lm=redraft.connect('scripted', api_base='{model.url}'))"
    cells = re.findall(r"```python\n(.*?)```", (ROOT / "docs/notebooks.md").read_text(), re.S)
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in (setup, *cells)])
    client, messages = NotebookClient(notebook, timeout=300, startup_timeout=300), []
    process = client.process_message
    client.process_message = lambda message, *rest: (messages.append(message), process(message, *rest))[1]
    client.execute()

    shown = [cell.outputs[-1].data for cell in notebook.cells[1:]]
    assert all("text/html" in data for data in shown)
    assert [data["text/plain"].partition(":")[0] for data in (*shown[:2], shown[3])] == [
        "<Compiled",
        "<Trajectory",
        "<Rankings",
    ]
    bars = [m["content"]["data"]["text/html"] for m in messages if m["msg_type"] == "update_display_data"]
    assert "<progress" in bars[0]
    assert bars[-1] == ""
    assert not [output for cell in notebook.cells for output in cell.outputs if "ipywidgets" in str(output)]
