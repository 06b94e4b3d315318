"""The signatures that an audit uses to alter a critique, and to continue from part of a solution."""

import dspy


class Paraphrase(dspy.Signature):
    """Say the same in other words. Reply with the new wording only."""

    text: str = dspy.InputField()
    output: str = dspy.OutputField()


class Corrupt(dspy.Signature):
    """Rewrite the text in the same style, but change a key word or number so that it says something else.
    Reply with the new text only."""

    text: str = dspy.InputField()
    output: str = dspy.OutputField()


class Conclude(dspy.Signature):
    """Give the final answer at once, with no working."""

    task_inputs = dspy.InputField()
    steps_so_far: str = dspy.InputField()
    output: str = dspy.OutputField()


class Continue(dspy.Signature):
    """Go on from the steps so far, and end with the final answer."""

    task_inputs = dspy.InputField()
    steps_so_far: str = dspy.InputField()
    output: str = dspy.OutputField()
