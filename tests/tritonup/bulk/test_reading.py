import csv
import gzip
import io
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tritonup.bulk.support import TEXT, Mirror, seen
from tritonup.bulk import BulkError
from tritonup.bulk.numbers import parse_number
from tritonup.bulk.source import read_requests
from tritonup.errors import InferenceError

TEXTS = ["Café, très bon", 'He said "no"', "third"]
TABLE = 'id,text\n1,"Café, très bon"\n2,"He said ""no"""\n3,third\n'
LINES = "".join(f"{text}\n" for text in TEXTS)
OBJECTS = "".join(f"{json.dumps({'id': 1, 'text': text})}\n" for text in TEXTS)
X = ("x", "FP64", (-1, 1))
# Its `\n\0` also makes it look like UTF-16.
BINARY = b"\x01\x02\n\x00" + random.Random(0).randbytes(4096)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", LINES.replace("\n", " \r\n\r\n").encode("utf-8-sig")),
        ("a.txt", LINES.replace("\n", "\r").rstrip()),
        ("a.txt", LINES.encode("utf-16")),
        ("a.txt", LINES.encode("utf-16-le")),
        ("a.JSONL.gz", gzip.compress(OBJECTS.encode())),
        ("a.jsonl", f"```json\n// rows\n{OBJECTS.replace('}', '},')}  \n```"),
        ("a.jsonl", "\n".join(map(json.dumps, TEXTS))),
        ("a.csv", TABLE.encode("utf-32")),
        ("a.csv", f"Reviews,\n,\n{TABLE},\n,\n"),
        ("a.csv", 'sep=;\nid; TEXT ;\n1;Café, très bon;\n2;"He said ""no""";\n3; third;\n'),
        ("a.csv", TABLE.replace("3,", "\ufeffid,text\n3,")),
        ("a.csv", f"text\n{LINES}"),
        ("a.tsv", 'text\tid\nCafé, très bon\t1\nHe said "no"\t2\nthird\t3\n'),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, content):
    assert seen(tmp_path, name, content) == TEXTS


@pytest.mark.parametrize(
    ("name", "content", "message", "options"),
    [
        (
            "a.csv",
            TABLE.replace("text", "review"),
            "named `text`. The row has `id`, `review`.*--column",
            {"columns": {"text": "review"}},
        ),
        (
            "a.csv",
            TABLE.partition("\n")[2],
            "--no-header",
            {"header": False, "columns": {"text": "2"}},
        ),
        ("a.csv", f"exported,today\n{TABLE}", "--skip-lines 1", {"skip_lines": 1}),
        ("a.txt", TABLE, "looks like a table", {"format": "csv"}),
        ("a.txt", OBJECTS, "looks like JSON Lines", {"format": "jsonl"}),
        (
            "a.jsonl",
            OBJECTS.replace("text", "body"),
            "No row.*`id`, `body`",
            {"columns": {"text": "body"}},
        ),
    ],
    ids=range(6),
)
def test_an_ambiguous_file_is_refused_until_an_option_settles_it(
    tmp_path, name, content, message, options
):
    with pytest.raises(BulkError, match=message):
        seen(tmp_path, name, content)
    assert not (tmp_path / "out.jsonl").exists()
    assert seen(tmp_path, name, content, **options) == TEXTS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "has no rows"),
        ("a.csv", "id,text\n", "has no rows"),
        ("a.csv", "kind,review\ntext,Good\nimage,Bad\n", "could be the header"),
        ("a.csv", "Text,TEXT\na,b\n", "Each of `Text`, `TEXT`"),
        ("a.xlsx", b"\xd0\xcf\x11\xe0\xa1", "needs a password"),
        ("a.zip", b"PK\x03\x04\x14\x00", "is a workbook"),
        ("a.xlsx", b"PK\x03\x04\x14\x00", "is damaged, or is not an Excel workbook"),
        ("a.json", json.dumps({"rows": [{"text": "a"}]}, indent=1), "jq -c"),
        ("a.txt.gz", gzip.compress(LINES.encode())[:-9], "to its end"),
        ("a", b"\xff\xd8\xff" + BINARY, "holds image data, not rows"),
        ("a.WAV", BINARY, "is a sound, and `m` takes a document"),
        ("a.bin", BINARY, "is binary data"),
    ],
    ids=range(12),
)
def test_a_file_that_cannot_be_read_as_rows_is_refused(tmp_path, name, content, message):
    with pytest.raises(BulkError, match=message):
        seen(tmp_path, name, content)


def test_bench_reads_a_folder_too(tmp_path):
    (tmp_path / "a.txt").write_text("One.")
    assert [one["text"].item() for one in read_requests(Mirror(), "m", tmp_path)] == [b"One."]


def test_another_encoding_is_never_guessed(tmp_path):
    content = "plain\nCafé\ntrès\nœuf\n".encode("cp1252")
    with pytest.raises(BulkError, match=r"a\.txt:2 is not UTF-8.*--encoding cp1252"):
        seen(tmp_path, "a.txt", content)
    assert seen(tmp_path, "a.txt", content, encoding="cp1252") == ["plain", "Café", "très", "œuf"]


@pytest.mark.parametrize(
    ("name", "content", "error"),
    [
        ("a.txt", b"a\nb\xff\nc\n", "!2: The row is not utf-8"),
        ("a.txt", b"a\n" + b"b" * (17 << 20) + b"\nc\n", "!2: The row is longer"),
        ("a.jsonl", '"a"\n{"text": "b\n"c"', "!2: Not JSON"),
        ("a.jsonl", '"a"\n' + "[" * 5000 + '\n"c"', "!2: Not JSON"),
        ("a.jsonl", '"a"\n{"text": NaN}\n{"text": "c", "other": NaN}', "!2: `text` has no value"),
        ("a.jsonl", '"a"\n{"body": "b"}\n"c"', "!2: No column or key is named `text`"),
        ("a.csv", 'id,text\n1,a\n2,"open\n3,"c"\n', "!3: A quote is not closed"),
        ("a.csv", 'id,text\n1,a\n2,"open\n3,c\n', "!3: A quote is not closed"),
        ("a.csv", "id,text\n1,a\n2,b, unquoted\n3,c\n", "!3: The row has 3 cells"),
        ("a.csv", "id,text\n1,a\n2,\n3,c\n", "!3: `text` has no value"),
    ],
    ids=range(10),
)
def test_a_damaged_row_fails_alone(tmp_path, name, content, error):
    first, bad, last = seen(tmp_path, name, content)
    assert (first, bad[: len(error)], last) == ("a", error, "c")


def test_only_a_line_end_ends_a_line_of_text(tmp_path):
    texts = ["a\rb", "c\u2028d\x0c", "  e\0"]
    assert seen(tmp_path, "a.txt", "\n".join(texts)) == texts


def test_utf_16_without_a_mark_is_known_in_any_script(tmp_path):
    texts = ["Жизнь", "Люди"]
    assert seen(tmp_path, "a.txt", "\n".join(texts).encode("utf-16-le")) == texts


def test_a_load_generator_gets_each_good_row_as_a_batch_of_one(tmp_path):
    (tmp_path / "a.csv").write_text("id,text\n1,a\n2,\n3,c\n")
    requests = read_requests(Mirror(), "m", tmp_path / "a.csv")
    assert [one["text"].tolist() for one in requests] == [[[b"a"]], [[b"c"]]]


def test_columns_feed_several_inputs_or_one_vector(tmp_path):
    table = "b,Text,a\n2,hi,1\n"
    vector = ("x", "INT32", (-1, 2))
    assert seen(tmp_path, "a.csv", table, TEXT, vector, columns={"x": ["a", "b"]}) == [
        ["hi", [1, 2]]
    ]
    assert seen(tmp_path, "a.csv", 'x\n"[1, 2]"\n[3, 4]\n', vector) == [[1, 2], [3, 4]]


def test_one_comma_in_a_number_puts_every_point_in_doubt(tmp_path):
    table = "id;x\n1;1.234\n2;1,500\n"
    with pytest.raises(BulkError, match=r"a\.csv:3 has the number 1,500.*--decimal"):
        seen(tmp_path, "a.csv", table, X)
    assert seen(tmp_path, "a.csv", table, X, decimal="comma") == [1234, 1.5]
    assert seen(tmp_path, "a.csv", table, X, decimal="point") == [1.234, 1500]


@pytest.mark.parametrize(
    ("text", "decimal", "number"),
    [
        (" \u22121.5e3", None, -1500),
        ("\uff11\uff12", None, 12),
        ("TRUE", None, 1),
        ("9007199254740993", None, 2**53 + 1),
        ("1\xa0234,5", "comma", 1234.5),
    ],
)
def test_a_number_is_read_as_its_writer_meant(text, decimal, number):
    assert parse_number(text, decimal) == number


@pytest.mark.parametrize("decimal", [None, "point", "comma"])
@pytest.mark.parametrize(
    "text", ["n/a", "NaN", "1e999", "(3)", "3-", "10²", "1,2,3", ".", "5%", "1_000"]
)
def test_what_is_no_plain_number_is_refused(text, decimal):
    with pytest.raises(InferenceError, match="is not a number"):
        parse_number(text, decimal)


@settings(max_examples=40)
@given(
    st.lists(st.text(',;\t|"\r\n aé').map(lambda text: f"x{text}"), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_table_that_a_csv_writer_saves_reads_back(tmp_path_factory, texts, delimiter, quoting):
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter, quoting=quoting).writerows(
        [("id", "text"), *enumerate(texts)]
    )
    assert seen(tmp_path_factory.mktemp("t"), "a.csv", saved.getvalue(), quoting="csv") == texts
