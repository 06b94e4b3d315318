import csv
import enum
import gzip
import hashlib
import io
import json
import logging
import shutil
from pathlib import Path

import dspy
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.engine import Scripted
from support.files import ROOT, write_rows

import redraft.tasks.decode
from redraft import InputError, Task
from redraft.core.jsonable import row_json
from redraft.tasks.digests import has_digest
from redraft.tasks.records import read_records
from redraft.tasks.rows import Shape, read_rows
from redraft.variants.state import task_of
from redraft.variants.variant import Variant

ROWS = [{"question": f"Café {n}?", "tags": ["a", "b, c"], "answer": n} for n in range(6)]
SHAPE = Shape(["question", "tags", "answer"], ["tags"], label="answer")
PAIR = Shape(["source", "target"])


def saved(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def records(path):
    return [record for _, record in read_records(path, ())]


def task(data, **options):
    return Task("sums", "Add.", ["question", "tags"], label="answer", lists=["tags"], data=data, **options)


@pytest.mark.parametrize(
    ("lines", "rows"),
    [
        (["Yes, he go.\tYes, he goes."] * 3, [("Yes, he go.", "Yes, he goes.")] * 3),
        (['"Stop" he say.\t"Stop," he says.'], [('"Stop" he say.', '"Stop," he says.')]),
        (['"Stop\tStop', 'he say"\the says'], [('"Stop', "Stop"), ('he say"', "he says")]),
        (['"a"\tb', '"c\td'], [('"a"', "b"), ('"c', "d")]),
        (['"He said ""hi"""\t"two\nlines"'], [('He said "hi"', "two\nlines")]),
        (['"if x:\n\tgo()"\tb'], [("if x:\n\tgo()", "b")]),
    ],
)
def test_tsv_is_read_with_quoting_or_without(lines, rows):
    path = saved("a.tsv", "\n".join(["source\ttarget", *lines]))
    assert read_rows(path, PAIR) == records(path) == [{"source": a, "target": b} for a, b in rows]


@pytest.mark.parametrize("delimiter", ";\t|")
def test_commas_in_every_row_do_not_pass_for_the_delimiter(delimiter):
    path = saved("a.csv", f"source{delimiter}target\n" + f"Yes, he go.{delimiter}Yes, he goes.\n" * 30)
    assert records(path) == [{"source": "Yes, he go.", "target": "Yes, he goes."}] * 30


def test_semicolons_in_a_cell_of_many_lines_do_not_pass_for_the_delimiter():
    code = "x = 1; y = 2\n" * 30 + "end"
    assert records(saved("a.csv", "code,id\n" + f'"{code}",1\n' * 10)) == [{"code": code, "id": "1"}] * 10


CELLS = st.text(' ab,;"\n|é', min_size=1, max_size=8).filter(str.strip)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5), st.sampled_from([("csv", ","), ("tsv", "\t")]))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, kind):
    text = io.StringIO()
    csv.writer(text, delimiter=kind[1]).writerows([("source", "target"), *rows])
    path = saved(tmp_path_factory.getbasetemp() / f"back.{kind[0]}", text.getvalue())
    assert read_rows(path, PAIR) == [{"source": a, "target": b} for a, b in rows]


@pytest.mark.parametrize("indent", [None, 1])
def test_json_is_the_same_on_one_line_or_many(indent):
    rows = [{"a": "é😀\n" * n, "b": [-1.5e-7, float("-inf"), None, True, {}], "c": 10**n} for n in range(20)]
    assert records(saved("a.json", json.dumps(rows, indent=indent))) == rows
    assert records(saved("a.jsonl", "\n".join(json.dumps(row, indent=indent) for row in rows))) == rows


def test_a_fault_in_a_json_array_names_its_item_and_line():
    with pytest.raises(InputError, match=r"a.json: item 2: no column 'target'"):
        read_rows(saved("a.json", '[\n{"source": 1, "target": 2},\n{"source": 1}\n]'), PAIR)
    with pytest.raises(InputError, match=r"a.json:3: not valid JSON"):
        read_rows(saved("a.json", '[\n{"source": 1, "target": 2}\n{"source": 1}\n]'), PAIR)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.parquet", lambda frame, name: frame.to_parquet(name)),
        ("a.jsonl.gz", lambda frame, name: frame.to_json(name, orient="records", lines=True)),
        ("a.json.gz", lambda frame, name: frame.to_json(name, orient="records")),
    ],
)
def test_what_pandas_saves_gives_the_same_rows(name, write):
    write(pd.DataFrame(ROWS), name)
    assert read_rows(Path(name), SHAPE) == ROWS


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("options", [{}, {"indent": 2}])
def test_a_table_that_pandas_saves_as_one_object_gives_its_rows(name, options):
    pd.DataFrame(ROWS, index=[5, 12, 3, 40, 1, 0]).to_json(name, **options)
    assert read_rows(Path(name), SHAPE) == ROWS


def test_an_object_that_may_be_a_row_or_a_table_is_refused():
    pd.DataFrame(ROWS, index=list("abcdef")).to_json("a.json")
    with pytest.raises(InputError, match="one row or a table"):
        records(Path("a.json"))
    assert records(saved("a.json", '{"a": {"b": 1}, "c": {"d": 2}}')) == [{"a": {"b": 1}, "c": {"d": 2}}]


@pytest.mark.parametrize("kind", ["csv", "tsv", "xlsx"])
def test_a_cell_keeps_the_white_space_that_was_saved(kind):
    rows = [{"source": "    return x", "target": "\tif x:\n\t\tgo()\n"}, {"source": "a ", "target": "  b, c"}]
    frame, name = pd.DataFrame(rows), f"a.{kind}"
    frame.to_excel(name, index=False) if kind == "xlsx" else frame.to_csv(name, sep={"csv": ",", "tsv": "\t"}[kind])
    assert read_rows(Path(name), PAIR) == records(Path(name)) == rows


def test_a_file_with_spaces_after_its_commas_keeps_only_quoted_spaces():
    assert records(saved("a.csv", 'source, target\nx, y\nx, "  y, z"\n')) == [
        {"source": "x", "target": "y"},
        {"source": "x", "target": "  y, z"},
    ]


def test_an_arrow_map_is_an_object_at_any_depth():
    rows, counts = [{"source": {"a": 1}, "target": [{"b": 2}, {}]}], pa.map_(pa.string(), pa.int64())
    table = pa.Table.from_pylist(rows, pa.schema({"source": counts, "target": pa.list_(counts)}))
    pq.write_table(table, "a.parquet")
    assert read_rows(Path("a.parquet"), PAIR) == read_rows(table, PAIR) == rows


def test_a_packed_table_is_read():
    assert records(saved("a.TSV.gz", gzip.compress(b"a\tb\n1, 2\t3"))) == [{"a": "1, 2", "b": "3"}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl.gz", gzip.compress(b'{"source": 1}' * 50)[:-9], "a.jsonl.gz is damaged, cut short"),
        ("a.csv.gz", b"source,target", "not a gzip file"),
        ("a.parquet", b"source,target", "a.parquet can't be read as Parquet"),
        ("a.csv", b"\x89PNG\r\n\x1a\n\0\0\0", "a.csv:1: this line is not utf-8 text"),
    ],
    ids=range(4),
)
def test_a_damaged_file_is_named(name, content, message):
    with pytest.raises(InputError, match=message):
        read_rows(saved(name, content), PAIR)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Привет", "cp1251"),
        ("São Paulo £5", "cp1252"),
        ("你好世界今天天气", "gbk"),
        ("Zażółć gęślą jaźń", "cp1250"),
        ("こんにちは、世界", "cp932"),
        ("Dziękuję bardzo", "cp1250"),
    ],
)
def test_a_legacy_encoding_is_read_with_a_warning(text, encoding, caplog):
    path = saved(f"{encoding}-{len(text)}.csv", f"source,target\n{text},b\n".encode(encoding))
    with caplog.at_level(logging.WARNING):
        assert read_rows(path, PAIR) == [{"source": text, "target": "b"}]
    assert caplog.text.count("is not UTF-8, and is read as") == 1


@pytest.mark.parametrize("header", ["text", "text,label", "source;target"])
@pytest.mark.parametrize(
    "text", ["café naïve", "naïve", "crème brûlée", "Größe „Gruß“", "“ok” €5", "señor", "naïve " * 99, "5°C ½"]
)
def test_a_short_windows_1252_file_is_read_as_that(header, text):
    assert next(iter(records(saved("a.csv", f"{header}\n{text}\n".encode("cp1252")))[0].values())) == text


@pytest.mark.parametrize(("word", "encoding"), [("Dziękuję", "cp1250"), ("Привет", "cp1251"), ("東京の天気", "cp932")])
def test_a_few_foreign_words_among_english_are_refused_and_not_read_as_windows_1252(word, encoding):
    content = "text\n" + "The parcel left our depot on Monday and is with the driver.\n" * 50
    assert records(saved("a.csv", f"{content}naïve".encode("cp1252")))[-1] == {"text": "naïve"}
    with pytest.raises(InputError, match=r"a.csv:52: this line is not utf-8"):
        records(saved("a.csv", (content + word).encode(encoding)))


@pytest.mark.parametrize("stray", [b"\xe9", b"\x92", b"\xff", b"\x81"])
@pytest.mark.parametrize("text", ["café", "café naïve " * 200, "Привет, мир", "你好世界", "😀"], ids=range(5))
def test_utf_8_with_a_stray_byte_is_refused_by_line(text, stray):
    with pytest.raises(InputError, match=r"a.csv:3: this line is not utf-8"):
        records(saved("a.csv", f'text\n"{text}"\n'.encode() + b"it" + stray + b"s\n"))


@pytest.mark.parametrize("text", ["plain", "é", "😀", "\x1b[31mred\x1b[0m", "~{ab~}", "1+AGE-x"])
def test_utf_8_is_read_as_it_is_and_with_no_warning(text, caplog):
    assert read_rows(saved("a.csv", f"source,target\n{text},b\n"), PAIR) == [{"source": text, "target": "b"}]
    assert not caplog.text


@pytest.mark.parametrize("size", range(40, 44))
def test_a_sample_may_end_inside_a_character(monkeypatch, size):
    monkeypatch.setattr(redraft.tasks.decode, "SAMPLE_BYTES", size)
    assert read_rows(saved("a.csv", "source,target\na," + "😀" * 20), PAIR)[0]["target"] == "😀" * 20


def test_text_after_the_sample_is_utf_8_or_refused(monkeypatch):
    monkeypatch.setattr(redraft.tasks.decode, "SAMPLE_BYTES", 18)
    assert read_rows(saved("a.csv", "source,target\na,b\nc,é"), PAIR)[1]["target"] == "é"
    with pytest.raises(InputError, match=r"a.csv:3: this line is not utf-8"):
        read_rows(saved("a.csv", b"source,target\na,b\nc,\xe9\n"), PAIR)


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        lambda rows: pd.DataFrame(rows).convert_dtypes().set_axis(range(9, 3, -1)),
        lambda rows: pa.Table.from_pylist(rows).to_pandas(),
        pa.Table.from_pylist,
        lambda rows: [dspy.Example(**row).with_inputs("question", "tags") for row in rows],
        lambda rows: (row for row in rows),
        lambda rows: [{**row, "tags": np.array(row["tags"]), "answer": np.int64(row["answer"])} for row in rows],
    ],
)
def test_rows_in_python_are_the_rows_of_a_file(make):
    assert json.dumps(task(make(ROWS)).splits) == json.dumps(task(write_rows("a.jsonl", ROWS)).splits)
    assert task(None).with_data(make(ROWS)).splits == task(ROWS).splits


@pytest.mark.parametrize("make", [pd.DataFrame, iter])
def test_such_rows_are_scored(make):
    model = Scripted(lambda messages: "3")
    report = redraft.evaluate(task(None, metric="numeric_match"), model.lm, method="draft", data=make(ROWS))
    assert [row.score for row in report.rows] == [0, 0, 0, 1, 0, 0]


def test_splits_go_by_their_usual_names_and_a_missing_one_is_named():
    assert task({"train": ROWS[:2], "validation": ROWS[2:4], "test": ROWS[4:]}).splits.dev == ROWS[2:4]
    with pytest.raises(InputError, match=r"data has 'train', 'test'\. Give train, dev and test"):
        task({"train": ROWS[:2], "test": ROWS[4:]})


def test_hugging_face_datasets_are_read():
    datasets = pytest.importorskip("datasets")
    whole = datasets.Dataset.from_list(ROWS)
    assert task(whole).splits == task(datasets.DatasetDict(train=whole)).splits == task(ROWS).splits
    parts = {name: whole.select([n, n + 3]) for n, name in enumerate(["train", "validation", "test"])}
    assert task(datasets.DatasetDict(parts)).splits.dev == [ROWS[1], ROWS[4]]


@pytest.mark.parametrize("missing", [None, pd.NA, pd.NaT, np.nan])
def test_a_frames_missing_value_is_named(missing):
    with pytest.raises(InputError, match="row 2: 'target' is empty"):
        read_rows(pd.DataFrame({"source": ["a", "b"], "target": ["c", missing]}), PAIR)


def test_numpy_values_become_plain_at_any_depth():
    (row,) = read_rows([{"source": np.float32(0.1), "target": {"n": [np.bool_(True), np.arange(2)]}}], PAIR)
    assert json.dumps(row) == '{"source": 0.1, "target": {"n": [true, [0, 1]]}}'


class Tone(enum.Enum):
    DRY = "dry"


class Order(pydantic.BaseModel):
    count: int


def image(letter):
    return dspy.Image(url="data:image/png;base64," + letter * 200_000)


@pytest.mark.parametrize("value", [image("A"), dspy.History(messages=[]), Tone.DRY, Order(count=2)], ids=type)
def test_an_object_in_a_row_stays_as_it_is(value):
    (row,) = read_rows([dspy.Example(source=value, target=[value])], Shape(["source", "target"], ["target"]))
    assert row["source"] is row["target"][0] is value


def test_an_empty_list_is_a_value_and_a_default_fills_a_gap():
    shape = Shape(["source", "tone"], ["source"], defaults={"tone": ""})
    assert read_rows([{"source": []}, {"source": "[]", "tone": None}], shape) == [{"source": [], "tone": ""}] * 2
    assert read_rows(saved("a.csv", "source\nx\n"), shape) == [{"source": ["x"], "tone": ""}]


def test_rows_that_differ_inside_an_object_have_different_json():
    one, same, other = (dspy.History(messages=[{"photo": image(letter)}]) for letter in "AAB")
    assert (
        json.dumps(one, default=row_json) == json.dumps(same, default=row_json) != json.dumps(other, default=row_json)
    )


def chat(*turns):
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


@pytest.mark.parametrize(
    ("record", "question"),
    [
        (chat(("system", "Be brief."), ("user", "2+2?"), ("assistant", "4")), "2+2?"),
        (chat(("user", [{"type": "text", "text": "2+2?"}]), ("assistant", "4"), ("user", "Thanks")), "2+2?"),
        ({"conversations": [{"from": "human", "value": "2+2?"}, {"from": "gpt", "value": "4"}]}, "2+2?"),
        (
            chat(("user", "1+1?"), ("assistant", "2"), ("user", "Twice?"), ("assistant", "4")),
            "User: 1+1?\nAssistant: 2\nUser: Twice?",
        ),
    ],
)
def test_a_conversations_last_assistant_turn_is_the_label(record, question):
    (row,) = Task("sums", "Add.", ["question"], label="answer").read(write_rows("a.jsonl", [record]))
    assert (row["question"], row["answer"]) == (question, "4")


def test_with_no_label_a_conversation_is_answered_at_its_end():
    record = chat(("user", "1+1?"), ("assistant", "2"), ("user", "Twice?"))
    assert read_rows([record], Shape(["q"]))[0]["q"].endswith("User: Twice?")
    assert read_rows([record], Shape(["messages"])) == [record]


@pytest.mark.parametrize(("column", "is_input"), [("Status", False), ("Status", True), ("error", True)])
def test_our_own_output_is_read_again(cli, serve, column, is_input):
    inputs = ["text", column][: 1 + is_input]
    saved("task.toml", f'name = "t"\nbrief = "Write."\ninputs = {json.dumps(inputs)}\n')
    saved("in.csv", f"text,{column}\n- one,open\n")
    flags = serve(lambda messages: "Do\0ne.").flags
    assert cli("run", "task.toml", "--data", "in.csv", "--out", "out.csv", "--method", "draft", *flags).status == 0
    (row,) = read_rows(Path("out.csv"), Shape(inputs))
    assert [row[name] for name in inputs] == ["- one", "open"][: len(inputs)]


SAVED = [b"a,b\n1,2\n", b"a,b\r\n1,2\r\n", b"\xef\xbb\xbfa,b\r\n1,2\r\n", b"a,b\n1,2"]


@pytest.mark.parametrize("then", SAVED)
def test_other_line_ends_are_no_change_to_a_file(then):
    digest = hashlib.sha256(then).hexdigest()
    assert all(has_digest(saved("a.csv", now), digest) for now in SAVED)
    assert not has_digest(saved("a.csv", "a,b\n1,3\n"), digest)


def test_a_released_variant_keeps_its_rows_when_they_get_windows_line_ends():
    shutil.copytree(ROOT / "tests/formats/v1", "v1")
    variant, rows = Variant.load("v1/variant.json"), Path("v1/rows.jsonl")
    before = task_of(variant, trust_code=True).splits
    rows.write_bytes(rows.read_bytes().replace(b"\n", b"\r\n"))
    assert task_of(variant, trust_code=True).splits == before
