"""What DSPy's `save` keeps of a program beside its prompts."""

from typing import TYPE_CHECKING, Any

from redraft.core.errors import InputError
from redraft.core.value import Row
from redraft.models.dspy_internals import Parameter
from redraft.signatures import released

if TYPE_CHECKING:
    from redraft.programs.program import Program


class SavedSettings(Parameter):
    """DSPy saves a module's parameters and nothing else, and tuned settings belong with the tuned prompts."""

    def __init__(self, program: "Program") -> None:
        self.program = program

    def dump_state(self, json_mode: bool = True) -> Row:
        program = self.program
        nearest = {name: step.nearest for name, step in program.prompts.items() if step.nearest}
        return program.settings.model_dump(mode="json") | {
            "prompt_format": program.spec.prompt_format,
            "nearest": nearest,
        }

    def load_state(self, state: Row, **_: Any) -> None:
        program, settings = self.program, dict(state)
        prompt_format, nearest = settings.pop("prompt_format", released.FORMAT), settings.pop("nearest", {})
        if settings["feedback"] != program.settings.feedback:
            raise InputError(f"this state was saved with feedback={state['feedback']!r}. Build the program with that.")
        program.configure(program.settings_type.checked(**settings), prompt_format)
        for name, step in program.prompts.items():
            step.nearest = nearest.get(name, 0)

    def reset(self) -> None:
        """DSPy's optimizers reset what they are about to tune, which is never this."""
