import pytest

from redraft.core.errors import BadReplyError
from redraft.core.replies import json_in, without_thinking
from redraft.core.replies.output_field import output_in

TIP = {"type": "object", "properties": {"tip": {"type": "string"}}}


@pytest.mark.parametrize(
    "reply",
    [
        "Green",
        "<think>Hm.</think>\n\nGreen",
        "<think>\n\n</think>\n\nGreen",
        "Hm.</think>Green",
        "[THINK]Hm.[/THINK]Green",
        "Hm.[/THINK]Green",
        "<THINKING>Hm.</THINKING> Green",
        "<thought>Hm.</thought>Green",
        "<reasoning>Hm.</reasoning>Green",
        "◁think▷Hm.◁/think▷Green",
        "<seed:think>Hm.</seed:think>Green",
        "<think>a <think>b</think> c</think>Green",
        "<think>I opened a <think> tag.</think>Green",
        "<think>I end with `</think>`.</think>Green",
        "<think>a</think>\n<think>b</think>Green",
        "<|begin_of_thought|>Hm.<|end_of_thought|><|begin_of_solution|>Green<|end_of_solution|>",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Green<|return|>",
    ],
)
def test_thinking_is_removed(reply):
    assert without_thinking(reply) == "Green"


@pytest.mark.parametrize(
    "answer",
    [
        "Wrap it in <think> and </think>.",
        "Models open with <think>.",
        "Split at `</think>` and keep the rest.",
        "<reasoning>It is a leaf.</reasoning>\n<answer>Green</answer>",
    ],
)
def test_tags_inside_an_answer_stay(answer):
    assert without_thinking(answer) == answer
    assert without_thinking(f"<think>Hm.</think>{answer}") == answer


@pytest.mark.parametrize("reply", ["<think>Hm", "[THINK]Hm", "<think>a</think><think>b"])
def test_thinking_that_never_ends_is_a_cut_off_reply(reply):
    with pytest.raises(BadReplyError, match="still thinking"):
        without_thinking(reply)


@pytest.mark.parametrize(
    "layout",
    [
        "{}",
        "<final>{}</final>",
        "<FINAL> {} </Final>",
        "Sure! Here is the revised version:\n\n<final>\n{}\n</final>\n\nI hope this helps!",
        "Hapa kuna toleo:\r\n<final>\r\n{}\r\n</final>",
        "```xml\n<final>{}</final>\n```",
        "<final>A first try.</final> On second thought: <final>{}</final>",
        "<final>{}</final>\nI used the <final> tag, as you asked.",
        "I will use the <final> tag.\n<final>{}</final>",
        "I can't reply <unchanged/> here. <final>{}</final>",
        "Here it is: <final>{}",
        "{}</final>",
    ],
)
@pytest.mark.parametrize("text", ["42", "a < b and <b>bold</b>", "Hi Sam,\n\nIt left.\n\nI hope this helps!"])
def test_the_output_is_the_text_in_the_last_field(layout, text):
    assert output_in(layout.format(text)) == output_in(layout.format(text), "the draft") == text


def test_code_in_a_field_keeps_the_indent_of_its_first_line():
    assert output_in("<final>\n    return a\n    # done\n</final>") == "    return a\n    # done"


@pytest.mark.parametrize(
    "reply",
    [
        "<unchanged/>",
        "It is right. <unchanged />",
        "<Unchanged>",
        "<final><unchanged/></final>",
        "<final></final><unchanged/>",
    ],
)
def test_no_change_is_a_value(reply):
    assert output_in(reply, "the draft") == "the draft"


@pytest.mark.parametrize(
    "reply",
    [
        '{"tip": "Rest"}',
        'Going by source [1], here it is: {"tip": "Rest"}',
        '{"tip": "Rest"}\n\n[1] A book.\n[2] Another.',
        'See [the guide](guide.md) and [1, 2].\n```json\n{"tip": "Rest"}\n```\nDone [3].',
        'For x in [0, 1) and {name}: {"tip": "Rest"}',
        'The form is {"tip": <text>}, so: {"tip": "Rest"}',
        'It was:\n```json\n{"tip": "Run"}\n```\nIt is now:\n```json\n{"tip": "Rest"}\n```',
        '{"tip": "Rest"}\nI dropped {"tip": "Run a long way"} as unsafe.',
    ],
)
@pytest.mark.parametrize("schema", [None, TIP])
def test_the_intended_json_is_found(reply, schema):
    assert json_in(reply, schema) == {"tip": "Rest"}


@pytest.mark.parametrize(
    ("reply", "schema", "value"),
    [
        ('{"tip": "Rest"}\n{"source": "a long book"}', TIP, {"tip": "Rest"}),
        ("By [1], the list is [3, 4].", {"type": "array"}, [3, 4]),
        ("The list is [3, 4].", None, [3, 4]),
        ("[1]", None, [1]),
        ('"a [1] {}"', None, "a [1] {}"),
        ("```json\n42\n```", None, 42),
        ("null", None, None),
        ('{"a": "``` } ["}', None, {"a": "``` } ["}),
    ],
)
def test_any_json_value_is_read(reply, schema, value):
    assert json_in(reply, schema) == value


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("Source [1] does not say.", "Expecting value"),
        ('{"a": {"b": 1}, "c": }', "Expecting value"),
        ('{"a": [1, 2], "b": {"c": 3}', "Expecting ','"),
        ('{"a": NaN}', "NaN"),
        ('{"a": 1e999}', "too large"),
        ("[" * 300 + "]" * 300, "nested too deeply"),
        ('{"a": ' + "9" * 5000 + "}", "too large"),
    ],
    ids=range(7),
)
def test_broken_json_is_refused_with_its_reason_and_no_part_is_taken(reply, reason):
    with pytest.raises(ValueError, match=reason):
        json_in(reply)


@pytest.mark.parametrize("reply", ['[1] says: {"tip": "Rest",}', "{'tip': 'Rest'}", '```json\n{"tip": "Rest"\n```'])
def test_slips_are_mended_only_when_asked(reply):
    assert json_in(reply, TIP, repair=True) == {"tip": "Rest"}
    with pytest.raises(ValueError, match=r"Expecting|Illegal"):
        json_in(reply, TIP)
