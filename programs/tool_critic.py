"""CRITIC (Gou et al. 2023, arXiv 2305.11738): the loop, with critiques that rest on real tool output.

The model chooses a tool and its input; the evidence is always the tool's own. A tool's failure is shown as one, and
the verdict is still the critic's. Unlike the paper, the first search of the documents is not left to the model: a
small one often declines to search, or searches for its own wrong answer.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dspy
from pydantic import Field, NonNegativeInt

from redraft.core.critique import Critique
from redraft.core.errors import BadReplyError, InputError, RedraftError, unknown_name
from redraft.core.text import as_text
from redraft.core.trajectory import StopReason
from redraft.core.value import Row
from redraft.programs import tools as shipped
from redraft.programs.self_refine import SelfRefine
from redraft.programs.settings import LoopSettings, Names, PathText
from redraft.programs.steps import Critic, Models, Step
from redraft.programs.tree import Tree
from redraft.signatures.draft import lines
from redraft.signatures.verify import FAILED_CODE_CUE, FROM_EVIDENCE, tool_signature
from redraft.tasks.assignment import Assignment
from redraft.tasks.task import Task

RESULT_CHARACTERS = 500
SEARCH = "Finds the passage of the documents that best fits some key words."


class CriticSettings(LoopSettings):
    """The first `self_refine_rounds` are plain Self-Refine, and the tools then check the facts."""

    tools: Names | None = None
    documents: PathText = None
    tool_turns: int = Field(default=2, ge=1, le=20)
    self_refine_rounds: NonNegativeInt = 0


class ToolChooser(Step):
    name, kin = "choose-tool", "critique"


class PlainCritic(Critic):
    name = "first-critique"


class ToolCritic(Critic):
    def __init__(
        self, assignment: Assignment, model: Models, settings: CriticSettings, own: Sequence[dspy.Tool]
    ) -> None:
        super().__init__(assignment, model, lines(assignment.prompts["critique"].instructions, FROM_EVIDENCE))
        self.documents = shipped.Documents(Path(settings.documents)) if settings.documents else None
        known = {tool.name: tool for tool in (dspy.Tool(shipped.python), dspy.Tool(shipped.calculator), *own)}
        if self.documents:
            if "search" in known:
                raise InputError("with documents, the name search is taken. Give your own tool another.")
            if "search" not in (settings.tools or ()):
                raise InputError("only the search tool reads documents. Add it, as in tools=search,calculator.")
            known["search"] = dspy.Tool(lambda query: None, name="search", desc=SEARCH)
        for name in settings.tools or ():
            if name == "search" and name not in known:
                raise InputError("the search tool needs a folder to search. Add documents=FOLDER.")
            if name not in known:
                raise InputError(f"{unknown_name('tool', name, known)} Pass a tool of your own as tools=[...].")
        self.tools = {name: known[name] for name in settings.tools or ()}
        # Where the output is itself a program, the runner needs no choosing.
        self.runs_drafts = assignment.is_code and "python" in self.tools
        offered = {n: _described(tool) for n, tool in self.tools.items() if not (n == "python" and self.runs_drafts)}
        self.chooser = ToolChooser(assignment, tool_signature(offered), model) if offered else None
        self.turns = settings.tool_turns - bool(self.documents) if offered else 0
        self.calls = 1 + self.turns

    def forward(self, inputs: Row, draft: str, sample: int = 0, hint: str = "") -> Critique:
        evidence = self.evidence(inputs, draft)
        return self.review(self._shown(inputs, draft, evidence), draft, sample, hint).but(evidence=evidence)

    def example(self, inputs: Row, draft: str, critique: Critique) -> Row:
        shown = self._shown(inputs, draft, critique.evidence or self.evidence(inputs, draft))
        return {**super().example(inputs, draft, critique), "task_input": shown}

    def evidence(self, inputs: Row, draft: str) -> str:
        found = [f"Running the draft: {self._use('python', draft, '')}"] if self.runs_drafts else []
        if self.documents:
            words = [*(as_text(inputs[name]) for name in self.assignment.inputs), draft]
            found.append(f"From the documents: {self.documents.search(' '.join(words))}")
        for _ in range(self.turns):
            if (choice := self._choose(inputs, draft, "\n".join(found))) is None:
                break
            result = self._use(choice.tool, choice.input, "".join(found))
            found.append(f"{choice.tool}({_cut(choice.input)}): {result}")
            if found[-1] in found[:-1]:
                break
        return "\n".join(dict.fromkeys(found))

    def _choose(self, inputs: Row, draft: str, evidence: str) -> dspy.Prediction | None:
        try:
            choice = self.chooser and self.chooser.ask(
                0, task_input=self.assignment.describe(inputs), draft=draft, evidence=evidence
            )
        except BadReplyError:
            if evidence or self.assignment.checks:
                return None
            raise
        return None if not choice or choice.tool == "none" else choice

    def _use(self, name: str, given: str, seen: str) -> str:
        tool = self.tools[name]
        try:
            if name == "search" and self.documents:
                return self.documents.search(given, seen)
            with dspy.context(allow_tool_async_sync_conversion=True):
                return _cut(str(tool(**_arguments(tool, given))))
        except RedraftError:
            raise
        except Exception as error:  # A tool may raise anything. Its message is stored, and may hold an address.
            return f"it failed: {_cut(re.sub(r'https?://[^ ]+', 'a server', str(error))) or type(error).__name__}"

    def _shown(self, inputs: Row, draft: str, evidence: str) -> str:
        """The checks' messages are evidence too, and with no tool they are all of it."""
        score = self.assignment.check(inputs, draft) if self.assignment.checks else None
        shown = lines(evidence, score.feedback if score else "") or "none"
        cue = FAILED_CODE_CUE if score and not score.passed and self.assignment.is_code else ""
        return lines(self.assignment.describe(inputs), f"Evidence: {shown}", cue)


class ToolCheckedRefine(SelfRefine):
    """`tools` are names of the shipped ones, and any `dspy.Tool` or function of your own."""

    name = "critic"
    settings_type = CriticSettings
    settings: CriticSettings
    usual_feedback = "checks"
    has_plain_critic = False
    shaping = {"tools": "choose-tool"}

    def __init__(self, task: Task | Assignment, model: Models = None, *, tools: Any = None, **settings: Any) -> None:
        tools = [tools] if callable(tools) else tools
        own = [] if isinstance(tools, str) else [_tool(tool) for tool in tools or () if not isinstance(tool, str)]
        if own:
            tools = [tool if isinstance(tool, str) else _tool(tool).name for tool in tools]
        super().__init__(task, model, tools=tools, **settings)
        if self.settings.tools is None:
            self.settings = self.settings.but(tools=self._usual_tools())
        if not self.settings.tools and not self.assignment.checks:
            raise InputError("critic needs something to check with: tools, documents=FOLDER, or the task's [[checks]].")
        self.critic = ToolCritic(self.assignment, self.by_step(model), self.settings, own)
        if self.settings.self_refine_rounds:
            self.first_critic = PlainCritic(self.assignment, self.by_step(model))

    def critique(self, tree: Tree) -> Critique:
        if self._in_first_stage(tree) and not super().stop_after_writing(tree):
            critique: Critique = self.first_critic(tree.inputs, tree[-1].text)
            if not critique.approves:
                return critique
        tree.update(tree.last, note="checked with tools")
        return super().critique(tree)

    def stop_after_writing(self, tree: Tree) -> StopReason | None:
        """That Self-Refine has run dry is no reason to skip the facts."""
        stop = super().stop_after_writing(tree)
        unchecked = not any(attempt.note for attempt in tree.attempts) and tree.rounds_spent < self.settings.rounds
        return None if unchecked and stop in ("repeated", "unchanged") else stop

    def calls_to_grow(self) -> int:
        return super().calls_to_grow() + bool(self.settings.self_refine_rounds)

    def _in_first_stage(self, tree: Tree) -> bool:
        rounds = min(self.settings.self_refine_rounds, self.settings.rounds - 1)
        return tree.last < rounds and not any(attempt.note for attempt in tree.attempts)

    def _usual_tools(self) -> list[str]:
        if self.settings.documents:
            return ["search"]
        return ["python"] if self.assignment.is_code else [] if self.assignment.checks else ["calculator"]


def _cut(text: str) -> str:
    return text if len(text) <= RESULT_CHARACTERS else f"{text[:RESULT_CHARACTERS]} [cut]"


def _tool(given: Any) -> dspy.Tool:
    return given if isinstance(given, dspy.Tool) else dspy.Tool(given)


def _described(tool: dspy.Tool) -> str:
    kinds = {name: schema.get("type", "any") for name, schema in tool.args.items()}
    several = "" if list(kinds.values()) in ([], ["string"], ["any"]) else f" Its input is JSON: {json.dumps(kinds)}"
    return " ".join(str(tool.desc or "").split()) + several


def _arguments(tool: dspy.Tool, given: str) -> Row:
    if not tool.args:
        return {}
    (name, schema), *others = tool.args.items()
    if not others and schema.get("type", "string") == "string":
        return {name: given}
    parsed = json.loads(given)
    return parsed if isinstance(parsed, dict) and (others or name in parsed) else {name: parsed}
