"""The signatures that turn failed cases into a lesson for a step's instructions (after GEPA, arXiv 2507.19457)."""

import dspy


class CoachReviewer(dspy.Signature):
    """You coach a reviewer. Each case has a draft and what was really wrong with it. Find the kinds of fault that
    come up again. Reply with at most three sentences that tell the reviewer what to check in any draft. Do not
    mention the cases."""

    task: str = dspy.InputField()
    cases: str = dspy.InputField()
    instruction: str = dspy.OutputField()


class CoachWriter(dspy.Signature):
    """You coach a writer. Each case has the writer's draft and what was really wrong with it. Find the kinds of fault
    that come up again. Reply with at most three sentences of rules that would prevent them. Do not mention the
    cases."""

    task: str = dspy.InputField()
    cases: str = dspy.InputField()
    instruction: str = dspy.OutputField()
