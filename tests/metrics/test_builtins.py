import pytest

from redraft import InputError, Task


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
        ("3/2", "1/2", False),
        ("2", "1/2", False),
        ("2 1/2 cups", "1/2", False),
        ("It is 1/2.", "0.5", True),
        (r"$-\frac{3}{4}$", "-0.75", True),
        ("2 1/2 cups", "2.5", True),
        ("10/2 = 5", "5", True),
        ("On 1/3/2024", "2024", True),
        ("1/0", "0", True),
    ],
)
def test_numeric_match_reads_the_last_number(output, label, right):
    assert score("numeric_match", output, label).passed == right


def test_label_metrics_never_give_the_label_away():
    assert "41" not in score("numeric_match", "It is 7", "41").feedback
    assert "paris" not in score("exact_match", "Rome", "Paris").feedback.lower()
    assert score("exact_match", ' "paris." ', "Paris").passed
    assert score("exact_match", "l\u2019Aquila", ["Aquila", "L'Aquila"]).passed


@pytest.mark.parametrize("use", ["numeric_match", "field_match"])
def test_a_bad_label_is_blamed_on_its_row(use):
    with pytest.raises(InputError, match=r"the label 'n/a' .* Fix 'a' in the row where q is '\?'"):
        score(use, "7", "n/a")


@pytest.mark.parametrize(
    ("use", "good", "bad", "message"),
    [
        ({"use": "max_words", "limit": 2}, "a - b", "a b c", "Too long: 3 words. Use at most 2."),
        ({"use": "min_words", "limit": 2}, "a b", "a", "Too short: 1 word. Use at least 2."),
        ({"use": "required_words", "words": ["C++"]}, "in c++.", "in C", "Missing: C++."),
        ({"use": "forbidden_words", "words": ["very"]}, "every", "Very", "Do not use: very."),
        ({"use": "forbidden_words", "words": ["don't"]}, "do", "don\u2019t", "Do not use: don't."),
        ({"use": "regex", "pattern": r"\d$"}, "a1", "1a", r"The text must match the pattern \d$"),
    ],
)
def test_each_check_explains_its_failure(use, good, bad, message):
    assert score(use, good).passed
    assert score(use, bad).value < 0.5
    assert score(use, bad).feedback == message
