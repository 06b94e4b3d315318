"""Saves and loads a program's settings together with its prompts, through DSPy's `save` and `load`."""

from functools import partial
from typing import Any

from redraft.core.errors import InputError
from redraft.core.value import Row
from redraft.models.dspy_internals import Parameter
from redraft.programs import migrations
from redraft.programs.runnable import Runnable
from redraft.tasks.schema import STEPS


class SavedSettings(Parameter):
    """Presents a program's settings as a DSPy parameter, because DSPy saves only a module's parameters."""

    def __init__(self, program: Runnable) -> None:
        self.program = program

    def dump_state(self, json_mode: bool = True) -> Row:
        program = self.program
        nearest = {name: step.nearest for name, step in program.prompts.items() if step.nearest}
        # DSPy lists the parameters to load before it loads any, so it misses the steps that these settings create.
        added = {name: step.predict.dump_state() for name, step in program.prompts.items() if name not in STEPS}
        own = {migrations.FORMAT_KEY: migrations.FORMAT, "nearest": nearest, "steps": added}
        return program.settings.model_dump(mode="json") | own

    def load_state(self, state: Row, **_: Any) -> None:
        program, settings = self.program, {name: state[name] for name in state if name != migrations.FORMAT_KEY}
        nearest, added, known = settings.pop("nearest", {}), settings.pop("steps", {}), set(program.prompts)
        if settings["feedback"] != program.settings.feedback:
            raise InputError(f"this state was saved with feedback={state['feedback']!r}. Build the program with that.")
        program.configure(program.settings_type.checked(**settings))
        for name, step in program.prompts.items():
            step.nearest = nearest.get(name, 0)
            step.predict.convert_demo = partial(migrations.current_demo, migrations.saved_format(state), step)
            if name in added and name not in known:
                step.predict.load_state(added[name])

    def reset(self) -> None:
        """Do nothing. DSPy's optimizers reset every parameter before tuning, but they never tune the settings."""
