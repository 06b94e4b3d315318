"""The time left, on made-up clocks."""

import random

import pytest

from redraft.core.progress import Progress
from redraft.core.progress_bar import progress
from redraft.core.time_left import TimeLeft


def guesses(times):
    """For a job whose steps end at these times: each time, and what was then said to be left."""
    clock = TimeLeft()
    steps = enumerate([0, *times])
    return [(now, clock.seconds(Progress(stage="", done=done, total=len(times)), now)) for done, now in steps]


def in_slots(calls, seed, start=0.0):
    """When calls of uneven length end, eight at a time."""
    rng, slots, ends = random.Random(seed), [start] * 8, []
    for _ in range(calls):
        slots.sort()
        slots[0] += rng.uniform(10, 30)
        ends.append(slots[0])
    return sorted(ends)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("replayed", [0, 2000])
def test_from_a_fifth_of_the_way_in_it_is_within_30_percent_even_after_a_replay(seed, replayed):
    times = [0.002 * n for n in range(replayed)] + in_slots(300, seed, start=10)
    end = times[-1]
    judged = [left / (end - now) for now, left in guesses(times) if 0.2 * end <= now <= 0.9 * end]
    assert len(judged) > 150
    assert 0.7 < min(judged) < max(judged) < 1.3


def test_one_stall_does_not_set_the_pace():
    times = [2.0 * n + 100 * (n > 40) for n in range(1, 201)]
    assert guesses(times)[70][1] == pytest.approx(260)


def test_nothing_is_said_before_a_pace_is_known():
    assert {left for _, left in guesses([5.0 * n for n in range(1, 16)])} == {None}
    assert {left for _, left in guesses([0.001 * n for n in range(500)])} == {None}


def test_calls_from_the_journal_set_no_pace():
    clock = TimeLeft()
    replay = [clock.seconds(Progress(stage="", done=n, total=600, replayed=n), 0.02 * n) for n in range(500)]
    left = [clock.seconds(Progress(stage="", done=500 + n, total=600, replayed=500), 10 + 5.0 * n) for n in range(31)]
    assert (set(replay), left[-1]) == ({None}, 350)


def test_a_stage_that_counts_from_the_start_again_has_its_own_pace():
    clock = TimeLeft()
    for done in range(100):
        clock.seconds(Progress(stage="slow", done=done, total=100), 10.0 * done)
    left = [clock.seconds(Progress(stage="fast", done=done, total=100), 1000.0 + done) for done in range(41)]
    assert (left[0], left[-1]) == (None, 60)


def test_a_job_that_has_outrun_its_estimate_is_not_said_to_be_about_to_end():
    clock = TimeLeft()
    left = [clock.seconds(Progress(stage="", done=done, total=max(50, done + 1)), 5.0 * done) for done in range(90)]
    assert (left[40], set(left[50:])) == (50, {None})


def test_without_a_terminal_each_stage_is_one_line_of_plain_text(capsys):
    with progress("rows") as show:
        for done in range(3):
            show(Progress(stage="[red]Testing\x1b[2J", done=done, total=3))
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("[red]Testing")
    assert line.endswith("(0/3 rows)")
    assert "\x1b" not in line
