"""CRITIC (Gou et al. 2023, arXiv 2305.11738): the loop, with critiques that are based on tool output.

The model chooses a tool and its input, and the critic is shown the tool's real output. If the tool fails, the critic is
shown the error and still gives the verdict. Unlike in the paper, the documents are always searched first, because a
small model often declines to search, or searches for its own wrong answer.
"""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import dspy
from pydantic import Field, NonNegativeInt

from redraft.core.critique import Critique
from redraft.core.errors import BadReplyError, InputError, RedraftError, unknown_name
from redraft.core.text import as_text
from redraft.core.threads import off_loop
from redraft.core.trajectory import StopReason
from redraft.core.value import Row
from redraft.programs.runnable import Source
from redraft.programs.self_refine import SelfRefine
from redraft.programs.settings import Costs, LoopSettings, Names, PathText
from redraft.programs.steps import tools as shipped
from redraft.programs.steps.critics import Critic, check_results, with_check_results
from redraft.programs.steps.step import Models, Step
from redraft.programs.tree import Tree
from redraft.signatures.derive import lines
from redraft.signatures.verify import FAILED_CODE_CUE, FROM_EVIDENCE, tool_signature
from redraft.tasks.spec import TaskSpec

RESULT_CHARACTERS = 500
SEARCH = "Finds the passage of the documents that best fits some key words."


class CriticSettings(LoopSettings):
    """The first `self_refine_rounds` are plain Self-Refine, and the tools then check the facts."""

    tools: Names | None = None
    documents: PathText = None
    tool_turns: int = Field(default=2, ge=1, le=20)
    self_refine_rounds: NonNegativeInt = 0
    rebuilds: ClassVar[dict[str, str]] = {
        **LoopSettings.rebuilds,
        "tools": "choose-tool",
        **dict.fromkeys(("documents", "tool_turns", "self_refine_rounds"), ""),
    }
    offline: ClassVar[Row] = {"tools": ("calculator",), "documents": None}


class ToolChooser(Step):
    name, kin = "choose-tool", "critique"


class PlainCritic(Critic):
    name = "first-critique"


class ToolCritic(Critic):
    def __init__(self, spec: TaskSpec, model: Models, settings: CriticSettings, own: Sequence[dspy.Tool]) -> None:
        super().__init__(spec, model, lines(spec.prompts["critique"].instructions, FROM_EVIDENCE))
        self.documents = shipped.Documents(Path(settings.documents)) if settings.documents else None
        known = {tool.name: tool for tool in (dspy.Tool(shipped.python), dspy.Tool(shipped.calculator), *own)}
        if self.documents:
            if "search" in known:
                raise InputError("with documents, the name search is taken. Give your own tool another name.")
            if "search" not in (settings.tools or ()):
                raise InputError("only the search tool reads documents. Add it, as in tools=search,calculator.")
            known["search"] = dspy.Tool(lambda query: None, name="search", desc=SEARCH)
        for name in settings.tools or ():
            if name == "search" and name not in known:
                raise InputError("the search tool needs a folder to search. Add documents=FOLDER.")
            if name not in known:
                raise InputError(f"{unknown_name('tool', name, known)} Pass a tool of your own as tools=[...].")
        self.tools = {name: known[name] for name in settings.tools or ()}
        # If the output is a program, it is always run, so the model is not offered that tool.
        self.runs_drafts = spec.is_code and "python" in self.tools
        offered = {n: _described(tool) for n, tool in self.tools.items() if not (n == "python" and self.runs_drafts)}
        self.chooser = ToolChooser(spec, partial(tool_signature, tools=offered), model) if offered else None
        self.turns = settings.tool_turns - bool(self.documents) if offered else 0
        self.calls = 1 + self.turns

    def forward(self, inputs: Row, draft: str, sample: int = 0, hint: str = "") -> Critique:
        evidence = self.evidence(inputs, draft)
        shown = self._shown(inputs, draft, evidence)
        return self.review(sample, inputs, draft=draft, known_fault=hint, **shown).but(evidence=evidence)

    def context(self, inputs: Row, draft: str, evidence: str = "") -> Row:
        return self._shown(inputs, draft, evidence or self.evidence(inputs, draft))

    def template(self, inputs: Row, blank: Callable[[str], str], **fields: Any) -> list[Row]:
        cue = FAILED_CODE_CUE if self.spec.checks and self.spec.is_code else ""
        return super().template(inputs, blank, evidence=blank("evidence"), cue=cue)

    def evidence(self, inputs: Row, draft: str) -> str:
        found = [f"Running the draft: {self._use('python', draft, '')}"] if self.runs_drafts else []
        if self.documents:
            words = [*(as_text(inputs[name]) for name in self.spec.inputs), draft]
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
            choice = self.chooser and self.chooser.ask(0, inputs, draft=draft, evidence=evidence)
        except BadReplyError:
            if evidence or self.spec.checks:
                return None
            raise
        return None if not choice or choice.tool == "none" else choice

    def _use(self, name: str, given: str, seen: str) -> str:
        tool = self.tools[name]
        try:
            if name == "search" and self.documents:
                return self.documents.search(given, seen)
            with dspy.context(allow_tool_async_sync_conversion=True):
                return _cut(str(off_loop(partial(tool, **_arguments(tool, given)))))
        except RedraftError:
            raise
        except Exception as error:  # A tool may raise anything. The message is stored, so URLs are removed.
            return f"it failed: {_cut(re.sub(r'https?://[^ ]+', 'a server', str(error))) or type(error).__name__}"

    def _shown(self, inputs: Row, draft: str, evidence: str) -> Row:
        """Return the fields that show the critic its evidence: the tools' output and the failed checks' messages."""
        failures = check_results(self.spec, inputs, draft)
        cue = FAILED_CODE_CUE if failures and self.spec.is_code else ""
        return {"evidence": lines(evidence, failures) or "none", "cue": cue}


class ToolCheckedRefine(SelfRefine):
    """`tools` lists built-in tools by name, and any `dspy.Tool` or function of your own."""

    name = "critic"
    settings_type = CriticSettings
    settings: CriticSettings
    usual_feedback = "checks"
    has_plain_critic = False

    def __init__(self, task: Source, model: Models = None, *, tools: Any = None, **settings: Any) -> None:
        tools = [tools] if callable(tools) else tools
        self.own_tools = [] if isinstance(tools, str) else [_tool(t) for t in tools or () if not isinstance(t, str)]
        if self.own_tools:
            tools = [tool if isinstance(tool, str) else _tool(tool).name for tool in tools]
        super().__init__(task, model, tools=tools, **settings)

    def build(self, models: Models) -> None:
        super().build(models)
        if self.settings.tools is None:
            self.settings = self.settings.but(tools=self._usual_tools())
        if not self.settings.tools and not self.spec.checks:
            raise InputError("critic needs something to check with: tools, documents=FOLDER, or the task's [[checks]].")
        self.critic = ToolCritic(self.spec, models, self.settings, self.own_tools)
        self.first_critic = PlainCritic(self.spec, models) if self.settings.self_refine_rounds else None

    def calls_for(self, costs: Costs) -> int:
        return super().calls_for(costs) + bool(self.first_critic)

    def critique(self, tree: Tree, index: int) -> Critique:
        if self.first_critic and self._in_first_stage(tree) and not super().stop_reason(tree):
            critique: Critique = self.first_critic(tree.inputs, with_check_results(tree[index]))
            if not critique.approves:
                return critique
        tree.record(index, note="checked with tools")
        return super().critique(tree, index)

    def stop_reason(self, tree: Tree) -> StopReason | None:
        """Go on to the fact check even if plain Self-Refine has stopped changing the text."""
        stop = super().stop_reason(tree)
        has_used_tools = any(attempt.note for attempt in tree.attempts[: tree.written])
        can_check = not has_used_tools and len(tree.rounds) < self.settings.rounds and self.first_critic
        return None if can_check and stop in ("repeated", "unchanged") else stop

    def _in_first_stage(self, tree: Tree) -> bool:
        rounds = min(self.settings.self_refine_rounds, self.settings.rounds - 1)
        return len(tree.rounds) < rounds and not any(attempt.note for attempt in tree.attempts)

    def _usual_tools(self) -> list[str]:
        if self.settings.documents:
            return ["search"]
        return ["python"] if self.spec.is_code else [] if self.spec.checks else ["calculator"]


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
