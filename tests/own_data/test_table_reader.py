import gzip
import json
from decimal import Decimal

import pytest

from icl_selectors import Example, SelectorError
from icl_selectors.tables import read_examples

CLEAN = 'id,question,answer\n1,"Zoë, where?",007\n2,"two\n  lines",NA\n3,"a ""b""",1.50\n'
EXPECTED = [Example("Zoë, where?", "007"), Example("two\n  lines", "NA"), Example('a "b"', "1.50")]
RECORDS = [{"question": row.input, "answer": row.output} for row in EXPECTED]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def separated_by(separator):
    return CLEAN.replace(",", separator).replace(f"Zoë{separator}", "Zoë,")


@pytest.fixture
def read(tmp_path):
    def read_file(name, content, inputs=("question",), output="answer"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_examples(tmp_path / name, inputs, output)

    return read_file


SAME = {
    "clean.csv": CLEAN,
    "semicolons.csv": separated_by(";"),
    "tabs.tsv": separated_by("\t"),
    "spaces.csv": separated_by(", "),
    "excel.CSV": "\ufeffsep=;\r\n" + separated_by(";").replace("\n", "\r\n"),
    "mark.csv": "\ufeff" + CLEAN.replace("id,", "").replace("1,", "").replace("2,", "").replace("3,", ""),
    "mac.csv": CLEAN.replace("\n", "\r").replace("ë", "e\u0308"),
    "blank.csv": CLEAN.replace("007\n", "007\n\n  \n,,\n") + ",,\n",
    "title.csv": 'Question\nOur "best" rows; 3, in all\n\n' + CLEAN,
    "case.csv": CLEAN.replace("question,answer", "QUESTION ,Answer"),
    "joined.csv": CLEAN.replace("007\n", "007\nid,question,answer\n"),
    "trailing.csv": CLEAN.replace("007", "007,").replace("NA", "NA,").replace("1.50", "1.50,"),
    "lines.jsonl": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n").replace("question", "Question", 1),
    "lines.json": JSON_LINES,
    "lines.jsonl.gz": gzip.compress(JSON_LINES.encode()),
    "array.json": json.dumps(RECORDS, indent=2).replace('"1.50"', "1.50"),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "by_id.json": json.dumps(dict(enumerate(RECORDS))),
    "columns.json": json.dumps({name: dict(enumerate(row[name] for row in RECORDS)) for name in RECORDS[0]}),
}


@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them(read, name):
    assert read(name, SAME[name]) == EXPECTED


def test_json_values_stay_as_typed(read):
    typed = ["1.50", "1e3", "-0", "12345678901234567890123", "NaN", "true", "[1.0, 2]", '{"a": [null, "é"]}']
    lines = "".join(f'{{"question": "q", "answer": {value}}}\n' for value in [*typed, "null"])
    assert [row.output for row in read("a.jsonl", lines)] == [*typed, ""]


def test_parquet(tmp_path):
    import pyarrow as pa
    from pyarrow import parquet

    columns = {"Text": ["007", None], "n": [1, None], "f": pa.array([0.1, 2.5], pa.float32())}
    columns |= {"price": [Decimal("1.50"), Decimal("2.00")], "list": [[1, 2], []]}
    parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert read_examples(tmp_path / "a.parquet", ["text", "n", "f", "price"], "list") == [
        Example("007\n1\n0.1\n1.50", "[1, 2]"),
        Example("\n\n2.5\n2.00", "[]"),
    ]


def test_a_tsv_that_quotes_nothing(read):
    assert read("a.tsv", 'question\tanswer\n"Hi" he said\tx\n') == [Example('"Hi" he said', "x")]


def test_one_column_and_a_long_value(read):
    text = "a; b " * 50_000 + "c"
    assert read("a.csv", f"question\n{text}\n", output=None) == [Example(text)]


def test_the_exact_name_wins(read):
    assert read("a.csv", "Question,question,answer\na,b,c\n") == [Example("b", "c")]


REFUSED = {
    "comma.csv": ("question,answer\nyes, please,x\n", "2 columns, but line 2 has 3"),
    "break.csv": ("question,answer\na,b\nfirst\nsecond,x\n", "line 3 has 1: 'first'"),
    "open.csv": ('question,answer\na,b\n"c,d\ne,f\n', "quotation mark on line 3"),
    "inches.tsv": ('question\tanswer\n"a\tb\nc"\td\n', "line 2 may be plain text"),
    "twice.csv": ("question,Answer,ANSWER\na,b,c\n", "columns 2 and 3 are both called"),
    "typo.csv": ("My rows\nquestions;answers\na;b\n", "Did you mean 'questions'"),
    "latin.csv": (CLEAN.encode("cp1252"), "line 2 is not UTF-8"),
    "wide.csv": (CLEAN.encode("utf-16"), "not UTF-8"),
    "empty.csv": ("", "is empty"),
    "header.csv": ("question,answer\n", "no rows"),
    "unlabelled.csv": ("question,answer\na,\n", "'answer' is empty in every row"),
    "comma.jsonl": (JSON_LINES + '{"question": "a",}', "line 4, column"),
    "deep.json": ("[" * 100_000, "nested too deeply"),
    "texts.json": ('["a", "b"]', "record 1 is"),
    "splits.json": (json.dumps({"train": RECORDS, "test": RECORDS}), "several lists"),
    "cut.jsonl": ('{"question": "\\ud83d", "answer": "a"}', "half a character"),
    "cut.jsonl.gz": (SAME["lines.jsonl.gz"][:30], "Compressed file ended"),
    "text.parquet": (CLEAN, "not a Parquet file"),
    "book.xlsx": (b"PK", "CSV UTF-8"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_message_names_the_file_and_the_cause(read, name):
    content, cause = REFUSED[name]
    with pytest.raises(SelectorError, match=f"{name}.*{cause}"):
        read(name, content)
