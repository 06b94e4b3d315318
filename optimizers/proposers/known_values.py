"""What all the train labels teach together: which field a phrase goes in, wherever an input has it."""

from collections import Counter

from redraft.core.edits import object_in
from redraft.optimizers.trials import Trials
from redraft.programs.steps.known_values import holds, text_of
from redraft.tasks.labels import label_texts
from redraft.tasks.spec import TaskSpec

MOST_ROWS, MOST_VALUES, MOST_CHARACTERS = 500, 500, 60
# Of the inputs that have a phrase, this share must be labelled with it in the same field.
AGREEMENT = 0.7


def known_values(trials: Trials, spec: TaskSpec) -> dict[str, str]:
    """Each value's field. Empty unless the labels are JSON objects with values that are copied from the inputs."""
    texts, labelled = list[str](), Counter[tuple[str, str]]()
    for row in trials.train[:MOST_ROWS]:
        if label := next(filter(None, map(object_in, label_texts(spec, trials.labels(row, spec.inputs), row))), None):
            texts.append(text_of(spec.inputs_of(row)))
            short = [(v, name) for name, v in label.items() if isinstance(v, str) and len(v) <= MOST_CHARACTERS]
            labelled.update((value, name) for value, name in short if value.strip() and holds(texts[-1], value))
    return {
        value: name
        for (value, name), count in labelled.most_common(MOST_VALUES)
        if count >= AGREEMENT * sum(holds(text, value) for text in texts)
    }
