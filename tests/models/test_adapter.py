import dspy
import pytest
from support.engine import Scripted

from redraft.core.errors import BadReplyError
from redraft.models.adapter import LeanAdapter


def predict(signature, reply, **inputs):
    model = Scripted([reply])
    with dspy.context(adapter=LeanAdapter(), lm=model.lm):
        return dspy.Predict(dspy.Signature(signature, "Answer."))(**inputs), model.requests


def test_one_text_output_has_no_markup_at_all():
    prediction, requests = predict("question -> answer", "Paris", question="Capital?")
    assert prediction.answer == "Paris"
    assert requests == [[{"role": "system", "content": "Answer."}, {"role": "user", "content": "Question: Capital?"}]]


def test_several_outputs_are_read_leniently_from_json():
    prediction, _ = predict("q -> city, people: int", 'Sure!\n```json\n{"city": "Paris", "people": "2",}\n```', q="?")
    assert (prediction.city, prediction.people) == ("Paris", 2)


@pytest.mark.parametrize("reply", ['{"city": "Paris"}', "Paris, with two"])
def test_a_missing_field_is_a_bad_reply(reply):
    with pytest.raises(BadReplyError):
        predict("q -> city, people: int", reply, q="?")
