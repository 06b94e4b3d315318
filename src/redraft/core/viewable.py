"""How a result is shown: as one line, as HTML in a notebook, and as a DataFrame."""

from functools import cache
from typing import TYPE_CHECKING

from redraft.core.diff import opcodes
from redraft.core.text import counted, describe, visible
from redraft.core.value import Row
from redraft.core.words import segments

if TYPE_CHECKING:
    from jinja2 import Environment
    from pandas import DataFrame


class Viewable:
    """A result with a short repr, an HTML view for notebooks, and a DataFrame. `view.html` has each class's HTML."""

    def summary_line(self) -> str:
        """Describe the result in one line, whose length does not grow with the number of rows."""
        raise NotImplementedError

    def to_records(self) -> list[Row]:
        """Return the rows of `to_pandas` as dicts. A value that was not measured is `None`, never 0."""
        raise NotImplementedError

    def to_pandas(self) -> "DataFrame":
        """Return a row for each attempt, test row, candidate or variant. Scores are from 0 to 1."""
        from pandas import DataFrame

        return DataFrame(self.to_records())

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.summary_line()}>"

    def __str__(self) -> str:
        return repr(self)

    def _repr_html_(self) -> str:
        classes = [kind.__name__ for kind in type(self).__mro__]
        return environment("redraft.core").get_template("view.html").render(result=self, classes=classes)


@cache
def environment(package: str) -> "Environment":
    """Return the Jinja environment for a package's templates. It escapes markup and spells out control codes."""
    from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

    made = Environment(
        loader=ChoiceLoader([PackageLoader(package, "."), PackageLoader("redraft.core", ".")]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: visible(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.tests["end_result"] = lambda trajectory: bool(trajectory) and trajectory.is_end_result
    made.globals |= {helper.__name__: helper for helper in (clipped, counted, describe, word_changes)}
    return made


def clipped(text: str, most: int = 60) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def word_changes(before: str, after: str) -> list[tuple[str, str]]:
    """`after` as (tag, text) pieces, where the tag is "del", "ins" or "span"."""
    old, new = segments(before), segments(after)
    pieces = []
    for operation, a, b, c, d in opcodes(old, new):
        tags = ("", "span") if operation == "equal" else ("del", "ins")
        pieces += [
            (tag, "".join(words)) for tag, words in zip(tags, (old[a:b], new[c:d]), strict=True) if tag and words
        ]
    return pieces
