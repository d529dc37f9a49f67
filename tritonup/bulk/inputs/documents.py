"""What a model gets from one file: a document's text, or the bytes of an image or a sound."""

import io
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Literal

from tritonup.errors import InferenceError
from tritonup.text import STRAY_BYTE, marked_encoding

Kind = Literal["document", "image", "audio", "table"]
MOST_BYTES = 256 << 20
_SUFFIXES: dict[Kind, str] = {
    "image": ".jpg .jpeg .png .webp .gif .bmp .tif .tiff .heic .avif",
    "audio": ".wav .mp3 .m4a .flac .ogg .oga .opus .webm .aac .mp4",
    "table": ".csv .tsv .tab .jsonl .ndjson .xlsx .xlsm .xls .parquet",
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_EXPORT = "Save it as plain text, PDF or .docx."


def kind_of(path: Path) -> Kind:
    return _KINDS.get(path.suffix.lower(), "document")


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InferenceError(f"The file is larger than the limit of {MOST_BYTES >> 20} MiB.")
        content = path.read_bytes()
    except OSError as error:
        raise InferenceError(f"Cannot read the file: {error.strerror}.") from None
    if not content:
        raise InferenceError("The file is empty.")
    return content


def read_text(path: Path, encoding: str | None) -> tuple[str, int]:
    """The text, and how many pages show something but have no text."""
    content, suffix, unread = read_bytes(path), path.suffix.lower(), 0
    if suffix == ".pdf" or content.startswith(b"%PDF-"):
        text, unread = _pdf(content)
    else:
        text = _word(content) if suffix == ".docx" else _plain(content, encoding)
    # No one sees these differences, yet they change a language model's answer.
    if not (text := text.replace("\r\n", "\n").replace("\r", "\n").strip()):
        raise InferenceError("The file has no text.")
    return text, unread


def _plain(content: bytes, encoding: str | None) -> str:
    encoding = marked_encoding(content) or encoding or "utf-8"
    try:
        text = content.decode(encoding, "surrogateescape")
    except UnicodeError:
        text = "\0"
    except LookupError:
        raise InferenceError(f"There is no encoding `{encoding}`. Try utf-8 or cp1252.") from None
    if "\0" in text or text.startswith("{\\rtf"):
        raise InferenceError(f"The file is not plain text. {_EXPORT}")
    if STRAY_BYTE.search(text):
        raise InferenceError(
            f"The file is not {encoding} text. Save it as UTF-8, or name the files' encoding, "
            "such as --encoding cp1252."
        )
    return text


def _pdf(content: bytes) -> tuple[str, int]:
    import pypdfium2

    pages, unread = [], 0
    try:
        with closing(pypdfium2.PdfDocument(content)) as document:
            for page in document:
                with closing(page), closing(page.get_textpage()) as words:
                    pages.append(words.get_text_range().strip())
                    unread += not pages[-1] and next(page.get_objects(), None) is not None
    except pypdfium2.PdfiumError as error:
        if "password" in str(error).lower():
            raise InferenceError("The PDF needs a password. Save a copy without one.") from None
        raise InferenceError(f"The PDF is damaged, so export it again. {error}") from None
    # A scan with a typed cover sheet must not pass for that sheet alone.
    if (blank := pages.count("")) > len(pages) / 2:
        raise InferenceError(
            f"The PDF has no text on {blank} of its {len(pages)} pages, so it is probably a scan. "
            "Add its text first, with an OCR program such as OCRmyPDF."
        )
    # PDFium joins a word that was split at a line's end, and leaves this mark at the hyphen.
    return "\n\n".join(filter(None, pages)).replace("\ufffe", "-"), unread


def _word(content: bytes) -> str:
    import docx2txt

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            size = sum(one.file_size for one in archive.infolist() if one.filename.endswith(".xml"))
        if size > MOST_BYTES:
            raise InferenceError(f"The file unpacks to over the limit of {MOST_BYTES >> 20} MiB.")
        return str(docx2txt.process(io.BytesIO(content)))
    except InferenceError:
        raise
    except Exception:  # Zip, zlib and XML each have errors of their own.
        raise InferenceError(f"The Word file is damaged, or needs a password. {_EXPORT}") from None
