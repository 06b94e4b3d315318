"""Whether a critic's plain prose approves. This is the fallback for a reply that states no verdict.

Prose approves when it passes the whole text and nothing in it objects. The two mistakes are not equal: a missed
approval costs a needless round, and a missed objection leaves a fault in. So prose that is unclear objects.
English is read sentence by sentence. In other languages only a plain "no changes" or "looks good" approves.
"""

import re

from redraft.core.text import straight


def either(*choices: str) -> str:
    """A pattern for any of the choices. Each is a pattern, or plain words with spaces between them."""
    patterns = (choice if re.search(r"[|?\\\[]", choice) else choice.replace(" ", "|") for choice in choices)
    return f"(?:{'|'.join(patterns)})"


def any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.I | re.M)


# Nouns for the text as a whole, as against a part of it such as its title.
TEXT = either(
    "draft text version revision rewrite response reply answer output review summary translation solution code",
    "function program query sentence paragraph message email essay description blurb note post story poem json",
)
_WHOLE = rf"(?:(?:the|this|your) (?:[\w-]+ ){{0,2}}{TEXT}|this|it|everything|that)"
_CHANGE = either("change edit revision correction modification improvement adjustment fix rewrite") + "(?:e?s)?"
_FAULT = either("issue error problem mistake fault flaw bug concern typo inaccuracy inaccuracies suggestion") + "s?"
_AMEND = either("chang edit revis correct modif improv adjust fix rewrit add suggest criti") + r"\w*"
_ANY = rf"(?:{either('any further more additional real obvious significant apparent factual grammatical')} ){{0,2}}"
_NONE = rf"(?:\bno|(?:\bnot|n't|\bcannot) (?:see|find|have|need|require|spot)) {_ANY}"
_NEEDED = r"(?: (?:is|are|was|were|seems?))? (?:needed|necessary|required|to (?:make|suggest|report|fix))"
# "No changes needed to the title" and "no error handling" do not pass the whole.
_OF_THE_WHOLE = either(
    r"$|[,;:.]| [-(\u2013\u2014]|\u2014",
    r" (?:and|as|because|since|so|here|at all|that|preventing|to make|for now|at this|further|in order)\b",
    rf" (?:(?:to|in|for|on|with) )?{_WHOLE}\b",
)

# What passes a text.
_NO_CHANGE = any_of(
    rf"{_NONE}{_CHANGE}(?: or {_CHANGE})?(?:{_NEEDED})?(?={_OF_THE_WHOLE})",
    rf"\b{_CHANGE} (?:is|are) (?:not needed|not necessary|unnecessary)(?={_OF_THE_WHOLE})",
    r"(?:\bno need|\bnothing(?: more| further)?|(?:\bnot|n't) (?:need|see anything)) (?:that )?(?:to|for|"
    r"needs?(?: to)?) "
    rf"(?:be )?{_ANY}{_AMEND}(?: or {_AMEND})?(?: anything)?(?={_OF_THE_WHOLE})",
    r"\bwould(?: not|n't) change (?:a thing|anything)",
)
_NO_FAULT = any_of(
    rf"{_NONE}{_FAULT}(?: or {_FAULT})?(?:{_NEEDED}|(?: were)? (?:found|detected))?(?={_OF_THE_WHOLE})",
    rf"(?:\bnothing (?:is )?|(?:\bnot|n't) (?:see|find) anything )wrong(?={_OF_THE_WHOLE})",
)
# In other languages: a negation and a word for change.
_NO_CHANGE_ELSEWHERE = any_of(
    r"\bkeine (?:weiteren )?(?:änderung|korrektur|anpassung|überarbeitung|verbesserung)\w*|\bnichts zu ändern",
    r"\b(?:aucune?|pas de|pas besoin de|rien à) (?:autre )?(?:modifi|change|corr)\w+",
    r"\b(?:no|não|non) (?:(?:se|es|son|é|são|há|hay|hace|sono|[a-z]*(?:neces|requ|falta|serv|precis))\w* ){1,3}"
    r"(?:\w+ )?(?:cambi|modific|corre|altera|mudanç)\w+",
    r"\b(?:sin|ningún|ninguna|sem|nenhuma|nessuna?|nada que|nada a|niente da) (?:cambi|modific|corre|altera|muda)\w+",
    r"\b(?:geen|inga|ingen) (?:wijziging|aanpassing|verandering|ändring|ændring|endring)\w*",
    r"\bnie (?:\w+ ){1,3}zmian\w*|\bbrak zmian|\bzmiany nie są",
    r"\bdeğişikli\w+ gerek(?:miyor|mez| yok|li değil)|\btidak (?:\w+ ){1,2}perubahan|"
    r"\bkhông cần (?:thay đổi|chỉnh sửa)",
    r"\b(?:изменени|правк|правок|исправлени|змін)\w* не \w+|"
    r"\bне (?:требует|нужн|потріб)\w* (?:измен|прав|змін)\w+",  # noqa: RUF001
    r"(?:无需|無需|无须|不需要?|不用|[没沒]有?需要)\w{0,6}?(?:修改|更改|改动|改動|改进|调整)",
    r"(?:変更|修正)\w{0,4}?(?:不要|必要\w?(?:ありません|ない|なし)|なし|ありません)",
    r"(?:수정|변경)[\w ]{0,12}?(?:없|필요하지 않|불필요)",
    r"\bلا (?:\w+ ){1,3}\w{0,3}(?:تغيير|تعديل)\w*",  # noqa: RUF001
    r"(?:बदलाव|परिवर्तन) .{0,20}नहीं",
)
_GOOD = either(
    "good great fine correct accurate perfect excellent solid ok okay right ready flawless acceptable",
    r"clear|complete|concise|nice|well[- ]\w+",
)
_VERY = r"(?:(?:all|very|already|\w+ly) ){0,2}"
_PASSES = any_of(
    rf"^(?:(?:overall|yes),? )?(?:{_WHOLE}(?: is|'s| looks| reads| seems) |looks )?{_VERY}{_GOOD}(?: job| work)?"
    r"(?: to \w+| as(?: it)? is| as written| overall)?(?:$|,| (?:and|as|because)\b)",
    rf"^(?:overall,? )?{_WHOLE} (?:is indeed|is already|successfully|effectively|accurately|correctly)\b",
    rf"^(?:overall,? )?{_WHOLE}(?: is|'s| does) an? {_VERY}{_GOOD}\b",
    r"\b(?:meets|satisfies|fulfil+s|follows) (?:all|every|the) (?:[\w']+ ){0,3}(?:requirement|criteri|brief|instruct)",
    r"^(?:lgtm|approved?|i approve|ship it|none|n/a)$",
    r"^(?:sieht gut aus|alles (?:gut|korrekt|in ordnung)|(?:c'est )?parfait|tout est (?:bon|correct)|se ve bien)$",
    r"^(?:(?:todo |tudo )?(?:está )?(?:bien|correcto|certo|correto)|perfe[cit]to|va bene|всё (?:хорошо|верно))$",
    r"^(?:看起来)?(?:很好|不错|没有?问题)$|^問題(?:ありません|なし)(?:です)?$|^좋습니다$",
)
_PRAISE = any_of(
    rf"\b(?:{_GOOD}|effective|successful|appropriate|natural|strong|well|engaging|friendly|professional)(?:ly)?\b",
    r"\b(?:highlight|convey|captur|cover|includ|emphasi[sz]|address|support|maintain|contribut|express|creat)\w*",
    r"\b(?:klar|korrekt|gut|clair|claro|chiaro|bien|correct[oae])\b|清晰|准确|正確",
)

# What objects to it.
_CONTRAST = either(
    "but however except although though yet whereas while instead otherwise besides unless if once only still",
    "mostly almost nearly partly partially minor nit",
    "(?:apart|aside) from|(?:other|rather) than|the rest|one thing",
    "aber jedoch außer sonst ansonsten mais sauf cependant sinon pero salvo excepto embargo mas porém exceto",
    "ma però tranne maar behalve ale ama ancak tetapi nhưng но однако кроме але لكن ولكن",
)
_WISH = either(
    "should could would might must ought need needs consider please better benefit perhaps maybe",
    "suggestions?(?=:)|(?:i|we)(?:'d| suggest| recommend)|can be|room for|to improve",
    r"sollte|bitte|faut|deber\w+",
)
_COMMAND = either(
    "add remove delete drop cut trim replace change fix use make include mention shorten expand rewrite rephrase",
    "reword revise clarify specify state say put move start end avoid try check ensure provide give explain name",
    "swap split update write capitalize capitalise handle return rename cite insert tighten lose be double-check",
    "correct(?= the)|keep(?! up| it as)",
)
_BLAME = either(
    "not no never cannot too vague awkward absent redundant repetitive wordy unclear unnecessary unsupported",
    r"(?:miss|lack|omi[ts]|fail|wrong|forg[eo]t|exceed|contradict|misle|misspel|"
    r"in(?:corr|accur|compl|consist|valid))\w*",
    "le(?:aves|ft) out|invent(?:s|ed)",
    _FAULT,
    r"nicht|fehl\w+|pas|manque\w*|falta\w*|manca\w*|не",
)
_OBJECTS = any_of(
    rf"[?\uff1f]|n't\b|\b(?:{_CONTRAST}|{_WISH}|{_BLAME})\b",
    rf"(?:^|[,;:\u2013\u2014] ?| - |\b(?:just|now|also|then|so) ){_COMMAND} ",
    either("但 不过 除了 其他 其余 建议 应该 缺 请 지만 그러나 다만 लेकिन"),
    either("しかし ただし 以外 ですが ますが せんが ください べき"),
)
# "With no negative words" and "without being wordy" deny a fault. "There is no greeting" names one.
_DENIES_FAULT = any_of(
    r"(?:\bno|\bwithout|\bfree of|(?:\bnot|n't) (?:contain|have|include|introduce)) (?:[\w-]+,? ){0,4}"
    rf"(?:{_FAULT}(?={_OF_THE_WHOLE}| or | in )|negativ\w+|unnecessary|unsupported|redundan\w+|ambigu\w+|missing)",
    r"\b(?:no|nothing) (?:\w+ ){0,6}prevent(?:s|ing)? (?:it|th\w+)\b",
    r"\bnothing is missing|\berror-free|\bwithout being (?:too )?\w+|\bwhile (?:still |also )?\w+ing\b",
    r"\bnot only\b|\bbut also\b|\bas it should\b",
)

QUOTATION = re.compile(r'"[^"\n]{1,300}"|`[^`\n]{1,300}`|(?<!\w)\'[^\'\n]{1,300}\'(?!\w)')
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|[\n\u3002\uff01]")
_LABEL = re.compile(r"\A(?:verdict|feedback|critique|review|assessment|conclusion|overall) ?:\W*", re.I)
_CORE = re.compile(r"\w(?:.*[\w?\uff1f])?", re.S)
_LONGEST_PLAIN_APPROVAL = 80


def approves(prose: str, *, outright: bool = False) -> bool:
    """Whether the prose passes the text. With `outright`, praise is not enough: it must ask for no change."""
    said = own_sentences(prose)
    if not said or any(map(_objects, said)):
        return False
    if _finds_nothing(said[-1]) or _NO_CHANGE.search(said[0]):
        return True
    passing = [_finds_nothing(sentence) or (not outright and bool(_PASSES.search(sentence))) for sentence in said]
    # A sentence that neither praises nor objects may state a fault as a fact: "The meeting is on Monday."
    neutral = sum(not passes and not _PRAISE.search(text) for text, passes in zip(said, passing, strict=True))
    return any(passing) and neutral <= len(said) // 3


def objects(prose: str) -> bool:
    """Whether the prose names a fault, asks for something or makes an exception."""
    return any(map(_objects, own_sentences(prose)))


def asks_no_change(sentence: str) -> bool:
    """Whether a sentence says that the text as a whole needs no change."""
    if len(sentence) < _LONGEST_PLAIN_APPROVAL and _NO_CHANGE_ELSEWHERE.search(sentence):
        return True
    return bool(_NO_CHANGE.search(sentence))


def sentences(prose: str) -> list[str]:
    """The sentences, without Markdown emphasis or the punctuation around them. A question keeps its mark."""
    cores = (_CORE.search(part) for part in _SENTENCE_END.split(straight(prose).replace("*", "")))
    return [" ".join(core[0].split()) for core in cores if core]


def own_sentences(prose: str) -> list[str]:
    """The sentences with a "Q" for each quotation: what is quoted from the text is neither praise nor blame."""
    unquoted = QUOTATION.sub(lambda quoted: "Q." if quoted[0][-2] in ".!" else "Q", straight(prose))
    said = [_LABEL.sub("", sentence) for sentence in sentences(unquoted)]
    return [_LABEL.sub("", sentence) for sentence in sentences(prose)] if said == ["Q"] else said


def _finds_nothing(sentence: str) -> bool:
    return asks_no_change(sentence) or bool(_NO_FAULT.search(sentence))


def _objects(sentence: str) -> bool:
    for harmless in (_NO_CHANGE, _NO_FAULT, _DENIES_FAULT, _NO_CHANGE_ELSEWHERE):
        sentence = harmless.sub("Q", sentence)
    return bool(_OBJECTS.search(sentence))
