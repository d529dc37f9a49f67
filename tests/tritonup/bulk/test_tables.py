"""Tables that can be misread: each gives the clean file's rows, or a message with the cause."""

import csv
import io
import random

import pytest

from tests.tritonup.bulk.support import Mirror, seen
from tritonup.bulk import BulkError, Options
from tritonup.bulk.fields import Fields
from tritonup.bulk.source import read_requests
from tritonup.bulk.table_header import Record, find_header

TEXTS = ["I love it", "I hate it"]
ROWS = "1,I love it\n2,I hate it\n"
INCHES = ['"Best phone ever', "I love it", 'The screen is only 5"', "Fine"]
X = ("x", "FP64", (-1, 1))
BODY = {"columns": {"text": "body"}}


def numbered(texts, delimiter, *after):
    rows = [("id", "text", *after), *((str(n), text, *after) for n, text in enumerate(texts))]
    return "".join(f"{delimiter.join(row)}\n" for row in rows)


def sent(folder, name, content, **options):
    (folder / name).write_bytes(content.encode())
    requests = read_requests(Mirror(), "m", folder / name, Options(**options))
    return [one["text"].item().decode() for one in requests]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        (f"Reviews\nid,text\n{ROWS}", TEXTS),
        ("Reviews, March 2026\nid,text,stars\n1,I love it,5\n2,I hate it,1\n", TEXTS),
        ("Reviews, March 2026\nid;text\n1;I love it\n2;I hate it\n", TEXTS),
        ("Saved:,today,\n,,\nid,text,stars\n1,I love it,5\n2,I hate it,1\n", TEXTS),
        ("sep=;;\nid;text\n1;I love it\n2;I hate it\n", TEXTS),
        ("id,text\n1,I love it\nID, Text ,\n2,I hate it\n", TEXTS),
        ("type,text\ntext,I love it\nimage,I hate it\n", TEXTS),
        ("type,stars,text\ntext,n/a,I love it\ntext,1,I hate it\n", TEXTS),
        ("id,type,text\n1,text,type\n2,id,text\n", ["type", "text"]),
        ("text,id\nI love it,1,\nI hate it,2,\n", TEXTS),
        ('id,text\r1,I love it\r2,"Two\nlines"\r3,Fine\r', ["I love it", "Two\nlines", "Fine"]),
        ("id,text\r1,I love it\r2,I hate it\n", TEXTS),
        ('id,text\n1,"Dear Bob,\nthanks, Al"\n', ["Dear Bob,\nthanks, Al"]),
        ('id,text\n1,"Paid\n2,000"\n2,"A ""b"""\n', ["Paid\n2,000", 'A "b"']),
        ('id\ttext\n1\t"Two\nlines"\n', ["Two\nlines"]),
        ("text\nCall, text, or write\nFine\n", ["Call, text, or write", "Fine"]),
        ('text\n"Two\nlines"\nFine\n', ["Two\nlines", "Fine"]),
    ],
    ids=range(17),
)
def test_a_table_with_one_reading_is_read(tmp_path, content, texts):
    assert sent(tmp_path, "a.csv", content) == texts


@pytest.mark.parametrize(
    "content",
    [
        ",type,body\n0,text,I love it\n1,text,I hate it\n",
        ",body,type\na,I love it,text\nb,I hate it,text\n",
        "id,tags,body\n1,image|text|web,I love it\n2,sound|text|web,I hate it\n",
    ],
    ids=range(3),
)
def test_a_row_of_data_that_spells_the_inputs_name_is_never_the_header(tmp_path, content):
    with pytest.raises(BulkError, match=r"a\.csv:2 could be the header.*--column one of.*`body`"):
        sent(tmp_path, "a.csv", content)
    assert sent(tmp_path, "a.csv", content, **BODY) == TEXTS


@pytest.mark.parametrize(
    "content", ["type,body,\ntext,I love it,checked\n", '"type","body"\n"1","text","I love it"\n']
)
def test_a_header_that_leaves_a_column_unnamed_is_not_taken_for_a_title(tmp_path, content):
    with pytest.raises(BulkError, match=r"a\.csv:2 could be the header"):
        sent(tmp_path, "a.csv", content)
    with pytest.raises(BulkError, match=r"Line 2: The row has 3 cells.*name each column"):
        sent(tmp_path, "a.csv", content, **BODY)


@pytest.mark.parametrize("options", [{}, {"columns": {"text": "text"}}])
@pytest.mark.parametrize("title", ["Reviews, March 2026", "Text", "Text,", "Text, by customer"])
def test_a_title_that_could_be_the_header_is_refused_with_the_lines_to_skip(
    tmp_path, title, options
):
    content = f"{title}\nid,text\n{ROWS}"
    with pytest.raises(BulkError, match=r"a\.csv:2 .* is a title, add --skip-lines 1\."):
        sent(tmp_path, "a.csv", content, **options)
    assert sent(tmp_path, "a.csv", content, skip_lines=1, **options) == TEXTS


@pytest.mark.parametrize(
    "joined",
    ["text,id\nFine,3", "id,text,stars\n3,Fine,4", "text,stars\nFine,4", "id,city\n3,Rome"],
)
def test_a_header_that_changes_is_refused_before_any_row_is_sent(tmp_path, joined):
    with pytest.raises(BulkError, match=r"a\.csv:82 looks like another header.*were joined"):
        seen(tmp_path, "a.csv", f"id,text\n{ROWS * 40}{joined}\n")
    assert not (tmp_path / "out.jsonl").exists()


def test_rows_of_cells_below_one_name_are_not_sent_whole(tmp_path):
    with pytest.raises(BulkError, match=r"a\.csv:1 names one column.*--skip-lines 1"):
        sent(tmp_path, "a.csv", f"Text\nid,body\n{ROWS}")


def test_data_that_looks_like_a_header_is_read_as_the_message_says(tmp_path):
    content = "type,text\nimage,Fine\ntext,type\n"
    with pytest.raises(BulkError, match="If it is data, add --one-header"):
        sent(tmp_path, "a.csv", content)
    assert sent(tmp_path, "a.csv", content, one_header=True) == ["Fine", "type"]
    options = {"skip_lines": 1, "header": False, "columns": {"text": "2"}}
    assert sent(tmp_path, "a.csv", content, **options) == ["Fine", "type"]


@pytest.mark.parametrize(
    "content",
    [numbered(INCHES, d, *after) for d in "\t,;" for after in ([], ["x"])]
    + ["\n".join(["text", *INCHES])],
    ids=range(7),
)
def test_two_stray_quotes_do_not_swallow_the_rows_between_them(tmp_path, content):
    with pytest.raises(BulkError, match=r"a\.csv:2 has a quote.*--quoting none.*--quoting csv"):
        sent(tmp_path, "a.csv", content)
    assert sent(tmp_path, "a.csv", content, quoting="none") == INCHES
    merged, last = sent(tmp_path, "a.csv", content, quoting="csv")
    assert (merged.count("\n"), last) == (2, "Fine")


@pytest.mark.parametrize(
    "lines",
    [
        'id,text/1,"Best ever/2,fine/3,/4,screen is 5"/5,ok',
        'id, text/1, "Best ever/2, fine/3, screen is 5"/4, ok',
        'id,text/1,"Best ever/2/3,screen is 5"/4,ok',
        'id,text/1,"Best ever/2,""/3,screen is 5"/4,ok',
        'id,text/1,"Best ever/2,fine/screen is 5"/4,ok',
        'id,text/1,"Best ever/2,he said so"/3,"A ""b"""',
        'who,text/Al,"Best ever/Bo/Cy,/Di,he said so"',
        'text,stars/"Best ever,/screen is 5",3',
        'text, who/"Best ever, Al/he said so", Bo',
        'text/"Best ever/screen is 5"/"A ""b"""',
    ],
)
def test_stray_quotes_are_noticed_among_untidy_rows(tmp_path, lines):
    content = lines.replace("/", "\n")
    with pytest.raises(BulkError, match=r"a\.csv:2 has a quote.*--quoting none"):
        sent(tmp_path, "a.csv", content)
    assert len(seen(tmp_path, "a.csv", content, quoting="none")) == lines.count("/")


LONG_TEXTS = [
    "Dear Bob,\n\nWell, it works.\nThanks, Al",
    "Paid\nIt cost $2,000, or 1,800 net",
    '{"a":1,\n"b":2,"c":3}',
    "1. Fast, cheap\n2. Small, light",
    "Call me,\nor write to Al\non 555 0100",
    "Run this:\nf(a,b)\nand wait",
]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("names", ["text", "id text", "text id", "who text", "id text who"])
def test_texts_of_several_lines_are_read_as_a_csv_writer_saves_them(tmp_path, names, quoting):
    for delimiter in ",;\t":
        writer = csv.DictWriter(
            saved := io.StringIO(),
            names.split(),
            extrasaction="ignore",
            delimiter=delimiter,
            quoting=quoting,
        )
        writer.writeheader()
        writer.writerows({"id": n, "who": "Al", "text": t} for n, t in enumerate(LONG_TEXTS))
        assert sent(tmp_path, "a.csv", saved.getvalue()) == LONG_TEXTS


@pytest.mark.parametrize(
    "lines",
    [
        "text,label/hello,pos/there,neg/sentiment,text/pos,world",
        "text,label/hello,pos/there,neg/Mood of the review,Text/pos,world",
        "text,label/hello,pos/there,neg/,who,text/0,Al,world",
        "label,text/pos,hello/neg,there/text/world",
        "text/" + "hello/" * 40 + "label,text/pos,world",
    ],
    ids=range(5),
)
def test_a_header_that_moves_the_sent_column_is_refused(tmp_path, lines):
    content = lines.replace("/", "\n")
    with pytest.raises(BulkError, match=r"a\.csv:42? looks like another header.*--one-header"):
        sent(tmp_path, "a.csv", content)
    assert len(seen(tmp_path, "a.csv", content, one_header=True)) == lines.count("/")


def test_the_sent_columns_name_is_a_value_where_a_row_of_plain_data_has_it_too(tmp_path):
    content = "type,text\nimage,A\ntext,Fine\ntext,It works well.\n"
    assert sent(tmp_path, "a.csv", content) == ["A", "Fine", "It works well."]


def test_a_delimiter_in_a_text_is_noticed_though_the_last_column_is_empty(tmp_path):
    first, bad, last = seen(tmp_path, "a.csv", "id,text,note\n1,a,\n2,b, unquoted,\n3,c,\n")
    assert (first, bad[:23], last) == ("a", "!3: The row has 4 cells", "c")


def test_without_a_header_two_delimiters_that_fit_are_refused(tmp_path):
    content, options = "1;12,5\n2;3,25\n", {"header": False, "columns": {"text": "2"}}
    with pytest.raises(BulkError, match=r"by ',' or by ';'.*--delimiter"):
        sent(tmp_path, "a.csv", content, **options)
    assert sent(tmp_path, "a.csv", content, delimiter=";", **options) == ["12,5", "3,25"]
    assert sent(tmp_path, "a.csv", content.replace(";", "\t"), **options) == ["12,5", "3,25"]


@pytest.mark.parametrize("delimiter", "\t,;|")
@pytest.mark.parametrize("title", ["", "Reviews\n"])
def test_a_table_named_as_plain_text_is_not_sent_line_by_line(tmp_path, delimiter, title):
    content = f"{title}id,body\n{ROWS}".replace(",", delimiter).encode("utf-16")
    with pytest.raises(BulkError, match=r"looks like a table\. Add --format csv"):
        seen(tmp_path, "a.txt", content)
    assert seen(tmp_path, "a.txt", content, format="csv", **BODY) == TEXTS


@pytest.mark.parametrize(
    "texts", [["Well, yes", "Well, no"], ["[1,2]", "[3,4]"], ["\tOne", "\tTwo"], ["a,b", "c", "d"]]
)
def test_punctuation_does_not_make_a_table_of_plain_text(tmp_path, texts):
    assert sent(tmp_path, "a.txt", "\n".join(texts)) == texts


@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        ("id;x\n1;1.500\n2;12.345\n", [1500, 12345]),
        ("id\tx\n1\t1.500\n2\t250\n", [1500, 250]),
        ("price\tx\n9,95\t1.234\n", [1234]),
        ("x\n1.234\n1.234.567\n", [1234, 1234567]),
    ],
    ids=range(4),
)
def test_a_point_that_may_part_thousands_is_refused(tmp_path, content, numbers):
    with pytest.raises(BulkError, match=r"a\.csv:2 has the number 1\.\d+\. .*--decimal comma"):
        seen(tmp_path, "a.csv", content, X)
    assert seen(tmp_path, "a.csv", content, X, decimal="comma") == numbers


@pytest.mark.parametrize(
    ("content", "numbers"),
    [("id;x\n1;1.500\n2;0.250\n", [1.5, 0.25]), ("id,x\n1,1.500\n2,2.125\n", [1.5, 2.125])],
)
def test_a_point_is_a_decimal_mark_where_nothing_speaks_against_it(tmp_path, content, numbers):
    assert seen(tmp_path, "a.csv", content, X) == numbers


def test_the_header_rule_takes_cells_from_any_source():
    cells = {1: ["Reviews", ""], 3: ["id", "Text"], 4: ["1", "a"], 5: ["id", "Text"], 6: ["2", "b"]}
    records = [Record(*row) for row in cells.items()]
    header = find_header("a.xlsx", records, Fields(Mirror().signature("m"), Options()), Options())
    assert (header.line, header.columns, header.skipped_title) == (3, ("id", "Text"), True)
    assert [record.line for record in header.rows_among(records)] == [4, 6]


def saved_somehow(chance):
    """A table with the habits of several writers, and the texts that it holds."""
    delimiter = chance.choice(",;\t|")
    quotes = chance.random() < 0.5
    pool = ["text", "id", "Fine", 'only 5"', '"Best phone', 'a "b" c', "Café", "1.500"]
    pool += ["Two\nlines", "a, b; c", "1,2\n3,4", "a\tb\nc\td", "x|text"] if quotes else []
    names = ["id", "text", *chance.sample(["type", "stars", ""], chance.randint(0, 2))]
    texts, rows = (
        [],
        [[title] for title in chance.choices(["Reviews", "Text"], k=chance.randint(0, 1))],
    )
    for _ in range(chance.randint(1, 2)):
        names = chance.sample(names, len(names)) if chance.random() < 0.3 else names
        rows.append(names)
        for _ in range(chance.randint(2, 4)):
            texts.append(chance.choice(pool))
            row = {"id": str(len(texts)), "text": texts[-1], "type": "text", "stars": "5", "": "0"}
            rows.append([row[name] for name in names])
    end = chance.choice(["\n", "\r\n", "\r"])
    if not quotes:
        return "".join(delimiter.join(row) + end for row in rows), texts
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter).writerows(rows)
    return saved.getvalue().replace("\r\n", end), texts


def joined_somehow(chance):
    """Untidy files, one after another, whose other column may move and change its name."""
    delimiter, lines, texts = chance.choice([",", ", ", ";", "\t"]), [], []
    names = chance.choice([("id", "id"), ("id", "key"), ("label", "mood"), ("label", "label")])
    for part in range(chance.randint(1, 2)):
        step = chance.choice([1, 1, -1])
        other = names[step < 0]
        own = chance.choices(["Fine", "It works", ""], k=chance.randint(1, 3))
        if chance.random() < 0.4:
            own = ['"Best ever', *own, 'only 5"']
        lines.append(delimiter.join([other, "text"][::step]))
        for text in ["Good", *own]:
            texts.append(text)
            beside = str(len(texts)) if names[0] == "id" else chance.choice(["pos", "neg"])
            lines.append(delimiter.join([beside, text][::step]))
        if not part and chance.random() < 0.5:
            texts.append('A "b"')
            lines.append(delimiter.join(["7", '"A ""b"""'][::step]))
    return "\n".join(lines), texts


@pytest.mark.parametrize("saved", [saved_somehow, joined_somehow])
def test_no_table_gives_other_texts_than_it_holds_without_saying_so(tmp_path, saved):
    chance, read = random.Random(17), 0
    for _ in range(150):
        content, texts = saved(chance)
        try:
            got = seen(tmp_path, "a.csv", content)
        except BulkError as error:
            assert "--" in str(error) or "name each column" in str(error), content
            continue
        assert len(got) == len(texts), content
        assert all(one == text or one[0] == "!" for one, text in zip(got, texts, strict=True)), (
            content
        )
        read += all(one == text for one, text in zip(got, texts, strict=True) if text)
    assert read > 50
