"""Reviewers trained on the labels. The rows are model-written."""

import json
import random
import subprocess
import sys
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from redraft.optimizers.labels import train_reviewers
from redraft.optimizers.labels.precision import sure_from
from redraft.programs.reviewers.trained import TrainedReviewer
from redraft.programs.reviewers.trained.edit_tagger import deletions
from redraft.programs.reviewers.trained.segments import Lattice, Segment, segment_features
from redraft.programs.reviewers.trained.tokens import tokenize

DISHES = ["soup", "cream", "fried rice", "apple pie", "noodles", "fish stew", "green salad", "toast"]
CITIES = ["Oslo", "Lima", "May", "New York", "Porto", "Cape Town", "Riga"]
TOPICS = {
    "lost_card": ["I lost my card", "my card is gone", "somebody stole the card", "cannot find my card"],
    "refund_request": ["I want a refund", "give my money back", "refund this purchase", "please return the money"],
    "opening_hours": ["when do you open", "what are your hours", "are you open late", "what time do you close"],
}
ENDINGS = ["", " today", " please", ", thanks", " at the branch"]


def train(rows):
    examples = [({"text": text}, y if isinstance(y, str) else json.dumps(y, ensure_ascii=False)) for text, y in rows]
    return {reviewer.name: reviewer for reviewer in train_reviewers(examples)}


def review(reviewer, text, output):
    return reviewer.review({"text": text}, output if isinstance(output, str) else json.dumps(output))


def order_rows():
    forms = ["Send {} to {}.", "I want {} in {} tonight", "Can I get {} delivered to {}?"]
    pairs = enumerate(product(DISHES, CITIES))
    rows = [(forms[at % 3].format(dish, city), {"dish": dish, "city": city}) for at, (dish, city) in pairs]
    return rows + [
        (f"{ask} I order {dish}?", {"dish": dish}) for ask, dish in zip(["Can", "Could"] * 4, DISHES, strict=True)
    ]


def topic_rows():
    return [(text + ending, topic) for topic, texts in TOPICS.items() for text in texts for ending in ENDINGS]


def spoken_rows():
    pairs = product(DISHES, CITIES, CITIES)
    return [(f"Send {d} to {a}, no sorry, {b}.", f"Send {d} to {b}.") for d, a, b in pairs if a != b][::7]


@pytest.fixture(scope="module")
def orders():
    return train(order_rows())


@pytest.fixture(scope="module")
def topics():
    return train(topic_rows())


@pytest.fixture(scope="module")
def speech():
    return train(spoken_rows())


@pytest.fixture(scope="module")
def tickets():
    """A class, a copied value, a time and free text in one object."""
    return train(
        (
            f"{text}. I live in {city}",
            {"topic": topic, "user": {"city": city}, "at": f"{at % 24:02}:30", "note": f"n{at}"},
        )
        for at, (text, topic) in enumerate(topic_rows())
        for city in [CITIES[at % 7]]
    )


@pytest.fixture(scope="module")
def everyone(orders, topics, speech, tickets):
    return [*orders.values(), *topics.values(), *speech.values(), *tickets.values()]


def test_the_shape_of_the_labels_decides_what_is_trained(orders, topics, speech, tickets):
    assert list(orders) == ["invariants", "span tagger"]
    assert list(topics) == ["invariants", "classifier"]
    assert list(speech) == ["invariants", "edit tagger"]
    assert list(tickets) == ["invariants", "classifier", "span tagger"]


@pytest.mark.parametrize(
    "rows",
    [
        topic_rows()[::5],
        topic_rows()[::5] * 10,
        [(f"question {n}", f"SELECT name FROM t{n} WHERE id = {n}") for n in range(40)],
        [(f"topic {n}", f"A short essay, the {n}th of its kind.") for n in range(40)],
        [(f"topic {n}", f"word{n} " * 6000) for n in range(40)],
        [(f"what is {n} mod 9", str(n % 9)) for n in range(40)],
    ],
    ids=["few rows", "repeated rows", "SQL", "free text", "long labels", "numbers"],
)
def test_nothing_is_trained_without_evidence(rows):
    assert train(rows) == {}


def test_a_classifier_that_cannot_beat_guessing_is_dropped():
    chance = random.Random(0)
    assert list(train((text, chance.choice(["red", "blue"])) for text, _ in topic_rows())) == ["invariants"]


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("Send ice cream to Oslo.", {"dish": "ice cream", "city": "Oslo"}, {"dish": "cream", "city": "Oslo"}),
        ("I want onion soup in Quito tonight", {"dish": "onion soup", "city": "Quito"}, {"dish": "soup"}),
        ("May I order toast?", {"dish": "toast"}, {"dish": "toast", "city": "May"}),
        ("Send toast to May.", {"dish": "toast", "city": "May"}, {"dish": "May", "city": "toast"}),
    ],
)
def test_a_learned_fix_reads_the_context(orders, text, right, wrong):
    good, bad = (review(orders["span tagger"], text, output) for output in (right, wrong))
    assert (good.fix, good.message) == (None, "")
    assert json.loads(bad.fix) == right
    assert good.value > bad.value


def test_a_known_value_in_another_sense_is_not_proposed(orders):
    empty, city = (review(orders["span tagger"], "May I pay later?", output) for output in ({}, {"city": "May"}))
    assert "city" not in json.loads(empty.fix or "{}")
    assert empty.message == ""
    assert empty.value > city.value


def test_a_fix_changes_only_the_fields_that_its_reviewer_owns(tickets):
    text = "I lost my card. I live in Quito"
    draft = {"topic": "opening_hours", "user": {"city": "card", "age": 3}, "at": "10:30", "note": "mine"}
    assert json.loads(review(tickets["classifier"], text, draft).fix) == draft | {"topic": "lost_card"}
    assert json.loads(review(tickets["span tagger"], text, draft).fix) == draft | {"user": {"city": "Quito", "age": 3}}
    assert [reviewer.answer({"text": text}) for reviewer in tickets.values()] == [None] * 3


def test_a_tagger_writes_lists_numbers_and_blanks_as_the_labels_do():
    rows = [
        (f"{at + 2} plates of {a} and {b}" + f" to {city}" * (at % 2), {"n": at + 2, "dishes": [a, b], "city": where})
        for at, (a, b) in enumerate(product(DISHES[:4], DISHES[4:] * 2))
        for city in [CITIES[at % 7]]
        for where in [city if at % 2 else None]
    ]
    answer = train(rows)["span tagger"].answer({"text": "90 plates of toast and soup"})
    assert json.loads(answer) == {"n": 90, "dishes": ["toast", "soup"], "city": None}


def test_a_classifier_rates_and_fixes_a_class(topics):
    outputs = ("refund_request", "lost_card", "no idea")
    right, wrong, junk = (review(topics["classifier"], "I want my money back", output) for output in outputs)
    assert right.value > 0.8 > 0.2 > wrong.value >= junk.value == 0
    assert (right.fix, wrong.fix, junk.fix) == (None, "refund_request", "refund_request")
    assert review(topics["classifier"], "zzz", "lost_card").message == ""
    assert "lost_card" in review(topics["classifier"], "I lost my card", "opening_hours").message


def test_a_classifier_chooses_a_set_of_classes():
    pairs = product(topic_rows()[::5], repeat=2)
    classifier = train((f"{a} and {b}", sorted({x, y})) for (a, x), (b, y) in pairs)["classifier"]
    text = "I lost my card, and I want a refund"
    assert json.loads(classifier.answer({"text": text})) == ["lost_card", "refund_request"]
    assert review(classifier, text, ["refund_request", "lost_card"]).fix is None


def test_an_edit_tagger_deletes_what_was_taken_back(speech):
    text = "Send pasta to Quito, no sorry, Bern."
    outputs = ("send pasta to Bern", "Send pasta to Quito.", "Ship pasta to Bern.")
    right, wrong, unexplained = (review(speech["edit tagger"], text, output) for output in outputs)
    assert right.value > wrong.value > unexplained.value == 0
    assert (right.fix, wrong.fix) == (None, "Send pasta to Bern.")


def test_scripts_without_spaces_are_tagged():
    trips = [(a, b) for a, b in product(["北京", "上海", "广州", "哈尔滨", "成都", "西安"], repeat=2) if a != b]
    spans = train((f"我想从{a}去{b}。", {"起点": a, "终点": b}) for a, b in trips)["span tagger"]
    assert spans.answer({"text": "我想从南宁去武汉。"}) == '{"起点": "南宁", "终点": "武汉"}'
    edits = train((f"我想去{a}不对{b}。", f"我想去{b}。") for a, b in trips)["edit tagger"]
    assert edits.answer({"text": "我想去南宁不对武汉。"}) == "我想去武汉。"


def test_invariants_propose_the_nearest_output_that_keeps_them(orders, topics, speech, tickets):
    assert review(topics["invariants"], "", "Refund requested.").fix == "refund_request"
    found = review(orders["invariants"], "Send noodles to Oslo", {"Dish": "noodle", "city": "Bern", "mood": "glad"})
    assert json.loads(found.fix) == {"dish": "noodles"}
    assert "mood" in found.message
    assert review(speech["invariants"], "Send noodles to Oslo", "Send the noodle to Oslo").fix == "Send noodles to Oslo"
    assert "99:99" in review(tickets["invariants"], "", {"at": "5 pm"}).message
    assert review(orders["invariants"], "Send pasta to Bern", {"dish": "pasta", "city": None}).value == 1


def test_a_set_that_may_be_open_lowers_the_value_with_no_message():
    rare = [(f"a question on subject {n}", f"subject_{n}") for n in range(12)]
    found = review(train(topic_rows() + rare)["invariants"], "", "card lost")
    assert (found.message, found.fix) == ("", "lost_card")
    assert 0.1 < found.value < 0.3


def test_a_message_needs_many_right_predictions():
    assert sure_from([(0.99, True)] * 5) is None
    assert sure_from([(0.99, True)] * 60 + [(0.7, True), (0.7, False)] * 30) == 0.99


@pytest.mark.parametrize(
    "output", ["", "{", "[1, [2]]", '{"user": 3, "topic": {"a": []}, "dish": [[]], "at": NaN}', "[" * 5000, "x " * 500]
)
@pytest.mark.parametrize("inputs", [{}, {"text": "?"}, {"text": None}, {"text": "Send soup"}, {"text": "a " * 500}])
def test_junk_gets_a_finding_or_none(everyone, inputs, output):
    for reviewer in everyone:
        finding = reviewer.review(inputs, output)
        assert finding is None or (finding.source == reviewer.name and finding.fix != output)


def test_training_is_deterministic_and_reviewers_survive_json(everyone, orders):
    adapter = TypeAdapter(list[TrainedReviewer])
    assert adapter.validate_python(json.loads(adapter.dump_json(everyone))) == everyone
    assert train(order_rows()) == orders
    assert "dish, city" in orders["span tagger"].describe()
    assert all(reviewer.describe().endswith(".") for reviewer in everyone)


def test_reviewing_does_not_import_scikit_learn():
    code = "import sys, redraft.programs.reviewers.trained; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_probabilities_of_all_taggings_add_up():
    weights = {"w a": {0: 70, 1: -30}, "[w b": {-1: 50}, "]w c": {1: 120}}
    lattice = Lattice(segment_features(tokenize("a b c a"), 2, lambda *_: []), weights, 2)

    def taggings(at):
        if at == 4:
            return [[]]
        starts = [Segment(at, end, tag) for end in (at + 1, at + 2) for tag in (0, 1) if end <= 4]
        return taggings(at + 1) + [[first, *rest] for first in starts for rest in taggings(first.end)]

    every, span = taggings(0), Segment(1, 3, 1)
    assert sum(map(lattice.probability, every)) == pytest.approx(1)
    assert sum(lattice.probability(one) for one in every if span in one) == pytest.approx(lattice.marginal(span))
    assert lattice.probability(lattice.best()) == pytest.approx(max(map(lattice.probability, every)))


@given(st.lists(st.tuples(st.sampled_from("abc"), st.booleans()), max_size=10))
def test_the_deletions_that_are_found_give_the_kept_words(marked):
    source, kept = [word for word, _ in marked], [word for word, keep in marked if keep]
    runs = deletions(source, kept)
    assert [word for at, word in enumerate(source) if not any(run.start <= at < run.end for run in runs)] == kept
