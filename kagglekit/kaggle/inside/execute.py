"""Run a notebook in a real kernel, and save it in place with its outputs and timings.

python execute.py NOTEBOOK
"""

import sys

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

if __name__ == "__main__":
    notebook = nbformat.read(sys.argv[1], as_version=4)
    try:
        NotebookClient(notebook, kernel_name="rehearsal", timeout=None).execute()
    except CellExecutionError:
        sys.exit(1)  # The error is in the cell's output.
    finally:
        nbformat.write(notebook, sys.argv[1])
