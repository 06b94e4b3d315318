import pytest
from support.engine import Scripted

from redraft import Budget, InputError
from redraft.core.errors import BudgetSpentError
from redraft.models.journal import Journal
from redraft.models.meter import metering
from redraft.models.metered import MeteredLM


def journaled(model, path):
    return MeteredLM(model.lm, name="m", source=lambda: "m", journal=Journal(path))


def test_a_call_that_died_with_its_process_counts_against_the_cap(tmp_path):
    path = tmp_path / "journal.db"
    dying = journaled(Scripted(["unseen"]), path)
    dying.journal.end = lambda *args: None
    with metering(Budget(max_calls=2)):
        dying("first")
    resumed = journaled(Scripted(["a", "b"]), path)
    with metering(Budget(max_calls=2)):
        assert resumed("first") == ["a"]
        with pytest.raises(BudgetSpentError):
            resumed("second")


def test_samples_are_kept_apart(tmp_path):
    lm = journaled(Scripted(["a", "b"]), tmp_path / "journal.db")
    assert [lm("same", temperature=0.7, rollout_id=n) for n in (1, 2, 1)] == [["a"], ["b"], ["a"]]


def test_a_damaged_journal_says_what_to_do(tmp_path):
    (tmp_path / "journal.db").write_text("not a database, " * 20)
    with pytest.raises(InputError, match="--no-cache"):
        Journal(tmp_path / "journal.db")
