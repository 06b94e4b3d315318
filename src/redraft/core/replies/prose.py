"""Whether a critic's plain prose approves. This is the fallback for a reply that states no verdict.

Prose approves when it passes the whole text and nothing in it objects. The two mistakes are not equal: a missed
approval costs a needless round, and a missed objection leaves a fault in. So prose that is unclear objects.
English is read sentence by sentence. In other languages only a plain "no changes" or "looks good" approves.
"""

import functools
import re

import regex
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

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
_WHOLE = (
    rf"(?:(?:the|this|your) (?!first|second|third|last|opening|closing)(?:[\w-]+ ){{0,2}}{TEXT}|this|it|everything)"
)
_CHANGE = (
    either("change edit revision correction modification improvement adjustment fix rewrite feedback") + "(?:e?s)?"
)
_FAULT = either("issue error problem mistake fault flaw bug concern typo inaccuracy inaccuracies suggestion") + "s?"
_AMEND = either("chang edit revis correct modif improv adjust fix rewrit add suggest criti") + r"\w*"
_ANY = rf"(?:{either('any further more additional real obvious significant apparent factual grammatical')} ){{0,2}}"
_FINDS_NO = (
    r"(?:(?:\bnot|n't|\bcannot) (?:see|find|think|need|require|spot|ask for)|\b(?:needs|requires|see|i have) no)"
)
_NEEDED = r"(?: (?:is|are|was|were|seems?))? (?:needed|necessary|required|to (?:make|suggest|report|fix))"
# "No changes needed to the title" and "no error handling" do not pass the whole.
_OF_THE_WHOLE = either(
    r"$|[,;:.]| [-(\u2013\u2014]|\u2014",
    r" (?:and|as|because|since|so|here|at all|that|preventing|to make|for now|at this|further|in order)\b",
    rf" (?:(?:to|in|for|on|with) )?{_WHOLE}\b",
)
_OF_A_PART = any_of(rf"^the (?!(?:\w+ )?{TEXT}\b)\w+ (?:needs no|requires no|does(?: not|n't) (?:need|require))")

# What passes a text.
_NO_CHANGE = any_of(
    rf"\bno {_ANY}{_CHANGE}(?: or {_CHANGE})?{_NEEDED}(?={_OF_THE_WHOLE})",
    rf"{_FINDS_NO} {_ANY}(?:{_CHANGE}|{_AMEND}ing)(?:{_NEEDED})?(?={_OF_THE_WHOLE})",
    rf"\b{_CHANGE} (?:is|are) (?:not needed|not necessary|unnecessary)(?={_OF_THE_WHOLE})",
    rf"(?:\bno need|\bnothing(?: more| further)?|{_FINDS_NO}(?: anything)?) (?:that )?(?:to|for|needs?(?: to)?) "
    rf"(?:be )?{_ANY}{_AMEND}(?: or {_AMEND})?(?: anything)?(?={_OF_THE_WHOLE})",
    rf"\bwould(?: not|n't) change (?:a thing|anything)|^no {_ANY}(?:{_CHANGE}|notes|comments)$|^none needed$",
)
_NO_FAULT = any_of(
    rf"(?:\bno|{_FINDS_NO}) {_ANY}{_FAULT}(?: or {_FAULT})?(?:{_NEEDED}|(?: were)? found)?(?={_OF_THE_WHOLE})",
    rf"(?:\bnothing (?:is )?|{_FINDS_NO} anything )wrong(?={_OF_THE_WHOLE})",
    rf"^(?:{_FAULT}|{_CHANGE}|weaknesses)(?: needed)?: none$",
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
    r"(?:बदलाव|परिवर्तन) .{0,20}नहीं(?: है)?",
)
# The other words of such a clause. Any further word may name a part, as in "keine Änderungen am Titel".
_NEEDED_ELSEWHERE = any_of(
    r"\b(?:n[öøe][tdc][iewv]|n[éo][cd]|notw|erford|requ|behöv|potrzeb|wymagan|diperlukan|никаких|внос)\w*",
    r"\b" + either("es sind ist daher il n y a est er zijn is são é sono 합니다") + r"\b",
    "草稿|文本|内容|任何|です|は|습니다|합니다|음|कोई|किसी",
)
_GOOD = either(
    "good great fine correct accurate perfect excellent solid ok okay right ready flawless acceptable",
    r"clear|complete|concise|nice|well[- ]\w+",
)
_FAVOURABLE = either(
    "effective successful appropriate natural strong engaging friendly professional ideal positive enthusiastic",
    "vivid thorough helpful polite warm faithful relevant informative",
)
_VERY = r"(?:(?:all|very|already|an?|(?!most|near|part|on)\w+ly) ){0,2}"
_PASSES = any_of(
    rf"(?:^(?:overall,? |yes,? |i (?:think|believe) )?| and ){_WHOLE}(?: is|'s| looks| reads| seems) {_VERY}{_GOOD}"
    r"(?: to \w+| as(?: it)? is| as written| overall)?(?:$|,| (?:and|as|because)\b)",
    rf"^(?:looks )?{_VERY}{_GOOD}(?: job| work)?(?: to \w+| as(?: it)? is| overall)?(?:$|(?:,| and) {_VERY}{_GOOD}|"
    r", Q$)",
    rf"^(?:overall,? )?{_WHOLE} (?:has |now )?(?:successful|effective|accurate|correct)ly\b",
    rf"^(?:overall,? )?{_WHOLE} is (?:indeed|already) {_VERY}(?:Q|{_GOOD}|{_FAVOURABLE})\b",
    rf"^(?:overall,? )?{_WHOLE}(?: is|'s| does) an? {_VERY}{_GOOD}\b",
    r"^all (?:the )?(?:requirements|criteria) (?:are|have been) met$|^everything checks out$",
    r"\b(?:meets|satisfies|fulfil+s|follows) (?:all|every|the) (?:[\w']+ ){0,3}(?:requirement|criteri|brief|instruct)",
    r"^(?:lgtm|approved?|i approve|ship it|none|n/a)$",
    r"^(?:sieht gut aus|alles (?:gut|korrekt|in ordnung)|(?:c'est )?parfait|tout est (?:bon|correct)|se ve bien)$",
    r"^(?:(?:todo |tudo )?(?:está )?(?:bien|correcto|certo|correto)|perfe[cit]to|va bene|всё (?:хорошо|верно))$",
    r"^(?:看起来)?(?:很好|不错|没有?问题)$|^問題(?:ありません|なし)(?:です)?$|^좋습니다$",
)
_PRAISE = any_of(
    rf"\b(?:{_GOOD}|{_FAVOURABLE}|well)(?:ly)?\b",
    r"\b(?:highlight|convey|captur|cover|includ|emphasi[sz]|address|support|maintain|contribut|express|creat)\w*",
    r"\b(?:klar|korrekt|gut|erfüllt|clair|claro|chiaro|bien|cumple|correct[oae])\b|清晰|准确|很好|符合|正確",
)

# What objects to it.
_CONTRAST = either(
    "but however except although though yet whereas instead otherwise besides unless actually wait oh",
    "mostly almost nearly partly partially minor nit slightly somewhat",
    "(?:apart|aside) from|other than|the rest|one thing|a (?:bit|little)",
    "aber jedoch außer sonst ansonsten mais sauf cependant sinon pero salvo excepto embargo mas porém exceto",
    "ma però tranne maar behalve ale ama ancak tetapi nhưng но однако кроме але لكن ولكن",
)
_WISH = either(
    "should could would might must ought need needs consider please better benefit perhaps maybe",
    "suggestions?(?=:)|(?:i|we)(?:'d| suggest| recommend)|can be(?! considered)|room for|to improve",
    r"sollte|bitte|faut|deber\w+",
)
_COMMAND = either(
    "add remove delete drop cut trim replace change fix use make include mention shorten expand rewrite rephrase",
    "reword revise clarify specify state say put move start end avoid try check ensure provide give explain name",
    "swap split update write capitalize capitalise handle return rename cite insert tighten lose be double-check",
    "correct(?= the)|keep(?! up| it as)",
)
_BLAME = either(
    "too vague awkward absent redundant repetitive wordy unclear unnecessary unsupported made-up",
    r"(?:miss|lack|omi[ts]|fail|wrong|forg[eo]t|exceed|contradict|misle|misspel|in(?:corr|accur|compl|consist))\w*",
    r"(?:le(?:aves|ft) (?:out|off)|off[- ]topic|invent(?:s|ed))|fehl\w+|manque\w*|falta\w*|manca\w*",
)
_OBJECTS = any_of(
    rf"[?\uff1f]|\b(?:{_CONTRAST}|{_WISH}|(?<!not )(?<!n't ){_BLAME})\b",
    rf"(?:^|[,;:\u2013\u2014] ?| - |\b(?:just|now|also|then|so) ){_COMMAND} ",
    either("但 不过 除了 其他 其余 建议 应该 缺 请 지만 그러나 다만 लेकिन"),
    either("しかし ただし 以外 ですが ますが せんが ください べき"),
)
# These object too, unless the critic has said in so many words that no changes are needed.
_MAY_OBJECT = any_of(
    rf"n't\b|\b(?:not|no|never|cannot|while|if|once|only|still|rather than|invalid|{_FAULT}|nicht|pas|"
    r"не)\b"
)
# "With no negative words" and "without being wordy" deny a fault. "There is no greeting" names one.
_DENIES_FAULT = any_of(
    r"(?:\bno|\bwithout|\bfree of|(?:\bnot|n't) (?:contain|have|include|introduce)) (?:[\w-]+,? ){0,4}"
    rf"(?:{_FAULT}(?={_OF_THE_WHOLE}| or | in )|negativ\w+|unnecessary|unsupported|redundan\w+|ambigu\w+|missing)",
    r"\b(?:no|nothing|without) (?:\w+ ){0,6}prevent(?:s|ing)? (?:it|th\w+)\b",
    r"\bnothing is missing|\berror-free|\bwithout being (?:too )?\w+|\bwhile (?:still |also )?\w+ing\b",
    r"\bnot only\b|\bbut also\b|\bas it should\b",
)

QUOTATION = re.compile(r'"[^"\n]{1,300}"|`[^`\n]{1,300}`|(?<!\w)\'[^\'\n]{1,300}\'(?!\w)')
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|[\n\u3002\uff01]")
_LABEL = re.compile(r"\A(?:verdict|feedback|critique|review|assessment|conclusion|overall) ?:\W*", re.I)
# Unlike `re`, `regex` takes a vowel sign that ends a Hindi word for part of it.
_CORE = regex.compile(r"\w(?:.*[\w?\uff1f])?", regex.S)
_CLAUSE_END = re.compile(r"[,;\uff0c\u3001]| and ")
# "It addresses the complaint" has a sad word, and is praise.
_ABOUT_THE_INPUT = any_of(r"\b(?:original|address|handl|avoid|resolv|fixe|apologi|acknowledg|explain)")
_PLEASANTRY = any_of(r"^(?:let me know|feel free)\b[^,;]*$")
# A mood is a matter of a few words, and VADER's time grows faster than the text.
_LONGEST_CLAUSE = 300


def approves(prose: str, *, outright: bool = False) -> bool:
    """Whether the prose passes the text. With `outright`, praise is not enough: it must ask for no change."""
    said = [sentence for sentence in own_sentences(prose) if not _PLEASANTRY.match(sentence)]
    if not said or any(_OF_A_PART.match(sentence) for sentence in said):
        return False
    if any(_OBJECTS.search(_without_denials(sentence)) for sentence in said):
        return False
    if any(_NO_CHANGE.fullmatch(sentence) and "further" not in sentence for sentence in (said[0], said[-1])):
        return True
    if any(map(_objects, said)):
        return False
    if _NO_CHANGE.search(said[0]) or _NO_CHANGE.search(said[-1]):
        return True
    passing = [_passes(sentence, outright) for sentence in said]
    # A sentence that neither praises nor objects may state a fault as a fact: "The meeting is on Monday."
    neutral = sum(not passes and not _PRAISE.search(text) for text, passes in zip(said, passing, strict=True))
    return any(passing) and neutral <= len(said) // 3 and not any(map(_sounds_bad, said))


def objects(prose: str) -> bool:
    """Whether the prose names a fault, asks for something or makes an exception."""
    return any(map(_objects, own_sentences(prose)))


def asks_no_change(sentence: str) -> bool:
    """Whether a sentence says that the text as a whole needs no change."""
    rest, found = _NO_CHANGE_ELSEWHERE.subn("", _CLAUSE_END.split(sentence)[-1])
    return bool(_NO_CHANGE.search(sentence) or (found and not re.search(r"\w", _NEEDED_ELSEWHERE.sub("", rest))))


def sentences(prose: str) -> list[str]:
    """The sentences, without Markdown emphasis or the punctuation around them. A question keeps its mark."""
    cores = (_CORE.search(part) for part in _SENTENCE_END.split(straight(prose).replace("*", "")))
    return [" ".join(core[0].split()) for core in cores if core]


def own_sentences(prose: str) -> list[str]:
    """The sentences with a "Q" for each quotation: what is quoted from the text is neither praise nor blame."""
    unquoted = QUOTATION.sub(lambda quoted: "Q." if quoted[0][-2] in ".!" else "Q", straight(prose))
    said = [_LABEL.sub("", sentence) for sentence in sentences(unquoted)]
    return [_LABEL.sub("", sentence) for sentence in sentences(prose)] if said == ["Q"] else said


def _passes(sentence: str, outright: bool) -> bool:
    return asks_no_change(sentence) or bool(_NO_FAULT.search(sentence) or (not outright and _PASSES.search(sentence)))


def _objects(sentence: str) -> bool:
    rest = _without_denials(sentence)
    return bool(_OBJECTS.search(rest) or _MAY_OBJECT.search(rest))


def _without_denials(sentence: str) -> str:
    for denial in (_NO_CHANGE, _NO_FAULT, _DENIES_FAULT, _NO_CHANGE_ELSEWHERE):
        sentence = denial.sub("Q", sentence)
    return sentence


def _sounds_bad(sentence: str) -> bool:
    """Whether a clause has a negative mood, as "the ending is weak" has."""
    clauses = [
        clause for clause in _CLAUSE_END.split(_without_denials(sentence)) if not _ABOUT_THE_INPUT.search(clause)
    ]
    return any(_vader().polarity_scores(clause[:_LONGEST_CLAUSE])["compound"] < 0 for clause in clauses)


@functools.cache
def _vader() -> SentimentIntensityAnalyzer:
    return SentimentIntensityAnalyzer()
