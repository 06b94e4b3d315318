from support.engine import Scripted

import redraft
from redraft.evaluation.diagnosis import diagnose


def test_precision_recall_rounds_and_the_ceiling_on_a_case_worked_by_hand():
    task = redraft.Task("t", "Say yes.", ["q"], metric=lambda row, output: output == "yes")
    replies = [
        *["no", "Wrong.", "yes"],  # a true objection, fixed
        *["yes", "Wrong.", "no"],  # a false objection, broken
        *["no", "No changes needed"],  # a miss
        *["no", "No changes needed"],  # a miss
    ]
    rows = [{"q": q} for q in "abcd"]
    report = redraft.evaluate(task, Scripted(replies).lm, data=rows, rounds=1, threads=1)
    diagnosis = diagnose(report)
    assert (report.score, diagnosis.oracle_ceiling) == (0.25, 0.5)
    assert (diagnosis.precision, diagnosis.recall) == (1 / 2, 1 / 3)
    assert [(change.n, change.fixed, change.broken) for change in diagnosis.rounds] == [(2, 1, 1)]
