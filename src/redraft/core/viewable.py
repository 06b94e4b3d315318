"""Gives a result its views. They are made in `redraft.notebook`, which is imported when the first is asked for."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame


class Viewable:
    """A result with a short repr, an HTML view for notebooks, and a DataFrame."""

    def __repr__(self) -> str:
        from redraft.notebook.summaries import summary

        return f"<{type(self).__name__}: {summary(self)}>"

    def __str__(self) -> str:
        return repr(self)

    def _repr_html_(self) -> str:
        from redraft.notebook.html import html

        return html(self)

    def to_pandas(self) -> "DataFrame":
        """A row for each attempt, test row, candidate or variant. Scores are from 0 to 1."""
        from pandas import DataFrame

        from redraft.notebook.records import records

        return DataFrame(records(self))
