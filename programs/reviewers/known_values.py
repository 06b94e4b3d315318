"""The reviewer behind the setting `known_values`, a table of the field that each phrase of an input belongs in."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import regex

from redraft.core.edits import edits_between, in_words, object_in
from redraft.core.errors import InputError, unknown_name
from redraft.core.finding import Finding
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.core.words import as_whole_words
from redraft.tasks.spec import TaskSpec

SOURCE = "known values"


@dataclass(frozen=True)
class KnownValues:
    """Moves a listed phrase of the input into its field. A value that the output copied from the input is never cut."""

    fields: Mapping[str, str]
    spec: TaskSpec

    def __post_init__(self) -> None:
        names = self.spec.output_type.schema.get("properties") if self.spec.output_type else None
        if names and (strange := [name for name in self.fields.values() if name not in names]):
            raise InputError(f"known_values: {unknown_name('field', strange[0], names)}")

    def review(self, inputs: Row, output: str) -> Finding | None:
        if (given := object_in(output)) is None:
            return None
        corrected = self._corrected(given, "\n".join(map(as_text, inputs.values())))
        # A field that a value has left is dropped, or else blanked, whichever the output's type allows.
        forms = [corrected, *(dict.fromkeys(given, blank) | corrected for blank in (None, ""))]
        texts = (json.dumps(form, ensure_ascii=False) for form in forms)
        fix = next((text for text in texts if not self.spec.parse(text)[1]), output)
        if not (edits := edits_between(output, fix)):
            return Finding(source=SOURCE, value=1)
        return Finding(source=SOURCE, value=0, message=in_words(edits), fix=fix)

    def _corrected(self, output: Row, text: str) -> Row:
        found = [phrase for phrase in self.fields if _holds(text, phrase)]
        for phrase in found:
            value = output.get(self.fields[phrase])
            is_filled = value not in (None, "") and (not isinstance(value, str) or value.casefold() in text.casefold())
            is_part_of_another = any(_holds(other, phrase) for other in (*found, *output.values()) if other != phrase)
            if not (is_filled or is_part_of_another):
                output = {name: other for name, other in output.items() if other != phrase}
                output[self.fields[phrase]] = phrase
        return output


def _holds(text: object, phrase: str) -> bool:
    """Whether the text has the phrase as whole words and in the same case: "OR" is a state, and "or" is not."""
    return isinstance(text, str) and phrase in text and regex.search(as_whole_words(phrase), text) is not None
