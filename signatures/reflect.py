"""Critiques that failed, to a better instruction for the critic (after GEPA, arXiv 2507.19457)."""

import dspy


class Reflect(dspy.Signature):
    """You coach a reviewer whose comments did not help. Read the cases, and see what the reviewer should have
    looked for. Reply with one or two sentences that tell the reviewer what to check in any draft and what to
    report. Do not mention the cases."""

    task: str = dspy.InputField()
    cases: str = dspy.InputField()
    current_instruction: str = dspy.InputField()
    better_instruction: str = dspy.OutputField()
