"""Multi-agent debate (Du et al. 2023, arXiv 2305.14325): agents answer, read each other, answer again, and vote.

`rounds` does not count the opening answers. An agent votes with its last readable answer, so it keeps its vote if it
only replies "I agree". With `p_correct`, the agents debate only while no answer is likely enough to be right.
"""

from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from redraft.core.trajectory import StopReason
from redraft.models.connect import beside
from redraft.models.metered import MeteredLM
from redraft.programs.estimating import EstimatingProgram
from redraft.programs.settings import Costs, EstimateSettings, Names
from redraft.programs.steps import votes
from redraft.programs.steps.select import finalists
from redraft.programs.steps.step import Models
from redraft.programs.steps.writers import Writer
from redraft.programs.tree import Tree
from redraft.signatures.debate import debate_signature


class DebateSettings(EstimateSettings):
    """`models` are assigned to the agents in turn."""

    agents: int = Field(default=3, ge=2, le=32)
    models: Names = ()
    rebuilds: ClassVar[dict[str, str]] = {"models": ""}
    offline: ClassVar[dict[str, Any]] = {"models": ()}

    def most_calls(self, costs: Costs) -> int:
        return self.agents * (costs.attempt + self.rounds * (1 + costs.checks))

    def cheaper(self) -> Self | None:
        return super().cheaper() or (
            self.but(agents=self.agents - 1) if self.agents > max(2, len(self.models)) else None
        )

    @model_validator(mode="after")
    def _require_an_agent_for_each_model(self) -> "DebateSettings":
        if len(self.models) > self.agents:
            raise ValueError(f"{len(self.models)} models need as many agents: add agents={len(self.models)}")
        return self


class Debater(Writer):
    name, kin = "debate", "refine"


class Debate(EstimatingProgram):
    name = "debate"
    settings_type = DebateSettings
    settings: DebateSettings
    usual_feedback = "self"

    def build(self, models: Models) -> None:
        self.debater = Debater(self.spec, debate_signature, models)
        self.agent_models = [beside(self.lm, name) for name in self.settings.models]

    def grow(self, tree: Tree) -> StopReason:
        latest: dict[int, int] = {}
        ballots: dict[int, int] = {}

        def record(agent: int, text: str) -> None:
            latest[agent] = self.add(tree, text, latest.get(agent), note=f"agent {agent + 1}")
            if agent not in ballots or votes.ballot(self.spec, tree, latest[agent]) is not None:
                ballots[agent] = latest[agent]
            tree.standing = list(ballots.values())

        agents = range(self.settings.agents)
        for agent, text in tree.fan(lambda agent: self.draft(tree, agent, model=self._model(agent)), agents):
            record(agent, text)
        for _ in range(self.settings.rounds if len(latest) > 1 else 0):
            if self.settings.threshold and (reason := self.settled(tree)):
                return reason
            # Every call of a round is made before any is recorded, so no agent sees an answer of this round.
            for agent, text in tree.fan(lambda agent: self._reconsider(tree, latest, agent), list(latest)):
                record(agent, text)
        return "round_limit"

    def pick_without_estimate(self, tree: Tree) -> int:
        return votes.elect(self.spec, tree, finalists(tree.attempts, tree.standing))

    @property
    def models(self) -> list[MeteredLM]:
        return [*super().models, *self.agent_models]

    def _model(self, agent: int) -> MeteredLM | None:
        return self.agent_models[agent % len(self.agent_models)] if self.agent_models else None

    def _reconsider(self, tree: Tree, latest: dict[int, int], agent: int) -> str:
        return self.debater.write(
            agent,
            tree.inputs,
            self._model(agent),
            other_answers="".join(f"\n- {tree[index].text}" for other, index in latest.items() if other != agent),
            your_answer=tree[latest[agent]].text,
        )
