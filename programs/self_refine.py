"""Self-Refine (Madaan et al. 2023, arXiv 2303.17651): draft, then critique and refine until a rule says stop.

Unlike the paper's code, it stops on a typed verdict and never on a label, and a bad reply loses nothing.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

import dspy

from redraft.core.errors import BadReplyError, BudgetSpentError
from redraft.core.trajectory import Attempt, StopReason, Trajectory
from redraft.core.value import Row
from redraft.models.connect import Model, connect
from redraft.models.metered import MeteredLM
from redraft.programs import rules
from redraft.programs.program import Program, Watch
from redraft.programs.settings import Settings
from redraft.programs.similarity import Similarity, word_similarity
from redraft.programs.steps import Critic, Drafter, Refiner, Step
from redraft.tasks.task import Task


class SelfRefine(Program):
    """`settings` are the fields of `Settings`. `drafter`, `critic` and `refiner` replace a step.

    `stop_when` is a stop rule of your own, asked after each new attempt.
    """

    def __init__(
        self,
        task: Task,
        model: Model | None = None,
        *,
        drafter: dspy.Module | None = None,
        critic: dspy.Module | None = None,
        refiner: dspy.Module | None = None,
        similarity: Similarity = word_similarity,
        stop_when: Callable[[Sequence[Attempt]], bool] | None = None,
        **settings: Any,
    ) -> None:
        self.settings = Settings.checked(**{"feedback": task.feedback, **settings})
        super().__init__(task.assignment(with_checks=self.settings.feedback == "checks"))
        named = {step: prompt.model or model for step, prompt in self.assignment.prompts.items()}
        self.drafter = drafter or Drafter(self.assignment, named["draft"])
        self.critic = critic or Critic(self.assignment, named["critique"])
        self.refiner = refiner or Refiner(self.assignment, named["refine"])
        self.similarity = similarity
        self.stop_when = stop_when

    def grow(self, inputs: Row, draft: str | None, watch: Watch) -> Trajectory:
        attempts: list[Attempt] = []
        bad_replies: list[str] = []

        def write(text: str) -> None:
            score = self.assignment.check(inputs, text) if self.assignment.checks else None
            attempts.append(Attempt(text=text, parent=len(attempts) - 1 if attempts else None, score=score))
            watch(len(attempts) - 1, attempts[-1])

        def critique() -> None:
            try:
                attempts[-1] = attempts[-1].but(critique=self.critic(inputs, attempts[-1].text))
                watch(len(attempts) - 1, attempts[-1])
            except BadReplyError as error:
                if not self.assignment.checks:
                    raise
                bad_replies.append(str(error))  # The checks' messages are feedback enough to go on.

        write(self.drafter(inputs) if draft is None else draft)
        stop: StopReason | None
        try:
            while not (stop := self._stop_after_writing(attempts)):
                if self._asks_critic:
                    critique()
                if stop := rules.stop_after_critique(attempts[-1], self.settings):
                    break
                write(self.refiner(inputs, attempts, self.settings.history_tokens))
            if self._rates_last and stop in ("round_limit", "unchanged"):
                critique()
        except BadReplyError as error:
            stop = "bad_reply"
            bad_replies.append(str(error))
        except BudgetSpentError:
            stop = "budget"
        pick = rules.pick(attempts, self.settings)
        return Trajectory(attempts=tuple(attempts), pick=pick, stop_reason=stop, bad_replies=tuple(bad_replies))

    @property
    def most_calls(self) -> int:
        return 1 + self.settings.rounds * (1 + self._asks_critic) + self._rates_last

    @property
    def steps(self) -> dict[str, dspy.Module]:
        return {"draft": self.drafter, "critique": self.critic, "refine": self.refiner}

    @property
    def models(self) -> list[MeteredLM]:
        return [step.lm for step in self.steps.values() if isinstance(step, Step)] or [connect()]

    def with_settings(self, **changes: Any) -> Self:
        """A copy under another policy."""
        program: Self = self.deepcopy()
        program.settings = self.settings.but(**changes)
        return program

    def _stop_after_writing(self, attempts: Sequence[Attempt]) -> StopReason | None:
        if self.stop_when and self.stop_when(attempts):
            return "own_rule"
        return rules.stop_after_writing(attempts, self.settings, self.similarity)

    @property
    def _asks_critic(self) -> bool:
        return self.settings.ask_critic or not self.assignment.checks

    @property
    def _rates_last(self) -> bool:
        """To be the critic's best, the last attempt needs a critique too."""
        return self.settings.pick == "best" and self.settings.rounds > 0 and self._asks_critic
