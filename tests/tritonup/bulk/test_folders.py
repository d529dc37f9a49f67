"""One row for each file of a folder."""

import io
import os
import shutil
import zipfile

import pytest

from tests.tritonup.bulk.support import Mirror, Talker, records, table
from tritonup.bulk import BulkError, Options, check_file, infer_file
from tritonup.bulk.inputs import documents
from tritonup_cli.inference.many import summary

PNG = b"\x89PNG\r\n\x1a\n\0\0\xff"
LOCK = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'11' * 32}> /U <{'22' * 32}> >>"


def pdf(*pages, trailer=""):
    """Each page has its lines of text, or else only a drawing."""
    font = "/Resources << /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    kids = " ".join(f"{3 + 2 * place} 0 R" for place in range(len(pages)))
    parts = ["<< /Type /Catalog /Pages 2 0 R >>"]
    parts.append(f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} /MediaBox [0 0 600 800] >>")
    for page in pages:
        lines = " ".join(f"({line}) Tj T*" for line in page.splitlines())
        drawn = f"BT /F 12 Tf 14 TL 50 700 Td {lines} ET" if page else "0 0 99 99 re f"
        parts.append(f"<< /Type /Page /Parent 2 0 R {font} /Contents {len(parts) + 2} 0 R >>")
        parts.append(f"<< /Length {len(drawn)} >>\nstream\n{drawn}\nendstream")
    text, index = "%PDF-1.4\n", f"xref\n0 {len(parts) + 1}\n0000000000 65535 f \n"
    for number, part in enumerate(parts, 1):
        index += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{part}\nendobj\n"
    end = f"trailer\n<< /Size {len(parts) + 1} /Root 1 0 R {trailer} >>\nstartxref\n{len(text)}"
    return f"{text}{index}{end}\n%%EOF\n".encode()


def word(*paragraphs):
    space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    body = "".join(f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>" for text in paragraphs)
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        document = f'<w:document xmlns:w="{space}"><w:body>{body}</w:body></w:document>'
        archive.writestr("word/document.xml", document)
    return saved.getvalue()


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def answers(source, target, client=None, **options):
    infer_file(client or Mirror(), "m", source, target, Options(**options))
    return {
        one["input"]["path"]: one.get("error") or next(iter(one["output"].values()))
        for one in records(target)
    }


def test_each_document_gives_its_text_and_hidden_files_are_left_out(tmp_path):
    files = {
        "b.md": "\ufeff# Title\r\nBody é\r\n",
        "a.txt": "Wide é".encode("utf-16"),
        "deep/c.PDF": pdf("One\nTwo", "", "Three"),
        "deep/d.docx": word("First", "Second"),
        **dict.fromkeys((".DS_Store", ".git/HEAD", "~$d.docx", "Thumbs.db", "deep/._c.PDF"), "x"),
    }
    folder = fill(tmp_path / "docs", files)
    (folder / "deep/up").symlink_to(folder)
    assert list(answers(folder, tmp_path / "out.jsonl").items()) == [
        ("a.txt", ["Wide é"]),
        ("b.md", ["# Title\nBody é"]),
        ("deep/c.PDF", ["One\nTwo\n\nThree"]),
        ("deep/d.docx", ["First\n\nSecond"]),
    ]


BAD_FILES = {
    "scan.pdf": (pdf("Cover sheet", "", ""), "no text on 2 of its 3 pages"),
    "locked.pdf": (pdf("Secret", trailer=LOCK), "needs a password"),
    "cut.pdf": (pdf("One")[:40], "is damaged"),
    "locked.docx": (b"\xd0\xcf\x11\xe0\0\0", "damaged, or needs a password"),
    "old.doc": (b"\xd0\xcf\x11\xe0\0\0", "not plain text"),
    "western.txt": ("café".encode("cp1252"), "--encoding cp1252"),
    "empty.txt": (b"", "is empty"),
    "blank.txt": (b" \n", "has no text"),
    "photo.png": (PNG, "is an image, and `m` takes a document"),
    "labels.csv": (b"a,b\n", "is a table"),
    "huge.txt": (b"x" * 2001, "larger than the limit"),
}


def test_a_file_without_usable_text_fails_alone_and_the_check_foresees_it(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MOST_BYTES", 2000)
    folder = fill(tmp_path / "docs", {name: one[0] for name, one in BAD_FILES.items()})
    fill(folder, {"z.txt": "Good"})
    (folder / "link.txt").symlink_to("nowhere")
    os.mkfifo(folder / "pipe")

    found = check_file(Mirror().signature("m"), "m", folder, tmp_path / "out.jsonl")
    got = answers(folder, tmp_path / "out.jsonl")

    assert (found.total, found.to_send) == (len(BAD_FILES) + 3, 1)
    assert found.first_unfit == "blank.txt: The file has no text."
    assert [name for name, (_, cause) in BAD_FILES.items() if cause not in got[name]] == []
    assert (got["z.txt"], "leads nowhere" in got["link.txt"]) == (["Good"], True)


@pytest.mark.parametrize(("input", "name"), [("image", "a.JPG"), ("audio", "a.wav")])
def test_media_are_sent_as_bytes_and_never_copied_to_the_output(tmp_path, input, name):
    folder = fill(tmp_path / "in", {name: PNG, "notes.txt": "Hello"})
    client = Mirror((input, "BYTES", (-1, 1)))
    infer_file(client, "m", folder, tmp_path / "out.csv")
    header, sent, notes = table(tmp_path / "out.csv")
    assert [request[input].item() for request in client.requests] == [PNG]
    assert (header, sent[:2]) == (["line", "path", f"{input}_out", "error"], ["1", name])
    assert "is a document" in notes[-1]


def test_a_pattern_or_one_document_is_an_input_too(tmp_path):
    fill(tmp_path, {"in/a.pdf": pdf("A"), "in/b.txt": "B", "in/c/d.pdf": pdf("D"), "[x].txt": "X"})
    assert list(answers(tmp_path / "in/**/*.pdf", tmp_path / "1")) == ["a.pdf", "c/d.pdf"]
    assert list(answers(tmp_path / "in/*", tmp_path / "2")) == ["a.pdf", "b.txt"]
    prompt = "{path} says {text}"
    assert answers(tmp_path / "in/a.pdf", tmp_path / "3", Talker(), prompt=prompt) == {
        "a.pdf": "a.pdf says A"
    }
    assert infer_file(Mirror(), "m", tmp_path / "[x].txt", tmp_path / "4").done == 1


@pytest.mark.parametrize(
    ("pattern", "options", "message"),
    [
        ("*.md", {}, "No file matches"),
        ("*.csv", {}, "has only tables, such as a.csv"),
        ("*.txt", {"keep": ["text"]}, "no column `text` to keep.*`path`"),
        ("*.txt", {"columns": {"text": "x"}}, "leave out the options for tables"),
        ("*.txt", {"prompt": "{body}"}, "The prompt has {body}, and the row has `path`, `text`"),
    ],
)
def test_what_cannot_be_a_row_for_each_file_is_refused(tmp_path, pattern, options, message):
    fill(tmp_path, {"a.csv": "text\n1\n", "b.csv": "text\n2\n", "c.txt": "C"})
    with pytest.raises(BulkError, match=message):
        infer_file(Mirror(), "m", tmp_path / pattern, None, Options(**options))


@pytest.fixture
def stopped(tmp_path):
    """A folder whose output, inside it, has rows for b and d, and a part of one for f."""
    folder = fill(tmp_path / "docs", {f"{name}.txt": name for name in "bdfh"})
    infer_file(Mirror(), "m", folder, target := folder / "out.jsonl")
    lines = target.read_bytes().splitlines(keepends=True)
    target.write_bytes(b"".join(lines[:2]) + lines[2][:35])
    return folder, target


def test_files_may_come_and_go_before_a_resume(stopped):
    folder, target = stopped
    fill(folder, {"a.txt": "new", "h.txt": "edited"})
    (folder / "d.txt").unlink()
    (folder / "f.txt").unlink()
    found = check_file(Mirror().signature("m"), "m", folder, target)
    assert (found.total, found.done) == (4, 2)
    assert found.notes == (
        "Adding 1 new file to the earlier run.",
        "Leaving out 1 file that went away unprocessed.",
    )

    expected = {"b.txt": ["b"], "d.txt": ["d"], "a.txt": ["new"], "h.txt": ["edited"]}
    assert list(answers(folder, target).items()) == list(expected.items())

    fill(folder, {"c.txt": "later"})
    assert answers(folder, target, client := Mirror()) == expected | {"c.txt": ["later"]}
    assert [one["line"] for one in records(target)] == [1, 2, 3, 4, 5]
    assert [request["text"].tolist() for request in client.requests] == [[[b"later"]]]


def test_an_inbox_may_be_emptied_and_filled_again(tmp_path):
    inbox, target = fill(tmp_path / "inbox", {"b.txt": "old"}), tmp_path / "out.jsonl"
    answers(inbox, target)
    (inbox / "b.txt").unlink()
    fill(inbox, {"a.txt": "new"})
    assert list(answers(inbox, target).items()) == [("b.txt", ["old"]), ("a.txt", ["new"])]


def test_pdfs_with_some_scanned_pages_are_counted_and_named(tmp_path):
    mixed, with_a_blank_page = (
        pdf("One", "", "Two"),
        pdf("One", "\n", "Two").replace(b"() Tj", b"     "),
    )
    folder = fill(tmp_path / "in", {"a.pdf": mixed, "b.pdf": with_a_blank_page, "c.pdf": mixed})
    target = tmp_path / "out.jsonl"
    found = check_file(Mirror().signature("m"), "m", folder, target)
    done = infer_file(Mirror(), "m", folder, target)
    assert (found.warnings, done.failed) == (done.warnings, 0)
    assert "are left out of 2 PDFs: `a.pdf`, `c.pdf`." in summary(done, target)
    assert infer_file(Mirror(), "m", folder, target).warnings == ()


def test_the_note_of_a_deleted_output_is_no_document(stopped):
    folder, target = stopped
    target.unlink()
    fill(folder, {"b.txt.resume": "Mine"})
    assert list(answers(folder, target)) == ["b.txt", "b.txt.resume", "d.txt", "f.txt", "h.txt"]


def test_a_copy_of_the_folder_resumes(stopped, tmp_path):
    copy = shutil.copytree(stopped[0], tmp_path / "copy", copy_function=shutil.copyfile)
    assert infer_file(Mirror(), "m", copy, copy / "out.jsonl").resumed == 2


def test_a_row_is_not_left_to_stand_for_a_file_that_has_changed(stopped, tmp_path):
    folder, target = stopped
    with pytest.raises(BulkError, match=r"b\.txt has changed"):
        infer_file(Mirror(), "m", fill(tmp_path / "other", {"b.txt": "another"}), target)
    fill(folder, {"d.txt": "D"})
    os.utime(folder / "d.txt", (1, 1))
    with pytest.raises(BulkError, match=r"d\.txt has changed since its row was written"):
        infer_file(Mirror(), "m", folder, target)
    (folder / "d.txt").rename(folder / "d2.txt")
    assert answers(folder, target)["d2.txt"] == ["D"]
