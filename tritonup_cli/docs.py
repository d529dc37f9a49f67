"""`tritonup docs`: show a page of the manual."""

import difflib
import re
from pathlib import Path, PurePath
from typing import Annotated

import typer

_HERE = Path(__file__).parent
# A wheel carries the manual inside this package; a checkout has it at its top.
_TOP = _HERE / "manual" if (_HERE / "manual").is_dir() else _HERE.parent
_SECTIONS = ("start", "targets", "guides", "reference", "concepts", "developing")
_READ_IN_ORDER = ("first-deployment", "your-own-model", "first-gpu")


def docs(
    page: Annotated[
        str | None,
        typer.Argument(metavar="[PAGE]", help="A name from the list, or a link from a page."),
    ] = None,
) -> None:
    """Show a page of the manual, or list the pages."""
    if page is None:
        typer.echo(_contents())
        return
    text = _find(page).read_text(encoding="utf-8")
    # Markdown's comments are notes to those who maintain the page.
    typer.echo(re.sub(r"(?m)^ *<!--.*-->\n", "", text), nl=False)


def _pages() -> dict[str, Path]:
    """Each page by its name, section by section."""
    paths = [_TOP / "docs/start" / f"{name}.md" for name in _READ_IN_ORDER]
    paths += [path for one in _SECTIONS for path in sorted((_TOP / "docs" / one).glob("*.md"))]
    paths += [*_TOP.glob("CHANGELOG.md"), *sorted((_TOP / "docs").glob("*.json"))]
    return {path.stem.lower(): path for path in paths}


def _find(page: str) -> Path:
    name = PurePath(page.partition("#")[0]).stem.lower()
    pages = _pages()
    if name in pages:
        return pages[name]
    near = difflib.get_close_matches(name, pages, n=1) or [one for one in pages if name in one]
    hint = f" Did you mean `{near[0]}`?" if name and near else ""
    raise typer.BadParameter(f"There is no page `{page}`.{hint} `tritonup docs` lists the pages.")


def _contents() -> str:
    sections: dict[str, list[str]] = {}
    for name, path in _pages().items():
        first = path.read_text(encoding="utf-8").partition("\n")[0]
        title = first.removeprefix("# ") if path.suffix == ".md" else path.name
        section = path.parent.name if path.parent.name in _SECTIONS else "other"
        sections.setdefault(section.capitalize(), []).append(f"  {name:<22}{title}")
    lines = [line for section, rows in sections.items() for line in (section, *rows)]
    footer = f"Read one with `tritonup docs PAGE`. The files are in {_TOP / 'docs'}."
    return "\n".join([*lines, "", footer])
