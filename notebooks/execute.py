"""Run the notebooks and store their outputs: `python notebooks/execute.py [NOTEBOOK ...]`."""

import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parent.glob("*.ipynb"))


def execute(notebook: nbformat.NotebookNode, small: bool = False) -> nbformat.NotebookNode:
    """Fill in the notebook's outputs, using the interpreter that runs this function."""
    client = NotebookClient(notebook, timeout=600, record_timing=False, coalesce_streams=True)
    manager = client.create_kernel_manager()
    # The user's own "python3" kernel may belong to another environment.
    assert manager.kernel_spec is not None
    manager.kernel_spec.argv[0] = sys.executable
    environment = os.environ | {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    environment.pop("CONJUGACY_SMALL", None)
    if small:
        environment["CONJUGACY_SMALL"] = "1"
    return client.execute(env=environment)


if __name__ == "__main__":
    for path in sys.argv[1:] or NOTEBOOKS:
        nbformat.write(execute(nbformat.read(path, as_version=4)), path)
        print(Path(path).name)
