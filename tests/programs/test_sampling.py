from support.engine import Scripted

from redraft import Drafter, Task
from redraft.metrics.answers import last_number
from redraft.programs.sampling import BestOfN, Vote

TASK = Task("sum", "Add.", ["question"], checks=[{"use": "max_words", "limit": 1}])


def test_five_votes_are_five_calls_on_answers_and_a_sample_without_one_abstains():
    model = Scripted(["It is 7", "no idea", "18.0", "hmm", "So 18"])
    assignment = TASK.assignment(with_checks=False)
    assert Vote(assignment, Drafter(assignment, model.lm), 5, last_number)(question="?").output == "18.0"
    assert [config.temperature for config in model.configs] == [0, 0.7, 0.7, 0.7, 0.7]


def test_best_of_n_picks_by_the_checks():
    assignment = TASK.assignment(with_checks=True)
    drafter = Drafter(assignment, Scripted(["a b c", "a b", "", "a b c d"]).lm)
    assert BestOfN(assignment, drafter, 4)(question="?").output == "a b"
