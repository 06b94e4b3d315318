"""The signatures that turn failed train rows into instructions (after GEPA, arXiv 2507.19457)."""

import dspy
import pydantic


class CoachReviewer(dspy.Signature):
    """You coach a reviewer. Each case has a draft and what was really wrong with it. Reply with one sentence for each
    kind of fault that the reviewer's instructions don't cover, even a kind that occurs only once. The sentence tells
    the reviewer what to check in any draft. Do not mention the cases."""

    reviewers_instructions: str = dspy.InputField()
    cases: str = dspy.InputField()
    instruction: str = dspy.OutputField()


class ChangedRule(pydantic.BaseModel):
    number: int
    rule: str


class ReviseRules(dspy.Signature):
    """You coach a writer by keeping its list of rules. Each case has a scored draft, written under the current rules.
    Work out what the scorer wants from the feedback, from the right output, or from how two scored drafts differ.
    Add a rule for each requirement that the instructions and the rules don't state, even if only one case shows it.
    Change or remove a rule that a case contradicts. If the writer only overlooked a rule, leave the list as it is.
    A rule is one sentence that says when it applies and what to do, with any exact wording that is required.
    It must be useful on new inputs, so never give the answer to one case."""

    writers_instructions: str = dspy.InputField()
    current_rules: str = dspy.InputField()
    cases: str = dspy.InputField()
    analysis: str = dspy.OutputField(default="", desc="briefly, why the drafts lost marks")
    add: list[str] = dspy.OutputField(default=[], desc="a list of new rules")
    change: list[ChangedRule] = dspy.OutputField(
        default=[], desc='a list of {"number": the number of a current rule, "rule": its new wording}'
    )
    remove: list[int] = dspy.OutputField(default=[], desc="a list of the numbers of rules that are wrong")
