"""The baselines that spend their calls on more drafts and none on critiques."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from redraft.core.errors import BadReplyError
from redraft.core.trajectory import Attempt, Trajectory
from redraft.core.value import Row
from redraft.programs.program import Program, Watch
from redraft.programs.steps import Drafter
from redraft.tasks.assignment import Assignment


class _Sampler(Program):
    """The greedy draft first, so that sampling starts no worse off than the loop, then distinct samples."""

    def __init__(self, assignment: Assignment, drafter: Drafter, samples: int) -> None:
        super().__init__(assignment)
        self.drafter = drafter
        self.samples = samples

    @property
    def most_calls(self) -> int:
        return self.samples

    def grow(self, inputs: Row, draft: str | None, watch: Watch) -> Trajectory:
        attempts: list[Attempt] = []
        bad_replies = []
        for sample in range(self.samples):
            try:
                text = self.drafter(inputs, sample=sample)
            except BadReplyError as error:
                bad_replies.append(str(error))
                continue
            score = self.assignment.check(inputs, text) if self.assignment.checks else None
            attempts.append(Attempt(text=text, score=score))
            watch(len(attempts) - 1, attempts[-1])
            if score and score.passed:
                break
        if not attempts:
            raise BadReplyError(bad_replies[0])
        return Trajectory(
            attempts=tuple(attempts), pick=self.choose(attempts), stop_reason="sampled", bad_replies=tuple(bad_replies)
        )

    def choose(self, attempts: Sequence[Attempt]) -> int:
        raise NotImplementedError


class BestOfN(_Sampler):
    """The sample that the checks like best."""

    def choose(self, attempts: Sequence[Attempt]) -> int:
        values = [attempt.score.value if attempt.score else 0.0 for attempt in attempts]
        return values.index(max(values))


class Vote(_Sampler):
    """The commonest answer (arXiv 2203.11171). A sample with none has no vote; ties go to the earliest."""

    def __init__(
        self, assignment: Assignment, drafter: Drafter, samples: int, answer: Callable[[str], Hashable | None]
    ) -> None:
        super().__init__(assignment, drafter, samples)
        self.answer = answer

    def choose(self, attempts: Sequence[Attempt]) -> int:
        answers = [self.answer(attempt.text) for attempt in attempts]
        votes = Counter(answer for answer in answers if answer is not None)
        return answers.index(votes.most_common(1)[0][0]) if votes else 0
