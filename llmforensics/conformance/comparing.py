"""Several results side by side: endpoints, or dates."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from llmforensics.conformance.files import load_result
from llmforensics.conformance.result import Result
from llmforensics.diagnosis import Diagnosis

if TYPE_CHECKING:
    import pandas as pd


class Matrix:
    """One row a check, and one column a result or the path of a saved one."""

    def __init__(self, results: Mapping[str, Result | str | os.PathLike[str]], *, only_differences: bool = False):
        self.results = {
            title: result if isinstance(result, Result) else load_result(result) for title, result in results.items()
        }
        names = dict.fromkeys(name for result in self.results.values() for name in result.outcomes)
        rows = {name: [result.outcomes.get(name) for result in self.results.values()] for name in names}
        self.rows = {name: row for name, row in rows.items() if len(set(row)) > 1 or not only_differences}

    def open(self, column: str, check: str, call: int = 0, *, show_text: bool = False) -> Diagnosis:
        """The diagnosis of the call behind a cell."""
        return self.results[column].open(check, call, show_text=show_text)

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame.from_dict(self.rows, orient="index", columns=list(self.results))

    def __repr__(self) -> str:
        from llmforensics.views.probe_text import matrix_text

        return matrix_text(self)

    def _repr_html_(self) -> str:
        from llmforensics.views.probe_html import matrix_html

        return matrix_html(self)
