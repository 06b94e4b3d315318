"""Quick versions of the simulations in docs/verdicts.md."""

import random
import sys

import pytest
from support.files import ROOT

sys.path.append(str(ROOT / "benchmarks"))
import crashes
import verdicts

QUICK = [
    "20 pass-or-fail rows",
    "50 inputs, each four times",
    "30 groups of 1 to 12 rows",
    "20 rows that change only when fixed",
    "20 rows, `--margin 0`",
    "20 rows, before a compile",
]


@pytest.mark.parametrize("setting", QUICK)
def test_verdicts_meet_their_targets_within_the_trials_own_error(setting):
    cases = [case for case in verdicts.cases() if case.setting == setting]
    assert cases
    for case in cases:
        _, (low, high) = verdicts.measure(case, trials=100, seed=0)
        assert high >= case.target if case.at_least else low <= case.target


def test_an_outage_of_one_side_is_not_taken_for_a_gain():
    (case,) = [case for case in verdicts.cases() if "outage" in case.setting]
    assert verdicts.measure(case, trials=2, seed=0)[0] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="it limits another process's writes with prlimit")
def test_a_crash_loses_no_file_and_no_finished_call():
    crashes.FORKS.set_forkserver_preload(crashes.IMPORTS)
    whole, rng = crashes.unbroken("run"), random.Random(0)
    for fault in (crashes.KILL, crashes.SERVER, crashes.DISK):
        outcome = crashes.crash(fault, "run", whole, rng)
        assert (outcome.file_lost, outcome.paid_twice, outcome.finished_alike) == (False, 0, True), fault
