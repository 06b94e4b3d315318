import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft.core.diff import opcodes, similarity

TOKENS = st.lists(st.sampled_from(["a", "b", "the", "", "猫"]), max_size=30)


@given(TOKENS, TOKENS)
def test_opcodes_turn_the_old_tokens_into_the_new(old, new):
    steps = opcodes(old, new)
    assert [token for _, start, end, _, _ in steps for token in old[start:end]] == old
    assert [token for tag, a, b, c, d in steps for token in (old[a:b] if tag == "equal" else new[c:d])] == new


def test_adjacent_changes_are_one_replacement():
    old, new = ["he", "go", "home", "now"], ["so", "he", "has", "gone", "home"]
    assert opcodes(old, new) == [
        ("insert", 0, 0, 0, 1),
        ("equal", 0, 1, 1, 2),
        ("replace", 1, 2, 2, 4),
        ("equal", 2, 3, 4, 5),
        ("delete", 3, 4, 5, 5),
    ]
    assert similarity(old, new) == pytest.approx(4 / 9)


@pytest.mark.parametrize("length", [6_000, 60_000])
def test_a_long_text_of_common_words_has_only_its_real_changes(length):
    old = [f"word{number % 37}" for number in range(length)]
    new = ["changed" if number % 1000 == 5 else word for number, word in enumerate(old)]
    changes = [step for step in opcodes(old, new) if step[0] != "equal"]
    assert changes == [("replace", at, at + 1, at, at + 1) for at in range(5, length, 1000)]
