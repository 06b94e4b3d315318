"""Answers as models really write them."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.files import ROOT

from redraft.metrics import (
    concept_coverage,
    exact_match,
    field_match,
    forbidden_words,
    json_schema,
    max_words,
    min_words,
    numeric_match,
    required_words,
    slot_f1,
    token_f1,
    values_in_text,
)
from redraft.metrics.answers import SAME_ANSWER


def matches(metric, label, output):
    return metric({"city": label}, output, label="city").passed


@pytest.mark.parametrize(
    ("label", "output"),
    [
        ("3:30", "2:30"),
        ("30", "2:30"),
        ("3:30 pm", "3:30 am"),
        ("3:2", "5:2"),
        ("0.0004", "0"),
        ("0.0004", "0.0009"),
        ("0.001", "0.0014"),
        ("1.001", "1.002"),
        ("0.3", "1/3"),
        ("3,5", "7,5"),
        ("5", "7,5"),
        ("2e3", "3"),
        ("2e3", "2e4"),
        ("2e3", "5e3"),
        (r"2 \times 10^3", r"5 \times 10^3"),
        ("2", "48 m^2"),
        ("7 200", "3 200"),
        ("1.234,5", "9.234,5"),
        ("2 million", "2 billion"),
        *(("5", f"5{scale}") for scale in (" million", " millions", "k", "M", "B", " bn", " hundred", " crore", "万")),
        ("5 million", "5"),
        ("5", "a $5m deal"),
        ("5", "a 5-million deal"),
        ("5", "minus 5"),
        ("10000000000000001", "10000000000000002"),
        ("2024-01-15", "2023-02-15"),
        ("(3, 5)", "(7, 5)"),
        ("1.2.3", "4.5.3"),
        (r"3\sqrt{2}", r"5\sqrt{2}"),
        ("2", r"\frac{\sqrt{3}}{2}"),
        ("5", r"\boxed{70} on all 5 baskets"),
        ("5", "\N{EN DASH}5"),
        ("3", "The answer is 3 + 4 = 7"),
        ("7", "The answer is 7, or maybe 8"),
        ("7", "The answer is 7. No, wait. It is 8."),
        ("7", "For one box the answer is 7. Then double it, to get 14."),
        ("1", "#### 1. Add them\nThat makes 14."),
        ("5", "negative 5"),
        ("234", "1_234"),
        ("5", "3万5千"),
        ("3h30", "2h30"),
        ("5 feet 3 inches", "6 feet 3 inches"),
        ("x=2, y=3", "x=7, y=3"),
        ("10 to 20", "15 to 20"),
        ("2+3i", "5+3i"),
        ("March 3, 2020", "March 9, 2020"),
        ("5%", "0.5"),
    ],
)
def test_different_numbers_do_not_match(label, output):
    assert not matches(numeric_match, label, output)


@pytest.mark.parametrize(
    ("label", "output"),
    [
        ("70", r"\boxed{70} on all 5 baskets"),
        ("70", "The answer is 70 apples in all 5 baskets."),
        ("70", "She has **70** in her 5 baskets."),
        ("7", "The answer is 7 because 3 + 4 = 7 for all 2 of them"),
        ("7200", r"\boxed{7{,}200}"),
        ("7200", r"$\boxed{\$7,\!200}$"),
        ("7200", r"7\,200"),
        ("7200", "7\N{NARROW NO-BREAK SPACE}200 €"),
        ("7200", "7'200"),
        ("100000", "1,00,000"),
        ("1234.5", "1.234,5"),
        ("48", "48 m^2"),
        ("48", "48 m²"),
        ("48", "48 cm2"),
        ("48", r"\boxed{48 \text{ cm}^{3}}"),
        ("90", r"90^\circ"),
        ("3:30", "She leaves at 03:30 p.m."),
        ("15:30", "3:30 PM"),
        ("3", "at 3:00 pm"),
        ("3.5", "3,5"),
        (0.0004, "4e-4"),
        (0.00001, "0.00001"),
        ("2000", "2 \N{MULTIPLICATION SIGN} 10³"),
        ("1024", "2^{10}"),
        ("1/3", "0.333"),
        ("0.667", r"\dfrac{2}{3}"),
        ("0.3", "0.30000000000000004"),
        ("2.5", "2½"),
        ("2.5", r"2\frac{1}{2}"),
        ("0.866", r"\frac{\sqrt{3}}{2}"),
        ("1500000", "$1.5 million"),
        ("5 million", "5M"),
        ("5000000000", "$5b"),
        ("500000", "5 hundred thousand"),
        ("500000", "5 lakh"),
        ("3000000", "3百万"),
        ("5", "It is 5m long"),
        ("-5", "It is minus 5"),
        ("30000", "答案是3万。"),
        ("-5", "答案是-5"),
        ("42", "\N{FULLWIDTH DIGIT FOUR}\N{FULLWIDTH DIGIT TWO}"),
        ("42", "\N{ARABIC-INDIC DIGIT FOUR}\N{ARABIC-INDIC DIGIT TWO}"),
        ("5", "It is 5 km"),
        ("18", "The answer is 18.\n\nCheck: 9 * 2 = 18, over 7 days."),
        ("18", "#### 18\nThis took 3 steps."),
        ("18.5", "**Final answer:** $18.50\n\nAsk if you want 2 more."),
        ("18", "Answer: 18\nConfidence: 95%"),
        ("18", "<answer>18</answer> after 3 steps"),
        ("18", "**Answer: 18 dollars** (9 eggs at $2)"),
        ("12", "12 kg of CO2"),
        ("9.8", "9.8 m/s2"),
        ("3", "It is 3 for x_1"),
        ("5", "3 pens cost Rs5"),
        ("50", r"\boxed{50\%}"),
        ("3/4", "75%"),
        ("50%", "0.5"),
        ("2000000", "$2M"),
        ("35000", "3万5千"),
        ("5 feet 3 inches", "She is 5 ft 3 in tall."),
        ("3 + 4 = 7", "7"),
        ("After 3 days he has 12.", "12"),
        ("1/2 (0.5)", "0.5"),
        ("(3, 5)", "So x = 3 and y = 5."),
    ],
)
def test_the_same_number_matches_however_it_is_written(label, output):
    assert matches(numeric_match, label, output)


@given(st.integers(-(10**20), 10**20), st.sampled_from(["{}", "{:,}", "It is {:,}.", r"\boxed{{{}}} in 3 steps"]))
def test_an_integer_matches_itself_and_not_the_next(number, form):
    assert matches(numeric_match, number, form.format(number))
    assert not matches(numeric_match, number + 1, form.format(number))


PIECES = [*"019.,:/-^{}e ½²√", "999", r"\frac", r"\sqrt", r"\boxed{", r"\pi", "answer is ", " million", "**"]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_gets_a_score(text):
    assert numeric_match({"a": "1"}, text, label="a").value in (0, 1)


@pytest.mark.parametrize("piece", ["9", "1,", "1 ", "1:", "9^", "1/", r"\boxed{", "** ", "100 ", "a1", "answer: 1\n"])
def test_a_flood_is_scored(piece):
    assert not matches(numeric_match, "7", piece * 20_000)


def test_a_vote_tells_times_apart_and_joins_spellings():
    number, text = SAME_ANSWER["numeric_match"], SAME_ANSWER["exact_match"]
    assert number("3:30") != number("2:30")
    assert number(r"\boxed{7{,}200} in 3 days") == number("7200")
    assert number("50%") == number("50")
    assert text("Answer: Paris") == text("paris.")


@pytest.mark.parametrize(
    ("label", "output", "right"),
    [
        ("Paris", "Answer: Paris", True),
        ("Paris", "**Final answer:** Paris.", True),
        ("Paris", "It is on the Seine. The answer is **Paris**.", True),
        ("Paris", "City: Paris", True),
        ("Paris", r"\boxed{\text{Paris}}", True),
        ("Answer: yes", "Answer: yes", True),
        ("北京", "北京。", True),
        ("北京", "答案\N{FULLWIDTH COLON}「北京」", True),
        ("Orléans", "Orle\N{COMBINING ACUTE ACCENT}ans", True),
        (3.0, "3", True),
        ({"a": 1, "b": 2}, '{"b":2,"a":1}', True),
        ("Paris", "Answer: Paris\nExplanation: It is the capital.", True),
        ("Paris", "The answer is Paris. It lies on the Seine.", True),
        ("Yes. It is.", "Answer: Yes. It is.", True),
        ("Paris", '{"answer": "Paris"}', True),
        ("Paris", "Paris\N{ZERO WIDTH SPACE}", True),
        ("B", "Answer: (B)", True),
        ("東京", "答えは東京です。", True),
        ("Paris", "The answer is Paris. It is actually Rome.", False),
        ("Paris", "Answer:\nParis\nRome", False),
        ("Paris", "Not: Paris", False),
        ("Paris", "The answer is not Paris", False),
        ("Paris", "Answer: Paris or Rome", False),
        ("Paris", "Answer: Paris\nAnswer: Rome", False),
        ("!", "", False),
        ("!", ".", False),
        ("22", "2²", False),
    ],
)
def test_exact_match_reads_the_answer_and_no_more(label, output, right):
    assert matches(exact_match, label, output) == right


def test_token_f1_knows_other_scripts_and_their_punctuation():
    assert token_f1({"a": "北京"}, "北京市。", label="a").value == 0.8
    assert token_f1({"a": "Eiffel Tower"}, "Answer: «the Eiffel Tower»", label="a").value == 1


def test_token_f1_takes_an_empty_list_for_no_answer():
    assert [token_f1({"a": []}, output, label="a").value for output in ("", "Paris")] == [1, 0]


def test_concepts_and_slot_values_are_found_in_scripts_without_spaces():
    row = {"concepts": "猫、公园、睡觉、风筝"}
    assert concept_coverage(row, "一只猫在公园里睡觉。").feedback == "Missing: 风筝."
    assert concept_coverage(row, "猫、公园、睡觉、风筝").value == 0
    assert values_in_text({"text": "ไปเชียงใหม่วันนี้"}, '{"to": "เชียงใหม่"}').passed


def test_json_is_found_among_prose():
    output = 'Going by source [1], here it is: {"c": 1}'
    assert matches(field_match, {"c": 1}, output)
    assert json_schema({}, output, schema={"type": "object", "required": ["c"]}).passed


def test_invented_fields_cost_nothing_in_field_match_and_do_in_slot_f1():
    row, output = {"a": {"c": 1}}, '{"c": 1, "d": 2}'
    assert field_match(row, output, label="a").value == 1
    assert slot_f1(row, output, label="a").value == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("phrase", "text", "found"),
    [
        ("超时", "修复了连接超时的问题", True),
        ("APP-7", "修复了APP-7的问题", True),
        ("APP-7", "修复了APP-77的问题", False),
        ("エラー", "接続エラーを修正", True),
        ("ง่าย", "ภาษาไทยง่ายมาก", True),
        ("오류", "오류를 고쳤다", True),
        ("APP-7", "APP-7을 고쳤다", True),
        ("कम", "कमी है", False),
        ("straße", "DIE STRASSE", True),
        ("time out", "a time\nout", True),
        ("cat", "concatenate", False),
        ("APP-7", "Fix APP\N{NON-BREAKING HYPHEN}7", True),
        ("timeout", "a _timeout_ here", True),
        ("timeout", "set read_timeout", False),
    ],
)
def test_a_word_is_found_in_any_script(phrase, text, found):
    assert required_words({}, text, words=[phrase]).passed == found
    assert forbidden_words({}, text, words=[phrase]).passed != found


@pytest.mark.parametrize(("text", "count"), [("修复了APP-7的问题。", 5), ("ภาษาไทยง่าย", 3), ("Fix APP-7, now", 3)])
def test_words_are_counted_in_any_script(text, count):
    assert max_words({}, text, limit=count).passed
    assert min_words({}, text, limit=count).passed
    assert not max_words({}, text * 37, limit=25).passed


def test_the_table_of_numbers_in_the_docs_is_true():
    table = (ROOT / "docs/tasks.md").read_text().split("| Label | Matches | Does not match |\n")[1].split("\n\n")[0]
    for line in table.splitlines()[1:]:
        (label,), right, wrong = (re.findall("`(.*?)`", cell) for cell in line.strip("|").split("|"))
        assert [output for output in right + wrong if matches(numeric_match, label, output)] == right


@pytest.mark.parametrize(
    ("label", "output"),
    [
        *[("5", "-5"), ("5", "\N{MINUS SIGN}5"), ("3.5", "35"), ("3,5", "35"), ("1/2", "12"), ("5", ".5")],
        *[("C#", "C++"), ("C", "C#"), ("C", "C++."), ("O-", "O+"), ("A-", "A"), ("!", "?")],
        *[("x != y", "x = y"), ("vitamin A", "vitamin")],
        *[("$5", "€5"), ("50%", "50"), ("x < 3", "x > 3"), ("$5", "-$5"), ("2 + 2", "2 - 2"), ("5", "5 million")],
    ],
)
def test_token_f1_counts_signs_and_symbols(label, output):
    assert not matches(token_f1, label, output)
    assert not matches(token_f1, output, label)


@pytest.mark.parametrize(
    ("label", "output"),
    [
        *[("1000", "1,000"), ("5", "+5"), ("5", "5.0"), ("-5", "(\N{MINUS SIGN}5)"), ("50%", "50 %")],
        *[("C#", "**c#**."), ("US", "U.S."), ("Paris", "- Paris"), ("10-20", "10\N{EN DASH}20"), ("Paris", "# Paris")],
    ],
)
def test_token_f1_ignores_mere_punctuation(label, output):
    assert matches(token_f1, label, output)


@pytest.mark.parametrize(
    ("label", "output", "right"),
    [
        ([], "[]", True),
        ({}, "{}", True),
        ("[]", "[ ]", True),
        (["a", "b"], '["a", "b"]', True),
        ([[1, 2], [3]], "[[1,2],[3.0]]", True),
        ('{"a": 1, "b": [2]}', '```json\n{"b":[2],"a":1}\n```', True),
        (2.5, "Answer: 2.50", True),
        (1000, "1000.0", True),
        ([], '["a"]', False),
        ([], "{}", False),
        ([], "No idea", False),
        ('{"a": 1}', '{"a": -1}', False),
        ("3.1", "3.10", False),
        (True, "1", False),
    ],
)
def test_exact_match_finds_equal_values_equal(label, output, right):
    assert matches(exact_match, label, output) == right
