import pytest

from redraft.core.errors import BadReplyError
from redraft.core.replies import instruction_in, json_in, rewrite_in, without_thinking

DRAFT = "Fix login timeout"
BETTER = "Fix the login timeout on slow networks (APP-7)"
CODE = "def add(a, b):\n    return a - b"
FIXED = "def add(a, b):\n    return a + b"
LETTER = "Hi Sam,\n\nYour parcel left our depot on Monday."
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
        "a <think>b</think> c</think>Green",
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
        "Sure! Here's the revised version:\n\n{}",
        "Sure! Here\u2019s the revised version: {}",
        "Here is the updated commit message:\n{}",
        "Here's a shorter one:\n\n{}",
        "Here you go: {}",
        'Certainly! Here is the rewritten text:\n\n"{}"',
        "Sure!\n\n{}",
        "Here is the revised version.\n\n{}",
        "You're right, I left out the ticket.\n\nHere is the corrected version:\n\n{}",
        "Based on the feedback, I added the ticket:\n\n{}",
        "Hier ist die überarbeitete Fassung:\n\n{}",
        "Voici la version corrigée :\n\n{}",
        "好的\uff0c以下是修改后的版本\uff1a\n{}",
        "I've revised the message to name the ticket.\n\n{}",
        "Sure, here is the revised text. {}",
        "Here's my attempt:\n\n> {}",
        "Here's the revised version:\r\n\r\n{}\r\n\r\nLet me know if you need more changes.",
        "Here's the revised version:\n\n{}\n\nIt now names the ticket.",
        "Hapa kuna toleo lililorekebishwa:\n\n{}",
        "<revised>{}</revised>",
        "```{}```",
        "{}\n\nNote: I kept it to one line.",
        "{}\n\nThis version names the ticket.",
        "Revised draft: {}",
        "**Revised version:**\n{}",
        "### Revised text\n{}",
        "Draft: {}",
        "Output: {}",
        f"Original: {DRAFT}\nRevised: {{}}",
        f"Draft: {DRAFT}\nFeedback: Name the ticket.\nRevised draft: {{}}",
        "Feedback: The ticket was missing.\n\nRevised draft: {}",
        "```\n{}\n```",
        "Here it is:\n```text\n{}\n```\nIt now names the ticket.",
        "{}\n\nLet me know if you'd like any further changes!",
        "{}\n\nI hope this helps!",
        "{}\n\nWould you like me to make it shorter?",
        "{}\n\nThis revised version names the ticket.",
        "{}\n\nI added the ticket number, as you asked.",
        "{}\n\n(Word count: 8)",
        "{}\n\n**Changes made:**\n- Named the ticket\n- Said when it happens",
        "Here's the revised version:\n\n---\n\n{}\n\n---\n\nLet me know if you need anything else.",
        "{}\nFeedback: Name the ticket.",
        "{}\nFeedback: Good.\nDraft: Fix it",
        "Diff: timeout = 30\nDraft: {}",
        "Diff: timeout = 60\n\nDraft: {}\nFeedback: The draft is already clear. No changes are needed.",
        "Diff: timeout = 30\nDraft: {}\nFeedback: It could also be:\n\nDiff: timeout = 30\nDraft: Fix it",
        f"Diff: timeout = 30\nDraft: {DRAFT}\nFeedback: Name the ticket.\nRevised draft: {{}}",
        "{}\n\nDraft: Fix it\nDiff: timeout = 30",
        "Diff: {}\nEarlier draft: Fix it\nFeedback: It is clear now.",
        "Draft: {}\nFeedback: Name the ticket.\n\nAnother way would be: Fix it, as the users of the shop asked",
    ],
)
def test_a_rewrite_is_read_without_its_chatter(layout):
    assert rewrite_in(layout.format(BETTER), DRAFT, "Diff: timeout = 30", "Name the ticket.") == BETTER


@pytest.mark.parametrize(
    "reply",
    [
        f"Code: {FIXED}",
        f"Code:\n{FIXED}",
        f"Code:\n```python\n{FIXED}\n```",
        f"```python\n{FIXED}",
        f"~~~python\n{FIXED}\n~~~",
        f"The sign was wrong.\n\n```python\n{FIXED}\n```\n\nNow `add(a, b)` will return the sum of a and b.",
        f"The bug was here:\n```python\n{CODE}\n```\nFixed:\n```python\n{FIXED}\n```",
        f"```python\n{FIXED}\n```\nUse it so:\n```python\nprint(add(1, 2))\n```",
    ],
)
def test_code_is_read_without_its_fence_and_label(reply):
    assert rewrite_in(reply, CODE, given=f"Code: {CODE}") == FIXED


@pytest.mark.parametrize(
    "reply",
    [
        "No changes needed.",
        "**No changes needed**",
        "Looks good! No changes necessary.",
        "No changes needed.\n\nIt is short and says what was done.",
        "Keine Änderungen nötig.",
        "无需修改。",
        "The draft is already clear and concise.",
        f'The draft "{DRAFT}" already follows the feedback.',
        "This message is already as short as it can be, so I have left it alone.",
        "There is no need to rewrite it, since it does what was asked.",
        "I'm sorry, but I can't help with that request.",
        "I cannot rewrite this without knowing the ticket.",
        "I don't think any changes are needed.",
        "Since the feedback is positive, I will keep the draft as is.",
        "Lo siento, no puedo reescribir este texto.",
        "I must decline this request.",
        "Ich kann diese Anfrage leider nicht erfüllen.",
        "Lo siento, no puedo ayudar con eso.",
        "Es tut mir leid, dabei kann ich nicht helfen.",
        "Désolé, je ne peux pas vous aider avec cela.",
        "Извините, я не могу помочь с этим.",  # noqa: RUF001
        "抱歉。我无法协助完成这个请求。",
        "申し訳ありませんが、それはお手伝いできません。",
        "As an AI language model, I have no access to your tracker.",
        "Please provide the draft that you want revised.",
        "Feedback: This rewritten message is indeed clear. Good job!",
        "Sure! Here's the revised version:",
        "",
    ],
)
def test_a_remark_is_no_rewrite(reply):
    assert rewrite_in(reply, DRAFT) is None


@pytest.mark.parametrize(
    ("draft", "text"),
    [
        ("Lyon", "Paris"),
        ("17", "42"),
        ("It's gone.", "The parcel has already shipped."),
        ("No.", "I'm sorry, but I can't refund an opened item."),
        ("Nein.", "Dabei kann ich nicht helfen, aber die Filiale kann es."),
        ("Bad hotel.", "No problems at check-in, and a lovely room."),
        ("No change needed", "No changes needed."),
        ("The draft is already fine.", "No changes needed."),
        ("Grade: B", "Grade: B\nFeedback: Clear thesis."),
        ("A fair essay.", "Name: Ann\nGrade: B\nFeedback: Clear thesis.\nNext step: Cite more."),
        ("A fair essay.", "A good essay.\nFeedback: Clear thesis."),
        ("Subject: rent\nDraft: 1", "Subject: parcel\nDraft: 2"),
        ("A fair essay.", "Subject: History\nFeedback: Clear thesis."),
        ("Answer: 17", "Answer: 42"),
        ("Flour, eggs", "Ingredients:\nFlour, eggs"),
        ("Open it. Press it.", "Here are the steps:\n1. Open it.\n2. Press it."),
        ("Here is your invoice:\n3 hats", "Here is your updated invoice:\n4 hats"),
        (LETTER, f"Subject: Your parcel\n\n{LETTER}"),
        (LETTER, f"{LETTER}\n\nLet me know if you have any questions."),
        (LETTER, f"{LETTER}\n\nLet me know if you want to change the address.\n\nBest,\nJo"),
        (LETTER, f"{LETTER}\n\nI've added a voucher to your account."),
        ("Nice day.", "Nice day. Would you like me to book a table?"),
        ("I ate there.", "I ate there.\n\nI kept going back."),
        ("Version 2 is out.", "Version 2 is out.\n\nThis version starts faster."),
        ("Open the lid. Press start.", "To brew a cup:\n\n1. Open the lid.\n2. Press start."),
        ("Your rent is due.", "Dear Ms Ito and family:\n\nYour rent is due."),
        ("3 + 4 = 8. The answer is 8.", "The original answer was wrong. The answer is 7."),
        ("The code has a bug.", "The code is already correct."),
        ("Can you come? Yes.", "Sure! I can come on Monday."),
        ("Release 2 is out.", "Release 2 is out.\n\nChanges:\n- Faster login"),
        (f"```python\n{CODE}\n```", f"```python\n{FIXED}\n```"),
        ("Install it with pip, then run it.", "Install it with pip, then run it:\n\n```sh\npip install hats\n```"),
        ('"Stop," he say.', '"Stop," he said. "Now."'),
        ('"Go"', '"Go home"'),
    ],
)
def test_wanted_text_is_never_cut(draft, text):
    assert rewrite_in(text, draft, given="Subject: parcel") == text


@pytest.mark.parametrize(
    ("text", "given", "feedback"),
    [
        ("Answer: 42", "", 'Start with "Answer:".'),
        ("Feedback: Clear thesis.", "Write one line that starts Feedback: and judges the essay.", ""),
        ("```\n42\n```", "", "Put it in a code block."),
        ('"42"', "", "Put it in quotes."),
        ("42\n\nI hope this helps!", "", 'End with "I hope this helps!"'),
        ("No changes needed.", "Text: no changes needed", ""),
    ],
)
def test_what_the_request_asks_for_stays(text, given, feedback):
    assert rewrite_in(text, "17", given, feedback) == text


@pytest.mark.parametrize(
    "after",
    [
        "\n\nExplanation: The feedback asks for the city, as in [1].",
        "\n\nThe draft was nearly complete, so it has only gained a city.",
        " is a good start.",
    ],
)
def test_the_rewrite_of_a_json_object_ends_with_the_object(after):
    better = '{"size": "4",\n "city": "Lyon"}'
    assert rewrite_in(better + after, '{"size": "4"}', "Fill the slots.", "Add the city.") == better


@pytest.mark.parametrize(
    ("text", "draft", "feedback"),
    [
        ('{"size": "4"}\n{"size": "5"}', '{"size": "4"}', "A booking is missing."),
        ('{"size": "4"}\n\nFour are named.', '{"size": "4"}', "Explain the size."),
        ('{"size": "4"}\n\nFour are named.', '{"size": "3"}\n\nThree are named.', "Count again."),
    ],
)
def test_what_is_wanted_after_a_json_object_stays(text, draft, feedback):
    assert rewrite_in(text, draft, feedback=feedback) == text


def test_the_feedback_said_back_is_no_rewrite_unless_it_may_be_the_answer():
    long_draft = "We will be closed on Monday and on Tuesday, and open again at nine on Wednesday."
    assert rewrite_in("Add the address.", long_draft, feedback="Add the address.") is None
    assert rewrite_in("Add the address.", "Address added", feedback="Add the address.") == "Add the address."


def test_an_approval_before_the_draft_gives_the_draft():
    assert rewrite_in(f"No changes needed.\n\n{DRAFT}", DRAFT) == DRAFT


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
    with pytest.raises(BadReplyError, match=reason):
        json_in(reply)


@pytest.mark.parametrize("reply", ['[1] says: {"tip": "Rest",}', "{'tip': 'Rest'}", '```json\n{"tip": "Rest"\n```'])
def test_slips_are_mended_only_when_asked(reply):
    assert json_in(reply, TIP, repair=True) == {"tip": "Rest"}
    with pytest.raises(BadReplyError):
        json_in(reply, TIP)


@pytest.mark.parametrize(
    "layout",
    [
        "{}",
        "Better instruction: {}",
        "current_instruction: {}",
        "**Improved Instruction:**\n\n> {}",
        "Sure! Here is a better instruction:\n\n```\n{}\n```",
        'Here\'s a better instruction for the reviewer: "{}"',
        "The reviewer kept missing tickets.\n\nNew instruction:\n{}",
        "Based on the cases, I suggest:\n\n{}\n\nThis instruction makes the reviewer look for tickets.",
        "The reviewer was vague.\n```text\n{}\n```\nThat should help.",
        "Voici une instruction améliorée :\n\n{}",
        "{}\n\nLet me know if you want it shorter.",
    ],
)
@pytest.mark.parametrize(
    "instruction",
    ["Check that the draft names its ticket. If so, say: No changes needed.", "Check the draft for:\n- a ticket"],
)
def test_an_instruction_is_read_alone(layout, instruction):
    assert instruction_in(layout.format(instruction)) == instruction


@pytest.mark.parametrize(
    "instruction",
    [
        "In your feedback, report:\n- each missing word",
        "Based on the input, check these:\n- names\n- dates",
        "Check the dates. Report each so:\n```\nWrong: DATE\n```",
    ],
)
def test_an_instruction_is_never_cut(instruction):
    assert instruction_in(instruction) == instruction


def test_a_label_alone_is_no_instruction():
    assert instruction_in("Better instruction:") == ""
