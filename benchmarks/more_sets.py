"""Banking77, NLU++ and StructuredRegex as tasks, with the checks that a user could write without a label."""

import difflib
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import regex

from redraft import Score, Task
from redraft.core.replies import json_in

SPLITS = ("train", "dev", "test")
PATTERN_SECONDS = 0.2
VALUE_FORMS = {"date": r"\d{4}-\d\d-\d\d", "time": r"\d\d:\d\d"}


def banking77(folder: Path) -> Task:
    """Banking77 (Casanueva et al. 2020): the intent of a message to a bank."""
    classes = json.loads((folder / "banking77" / "labels.json").read_text("utf-8"))

    def known_class(row: dict, output: str) -> Score:
        return Score(1) if output in classes else Score(0, _unknown("intent", output, classes))

    brief = f"Name the intent of this message to a bank. Reply with one of these alone: {', '.join(classes)}."
    options = {"label": "intent", "metric": "exact_match", "checks": [known_class], "reply_tokens": 24}
    return Task("banking77", brief, ["text"], data=_splits(folder / "banking77"), **options)


def nlupp_hotels(folder: Path) -> Task:
    """NLU++ (Casanueva et al. 2022): all the intents and slots of a message to a hotel."""
    ontology = json.loads((folder / "nlupp_hotels" / "ontology.json").read_text("utf-8"))

    def well_formed(row: dict, output: str) -> Score:
        if not (parse := _parse(output)):
            return Score(0, 'Reply with one JSON object that has a list "intents" and an object "slots".')
        intents, slots = ontology["intents"], ontology["slots"]
        faults = [_unknown("intent", name, intents) for name in map(str, parse["intents"]) if name not in intents]
        faults += [_unknown("slot", name, slots) for name in parse["slots"] if name not in slots]
        for name, value in parse["slots"].items():
            form = VALUE_FORMS.get(name.removesuffix("_from").removesuffix("_to"))
            if form and not re.fullmatch(form, str(value)):
                faults.append(f"{name} is {value!r}, but dates are YYYY-MM-DD and times are HH:MM.")
        return Score(0.5, " ".join(faults)) if faults else Score(1)

    def parse_f1(row: dict, output: str) -> float:
        found, wanted = _facts(_parse(output)), _facts(row["parse"])
        return 2 * len(found & wanted) / (len(found) + len(wanted)) if found or wanted else float(bool(_parse(output)))

    brief = (
        'Parse this message to a hotel. Reply with one JSON object alone: "intents" lists every intent that applies, '
        f'and "slots" holds the values that the message states. The intents are {", ".join(ontology["intents"])}. '
        f"The slots are {', '.join(ontology['slots'])}. Write dates as YYYY-MM-DD and times as HH:MM. "
        "It is now Tuesday 2022-03-15, 09:00, and a weekday means the next one."
    )
    options = {"label": "parse", "metric": parse_f1, "checks": [well_formed], "reply_tokens": 128}
    return Task("nlupp_hotels", brief, ["text"], data=_splits(folder / "nlupp_hotels"), **options)


def structured_regex(folder: Path) -> Task:
    """StructuredRegex (Ye et al. 2020): a regular expression from a description and four example strings."""

    def visible_strings(row: dict, output: str) -> Score:
        return _try_pattern(output, row["matches"], row["rejects"])

    def all_strings(row: dict, output: str) -> bool:
        matches, rejects = row["matches"] + row["hidden_matches"], row["rejects"] + row["hidden_rejects"]
        return _try_pattern(output, matches, rejects).passed

    brief = (
        "Write a Python regular expression for the description. The whole string must match. "
        "The special characters are -,;._+:!@#$%&^*=. Reply with the regular expression alone."
    )
    options = {"label": "regex", "metric": all_strings, "checks": [visible_strings], "reply_tokens": 96}
    inputs = ["description", "matches", "rejects"]
    return Task("structured_regex", brief, inputs, data=_splits(folder / "structured_regex"), **options)


def _splits(folder: Path) -> dict[str, list[dict]]:
    lines = {split: (folder / f"{split}.jsonl").read_text("utf-8").splitlines() for split in SPLITS}
    return {split: [json.loads(line) for line in lines[split]] for split in SPLITS}


def _unknown(kind: str, name: str, known: Collection[str]) -> str:
    nearest = difflib.get_close_matches(name, known, n=3, cutoff=0)
    return f"{name!r} is not a known {kind}. The closest are {', '.join(nearest)}."


def _parse(output: str) -> dict[str, Any] | None:
    try:
        parse = json_in(output, {"type": "object"})
    except ValueError:
        return None
    has_parts = isinstance(parse, dict) and isinstance(parse.get("intents"), list)
    return parse if has_parts and isinstance(parse.get("slots"), dict) else None


def _facts(parse: dict[str, Any] | None) -> set[str]:
    facts = [*parse["intents"], *(f"{name}={value}" for name, value in parse["slots"].items())] if parse else []
    return {str(fact).casefold() for fact in facts}


def _try_pattern(pattern: str, matches: list[str], rejects: list[str]) -> Score:
    """Full marks if the pattern is right on every string, and otherwise half of the share that it is right on."""
    try:
        matched = {text: bool(regex.fullmatch(pattern, text, timeout=PATTERN_SECONDS)) for text in matches + rejects}
    except (regex.error, TimeoutError) as error:
        return Score(0, f"The pattern does not run: {error}.")
    faults = [f"It must match {text!r}, and does not." for text in matches if not matched[text]]
    faults += [f"It must not match {text!r}, but does." for text in rejects if matched[text]]
    return Score((1 - len(faults) / len(matches + rejects)) / 2, " ".join(faults)) if faults else Score(1)
