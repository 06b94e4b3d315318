"""New instructions for the critic, written from the critiques that failed."""

import re

import dspy

from redraft.models.adapter import ADAPTER
from redraft.models.connect import Model, connect
from redraft.optimizers.harvest import Harvest, Trial
from redraft.optimizers.trials import or_none
from redraft.programs.steps import SAMPLING_TEMPERATURE
from redraft.signatures.critique import GUIDANCE, critique_signature
from redraft.signatures.reflect import Reflect

PROPOSALS = 2
CASES_SHOWN = 3
CASE_CHARACTERS = 600
# This many words in a row, shared with a train row, are a quotation.
QUOTED_WORDS = 5
# A small model may open with the prompt's own label, or say nothing else.
_ECHOED_LABEL = re.compile(r"\A\s*(?:current|better)[ _]instruction:\s*", re.I)


def propose_instructions(harvest: Harvest, teacher: Model | None) -> list[str]:
    """Whole instructions for the critique step; the task's brief stays in them."""
    trials, assignment = harvest.trials, harvest.program.assignment
    failed = [trial for trial in harvest.tried if trial.origin == "critic" and trial.fate != "helped"]
    if not failed or trials.calls_left < PROPOSALS:
        return []
    lm = connect(teacher) if teacher else harvest.program.critic.lm
    config = (
        {}
        if lm.reasons
        else {"temperature": SAMPLING_TEMPERATURE, "max_tokens": assignment.reply_tokens or lm.kwargs.get("max_tokens")}
    )

    def reflect(job: tuple[int, list[Trial]]) -> str | None:
        with dspy.context(adapter=ADAPTER, redraft_step="reflect"):
            reply = or_none(
                lambda: dspy.Predict(Reflect)(
                    task=assignment.brief,
                    cases="".join(map(_describe, job[1])),
                    current_instruction=assignment.prompts["critique"].instructions or GUIDANCE,
                    lm=lm,
                    config={**config, "rollout_id": job[0]},
                )
            )
        return None if reply is None else _ECHOED_LABEL.sub("", str(reply.better_instruction))

    jobs = [(n, trials.rng.sample(failed, min(len(failed), CASES_SHOWN))) for n in range(PROPOSALS)]
    train_texts = [f"{assignment.describe(c.inputs)} {c.draft.text} {trials.labels(c.row)}" for c in harvest.cases]
    kept = []
    for guidance in dict.fromkeys(filter(None, trials.map(reflect, jobs))):
        if quotes(guidance, train_texts, allowed=assignment.brief):
            trials.notes.append("A proposed instruction quoted a train row, and was left out.")
        else:
            kept.append(str(critique_signature(assignment, guidance).instructions))
    return kept


def quotes(instruction: str, texts: list[str], *, allowed: str) -> bool:
    return bool((_phrases(instruction) - _phrases(allowed)) & set().union(*map(_phrases, texts)))


def _phrases(text: str) -> set[tuple[str, ...]]:
    words = re.findall(r"\w+", text.casefold())
    return {tuple(words[start : start + QUOTED_WORDS]) for start in range(len(words) - QUOTED_WORDS + 1)}


def _describe(trial: Trial) -> str:
    parts = {
        "Input": ", ".join(f"{name} = {value}" for name, value in trial.case.inputs.items()),
        "Draft": trial.case.draft.text,
        "Reviewer": str(trial.critique or "(no readable reply)"),
        "What was really wrong": trial.case.score.feedback or f"It scored {trial.case.score.value:.2f} of 1.",
    }
    return "".join(f"\n{name}: {text[:CASE_CHARACTERS]}" for name, text in parts.items()) + "\n"
