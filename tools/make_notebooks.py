"""Runs the notebooks and stores their outputs: python -m tools.make_notebooks"""

import os
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"

if __name__ == "__main__":
    os.environ["LLMFORENSICS_HASH_KEY"] = "samples"
    for path in sorted(NOTEBOOKS.glob("*.ipynb")):
        notebook = nbformat.read(path, as_version=4)
        NotebookClient(notebook, record_timing=False, resources={"metadata": {"path": NOTEBOOKS}}).execute()
        nbformat.write(notebook, path)
