"""Saves and loads a program's settings together with its prompts, through DSPy's `save` and `load`."""

from functools import partial
from typing import Any

from redraft.core.errors import InputError
from redraft.core.value import Row
from redraft.models.dspy_internals import Parameter
from redraft.programs import migrations
from redraft.programs.runnable import Runnable


class SavedSettings(Parameter):
    """Presents a program's settings as a DSPy parameter, because DSPy saves only a module's parameters."""

    def __init__(self, program: Runnable) -> None:
        self.program = program

    def dump_state(self, json_mode: bool = True) -> Row:
        program = self.program
        nearest = {name: step.nearest for name, step in program.prompts.items() if step.nearest}
        return program.settings.model_dump(mode="json") | {migrations.FORMAT_KEY: migrations.FORMAT, "nearest": nearest}

    def load_state(self, state: Row, **_: Any) -> None:
        program, nearest = self.program, state.get("nearest", {})
        settings = {name: value for name, value in state.items() if name not in (migrations.FORMAT_KEY, "nearest")}
        if settings["feedback"] != program.settings.feedback:
            raise InputError(f"this state was saved with feedback={state['feedback']!r}. Build the program with that.")
        program.configure(program.settings_type.checked(**settings))
        for name, step in program.prompts.items():
            step.nearest = nearest.get(name, 0)
            step.predict.convert_demo = partial(migrations.current_demo, migrations.saved_format(state), step)

    def reset(self) -> None:
        """Do nothing. DSPy's optimizers reset every parameter before tuning, but they never tune the settings."""
