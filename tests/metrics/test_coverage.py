import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.writer import WORDS

from redraft.metrics.coverage import concept_coverage

ROW = {"concepts": ["dog", "throw", "ball", "leaf", "catch", "build"]}
GOOD = "She threw a ball over the leaves, and both dogs caught it behind the building."


def test_every_inflection_counts():
    assert concept_coverage(ROW, GOOD).value == 1


def test_feedback_names_what_is_missing_and_part_of_a_word_is_no_use():
    score = concept_coverage(ROW, "She threw a ballot to the dogma and caught a leaf.")
    assert (score.value, score.feedback) == (0.5, "Missing: dog, ball, build.")


@pytest.mark.parametrize(
    "text",
    [
        "dog, throw, ball, leaf, catch, build",
        "dog throw ball leaf catch build",
        "Dog. Throw. Ball. Leaf. Catch. Build.",
        "- the dog\n- a throw\n- the ball\n- a leaf\n- the catch\n- a build",
        "1. dog\n2. throw\n3. ball\n4. leaf\n5. catch\n6. build",
        "dog throw ball\nleaf catch build",
        "Here they are: dog, throw, ball, leaf, catch and build.",
        "I saw a dog and a throw and a ball and a leaf and a catch and a build.",
        'I like "dog", "throw", "ball", "leaf", "catch", "build" a lot.',
        "It rained all day.\nMissing: dog, ball.",
        'I added the words "dog" and "ball" today.',
        "The dog was missed, but the ball is not mentioned either.",
        "The dog was the dog, the ball was the ball, and the leaf is just a leaf.",
        "The dog was a dog, not a dog.",
        "It was the ball of the ball and the throw was the throw",
        "",
    ],
)
def test_listing_or_talking_about_the_words_scores_nothing(text):
    assert concept_coverage(ROW, text).value == 0


def test_a_real_sentence_dense_with_concepts_is_no_list():
    row = {"concepts": "boat, lift, bathtub, fill"}
    assert concept_coverage(row, "The boat lifts the bathtub, filling it with water.").value == 1
    assert concept_coverage({"concepts": "dog chase ball"}, "The dog chased a ball.").value == 1


def test_a_tautology_costs_only_its_own_word():
    score = concept_coverage({"concepts": "dog, board, road"}, "The dog's board was a board game. The road is a road.")
    assert score.feedback == "Missing: road."


def test_a_text_one_word_over_the_limit_scores_under_half():
    score = concept_coverage(ROW, GOOD, max_words=len(GOOD.split()) - 1)
    assert score.value < 0.5
    assert score.parts == {"coverage": 1, "within_length": 0}
    assert "Too long" in score.feedback


@given(
    st.lists(st.sampled_from(WORDS), min_size=4, max_size=12, unique=True),
    st.sampled_from([", ", " ", "\n", " and ", ". "]),
)
def test_no_bare_list_scores(concepts, separator):
    assert concept_coverage({"concepts": concepts}, separator.join(concepts)).value == 0
