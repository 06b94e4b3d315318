import pytest

from redraft import Task


def score(use, output, label="x"):
    return Task("t", "Answer.", ["q"], label="a", metric=use).metric({"q": "?", "a": label}, output)


@pytest.mark.parametrize(
    ("output", "label", "right"),
    [
        ("3 + 4 makes 7.", "7", True),
        ("It costs $1,200.", "Twice 600.\n#### 1200", True),
        ("18.0", 18, True),
        ("The change is -5", "-5", True),
        ("10-5", "-5", False),
        ("It is .5", "0.5", True),
        ("7, or maybe 8", "7", False),
        ("no idea", "7", False),
    ],
)
def test_numeric_match_reads_the_last_number(output, label, right):
    assert score("numeric_match", output, label).passed == right


def test_label_metrics_never_give_the_label_away():
    assert "41" not in score("numeric_match", "It is 7", "41").feedback
    assert "paris" not in score("exact_match", "Rome", "Paris").feedback.lower()
    assert score("exact_match", ' "paris." ', "Paris").passed


@pytest.mark.parametrize(
    ("use", "good", "bad", "message"),
    [
        ({"use": "max_words", "limit": 2}, "a - b", "a b c", "Too long: 3 words. Use at most 2."),
        ({"use": "min_words", "limit": 2}, "a b", "a", "Too short: 1 word. Use at least 2."),
        ({"use": "required_words", "words": ["C++"]}, "in c++.", "in C", "Missing: C++."),
        ({"use": "forbidden_words", "words": ["very"]}, "every", "Very", "Do not use: very."),
        ({"use": "regex", "pattern": r"\d$"}, "a1", "1a", r"The text must match the pattern \d$"),
    ],
)
def test_each_check_explains_its_failure(use, good, bad, message):
    assert score(use, good).passed
    assert score(use, bad).value < 0.5
    assert score(use, bad).feedback == message
