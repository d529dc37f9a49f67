import zipfile
from datetime import date, datetime, time

import openpyxl
import pytest

from tests.tritonup.bulk.support import Mirror, records
from tritonup.bulk import BulkError, Options, infer_file

TABLE = [["id", "text"], [1, "Good"]]


def save(folder, change=lambda book: None, xml=(), **sheets):
    """`xml` has replacements in the first sheet, for what only a spreadsheet would write."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(folder / "plain.zip")
    with (
        zipfile.ZipFile(folder / "plain.zip") as old,
        zipfile.ZipFile(folder / "a.xlsx", "w") as new,
    ):
        for name in old.namelist():
            content = old.read(name)
            for before, after in xml if name.endswith("sheet1.xml") else ():
                assert before in content
                content = content.replace(before, after)
            new.writestr(name, content)
    return folder / "a.xlsx"


def run(path, *inputs, **options):
    (target := path.with_name("out.jsonl")).unlink(missing_ok=True)
    done = infer_file(Mirror(*inputs), "m", path, target, Options(**options))
    return records(target), done.notes


def test_cells_keep_their_meaning_below_a_title(tmp_path):
    rows = [
        ["Reviews, March"],
        [],
        ["Day", "At", "Zip", "Text"],
        [date(2026, 3, 1), datetime(2026, 3, 1), 1234, "One_x000D_\nTwo"],  # noqa: DTZ001
        [],
        [None, time(9, 30), 1.5, 42, None, "aside"],
        [None, None, True],
    ]

    def pad(book):
        book["S"]["C4"].number_format = "00000"
        book["S"].merge_cells("A1:D1")

    path = save(tmp_path, pad, [(b'ref="A1:F7"', b'ref="A1:A1"')], S=rows)
    (first, second, third), notes = run(path)

    assert notes == ("The header is in row 3; the rows above it are left out.",)
    assert first["input"] == {
        "Day": "2026-03-01",
        "At": "2026-03-01T00:00:00",
        "Zip": "01234",
        "Text": "One\r\nTwo",
    }
    assert (second["line"], second["output"]) == (6, {"text_out": ["42"]})
    assert [second["input"][key] for key in ("At", "Zip", "column 6")] == ["09:30:00", 1.5, "aside"]
    assert third["error"] == "`Text` has no value."


def test_a_formula_gives_its_result_and_is_never_sent_without_one(tmp_path):
    rows = [["x", "note"], ["=1+1", "#N/A"], ["=2+2"], ["#DIV/0!"], [0.5, "=A5"]]
    path = save(tmp_path, xml=[(b"<f>1+1</f><v />", b"<f>1+1</f><v>2</v>")], S=rows)
    (known, unknown, error, beside), _ = run(path, ("x", "FP32", (-1, 1)), decimal="comma")
    assert (known["output"], known["input"]["note"]) == ({"x_out": [2]}, "#N/A")
    assert unknown["error"].startswith("`x` holds a formula without a result.")
    assert error["error"] == "`x` holds the error #DIV/0!."
    assert (beside["output"], beside["input"]["note"]) == ({"x_out": [0.5]}, "=A5")


def test_a_sheet_is_chosen_only_where_one_alone_fits(tmp_path):
    def hide(book):
        book["Old"].sheet_state = "hidden"

    path = save(tmp_path, hide, About=[["Read me"]], Data=TABLE, Old=[["text"], ["x"]], Empty=[])
    (row,), notes = run(path)
    assert (row["input"], "`Data`" in notes[0]) == ({"id": 1, "text": "Good"}, True)
    assert run(path, sheet="old")[0][0]["input"] == {"text": "x"}

    path = save(tmp_path, March=TABLE, April=TABLE)
    with pytest.raises(BulkError, match=r"sheets `March`, `April`\. Choose one with --sheet"):
        run(path)
    with pytest.raises(BulkError, match="no sheet `May`"):
        run(path, sheet="May")


def test_a_sheet_without_a_header_is_read_by_place(tmp_path):
    path = save(tmp_path, S=[["Title"], ["One"], ["Two"]])
    rows, _ = run(path, header=False, skip_lines=1)
    assert [(row["line"], row["input"]) for row in rows] == [(2, "One"), (3, "Two")]


def test_saving_a_workbook_again_does_not_stop_a_resume_but_editing_it_does(tmp_path):
    infer_file(Mirror(), "m", save(tmp_path, S=TABLE), target := tmp_path / "out.csv")
    path = save(tmp_path, lambda book: setattr(book.properties, "creator", "Other"), S=TABLE)
    assert infer_file(Mirror(), "m", path, target).resumed == 1
    with pytest.raises(BulkError, match="has changed since"):
        infer_file(Mirror(), "m", save(tmp_path, S=[*TABLE, [2, "More"]]), target)
