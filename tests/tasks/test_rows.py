import datetime
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft import InputError
from redraft.tasks.records import read_records
from redraft.tasks.rows import Shape, read_rows
from redraft.tasks.splits import split

FIELDS = ["change", "ticket_id"]
ROWS = [{"change": "Café, open", "ticket_id": "007"}, {"change": "NA", "ticket_id": "8"}]
CLEAN = 'change,ticket_id\n"Café, open",007\nNA,8\n'
LINES = '{"change": "Café, open", "ticket_id": "007"}\n{"change": "NA", "ticket_id": "8"}\n'


def read(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_rows(Path(name), Shape(FIELDS))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN),
        ("a.CSV", CLEAN.encode("utf-8-sig")),
        ("a.csv", CLEAN.encode("utf-16")),
        ("a.csv", CLEAN.encode("utf-16-le")),
        ("a.csv", CLEAN.encode("cp1252")),
        ("a.csv", CLEAN.replace("\n", "\r\n")),
        ("a.csv", "change;ticket_id\nCafé, open;007\nNA;8"),
        ("a.csv", "sep=;\nchange;ticket_id\nCafé, open;007\nNA;8"),
        ("a.csv", 'Release notes, May\n\n Change , Ticket ID\n"Café, open", 007\n,\n\nNA,8,\n'),
        ("a.tsv", "change\tticket_id\nCafé, open\t007\nNA\t8"),
        ("a.jsonl", LINES),
        ("a.jsonl", ("\n" + LINES.replace("\n", "\r\n\r\n")).encode("utf-8-sig")),
        ("a.json", "[" + LINES.strip().replace("\n", ",\n") + "]"),
    ],
)
def test_files_as_people_save_them_give_the_same_rows(name, content):
    assert read(name, content) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "a.csv is empty"),
        ("a.jsonl", "\n", "a.jsonl has no rows"),
        ("a.csv", "change,ticket\nx,y", "a.csv:1: no column 'ticket_id'; found 'change', 'ticket'"),
        ("a.csv", 'change,ticket_id\n"two\nlines",1\nx,\n', "a.csv:4: 'ticket_id' is empty"),
        ("a.csv", "change,ticket_id\nCafé, open,007", "a.csv:2: 3 cells under 2 columns"),
        ("a.csv", 'change,ticket_id\n"open,1\nx,2\n', "a.csv:2: a quote is not closed"),
        ("a.csv", "change,ticket_id,Change\na,b,c", "is there twice"),
        ("a.jsonl", LINES + '{"change": "x"}', "a.jsonl:3: no column 'ticket_id'"),
        ("a.jsonl", LINES + "{oops}", "a.jsonl:3: not valid JSON"),
        ("a.jsonl", LINES + "\0", "a.jsonl:3: this line is not utf-8 text"),
        ("a.json", "[1]", "a.json: item 1: a row must be an object"),
        ("a.pdf", "x", "can't read .pdf files"),
    ],
)
def test_a_fault_names_its_file_line_and_cause(name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


@given(st.lists(st.sampled_from([*"abcdefgh", "A", " b"]), min_size=1), st.integers(0, 9))
def test_a_split_loses_nothing_and_duplicates_never_straddle_it(texts, seed):
    parts = split([{"q": text} for text in texts], ["q"], seed)
    assert sorted(row["q"] for part in parts for row in part) == sorted(texts)
    keys = [{row["q"].strip().lower() for row in part} for part in parts]
    assert sum(map(len, keys)) == len(set().union(*keys))


def workbook(*sheets):
    book = openpyxl.Workbook()
    for number, cells in enumerate(sheets):
        sheet = book.create_sheet() if number else book.active
        for row in cells:
            sheet.append(row)
    return book


def test_a_workbook_gives_the_rows_of_a_clean_file():
    day = datetime.date(2024, 5, 1)
    book = workbook(
        [["Read me"]], [["Our rows"], [], [None, "Code ", "NOTE"], [None, 7, "NA"], [], [None, 0.1 + 0.2, day]]
    )
    book.worksheets[1]["B4"].number_format = "000"
    book.save("rows.xlsx")
    expected = [{"code": "007", "note": "NA"}, {"code": "0.3", "note": "2024-05-01"}]
    assert read_rows(Path("rows.xlsx"), Shape(["code", "note"])) == expected


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ([[["code"], ["=1+1"]]], r"\[Sheet\]:2: A2 holds a formula that was never calculated"),
        ([[["code"], ["#N/A"]]], "holds the error #N/A"),
        ([[["code"], [1]], [["code"], [2]]], "both hold rows"),
        ([[["cod"], [1]]], "no column 'code'"),
        ([], "no xlsx file"),
    ],
)
def test_what_is_unclear_in_a_workbook_is_named(sheets, message):
    workbook(*sheets).save("rows.xlsx") if sheets else Path("rows.xlsx").write_text("code\n1\n")
    with pytest.raises(InputError, match=message):
        read_rows(Path("rows.xlsx"), Shape(["code"]))


@pytest.mark.parametrize("cell", ["a, b c", "a;b c;", '[""a"", ""b c""]', "['a', 'b c']", "a\nb c"])
def test_a_list_may_be_typed_in_any_usual_way(cell):
    Path("rows.csv").write_text(f'words\n"{cell}"\n')
    assert read_rows(Path("rows.csv"), Shape(["words"], ["words"])) == [{"words": ["a", "b c"]}]


@pytest.mark.parametrize(
    ("value", "style", "text"),
    [
        (15, r"0\%", "15%"),
        (15, '0.0" %"', "15%"),
        (-0.15, "0.0%;[Red]-0.0%", "-15%"),
        (0.15, "0%_)", "15%"),
        (15, "0_%", "15"),
        (0.15, "0%", "15%"),
        (1234, r"00000\-0000", "00000-1234"),
        (1234, "00", "1234"),
        (19.9, "$0.00", "19.9"),
    ],
)
def test_a_number_in_a_workbook_keeps_its_meaning(value, style, text):
    book = workbook([["code"], [value]])
    book.active["A2"].number_format = style
    book.save("rows.xlsx")
    assert read_rows(Path("rows.xlsx"), Shape(["code"])) == [{"code": text}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"words": "1,000 mAh; red, blue"}', "both commas and semicolons"),
        ('{"words": NaN}', "'words' is empty"),
        ('{"data": [{"words": "a"}]}', "no column 'words'; found 'data'"),
    ],
)
def test_what_is_unclear_in_json_is_named(content, message):
    Path("rows.json").write_text(content)
    with pytest.raises(InputError, match=message):
        read_rows(Path("rows.json"), Shape(["words"], ["words"]))


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
@pytest.mark.parametrize("title", [[], [["Our goods"]], [["Saved", "today"], []]])
@pytest.mark.parametrize(
    ("header", "tail"),
    [(["id", "product", "facts", "notes"], []), (["", "product", "facts"], []), (["id", "product", "facts"], ["sic"])],
)
def test_a_header_is_found_unasked_where_a_row_is_fuller_or_shorter_than_it(kind, title, header, tail):
    if tail and kind == "csv":
        header = [*header, ""]
    cells = [*title, header, ["0", "Mug", "blue", *tail], *([str(n), "Cup", "red"] for n in range(1, 6))]
    if kind == "csv":
        Path("rows.csv").write_text("".join(",".join(row + [""] * (len(header) - len(row))) + "\n" for row in cells))
    else:
        workbook(cells).save("rows.xlsx")
    records = [record for _, record in read_records(Path(f"rows.{kind}"), ())]
    assert [record["product"] for record in records] == ["Mug", *["Cup"] * 5]
