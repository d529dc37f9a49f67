"""`tritonup docs`, and the pages that messages, stack files and examples send the user to."""

import re
import subprocess
import sys
import zipfile

import pytest
from typer.testing import CliRunner

from tests.docs.blocks import PAGES
from tests.support.environment import BIN, CHECKOUT
from tritonup_cli.main import build_app

_SOURCE = ("infra", "provisioning", "tritonup", "tritonup_cli")
_COPIED = ("stacks", "examples", "model_repository")


def docs(*words):
    return CliRunner().invoke(build_app("docs"), ["docs", *words], env={"COLUMNS": "200"})


def found(pattern, folders):
    """What the pattern captures in the folders' files, also across a string's line break."""
    files = [path for one in folders for path in (CHECKOUT / one).rglob("*") if path.is_file()]
    texts = [path.read_text(errors="replace") for path in files if path.suffix != ".pyc"]
    joined = [re.sub(r'"\n\s*f?"', "", text) for text in texts]
    return {one for text in joined for one in re.findall(pattern, text)}


def cited():
    pages = found(r"`tritonup docs ([a-z][^`\s]*)", (*_SOURCE, *_COPIED, "docs"))
    assert {"settings", "sagemaker", "reap"} <= pages
    return sorted(pages)


def test_the_list_has_every_page_under_a_name_of_its_own():
    listed = re.findall(r"(?m)^  (\S+)", docs().output)
    expected = [page.stem.lower() for page in PAGES if page.name != "README.md"]
    assert sorted(listed) == sorted([*expected, "sagemaker-iam"])


@pytest.mark.parametrize("name", ["ssh", "SSH", "docs/ssh.md", "../targets/ssh.md#logging-in"])
def test_a_page_is_found_by_its_name_or_by_a_link_to_it(name):
    title = (CHECKOUT / "docs/targets/ssh.md").read_text().splitlines()[0]
    assert docs(name).output.startswith(f"{title}\n")


def test_notes_to_maintainers_are_left_out():
    assert "<!--" in (CHECKOUT / "docs/reference/settings.md").read_text()
    assert "<!--" not in docs("settings").output


@pytest.mark.parametrize(
    ("typed", "meant"), [("setings", "settings"), ("limits", "spending-limits")]
)
def test_a_wrong_name_gets_the_nearest_one(typed, meant):
    result = docs(typed)
    assert result.exit_code == 2
    assert f"Did you mean `{meant}`?" in result.output


def test_every_cited_page_exists():
    assert [page for page in cited() if docs(page).exit_code] == []


def test_a_page_is_cited_by_its_path_only_in_a_docstring_and_then_exists():
    path = r"(?<![\w/])docs/[\w/-]+\.md"
    assert found(path, _COPIED) == set()
    assert found(rf'(?m)^(?! *""").*({path})', _SOURCE) == set()
    assert [one for one in found(path, _SOURCE) if not (CHECKOUT / one).exists()] == []


@pytest.mark.integration
def test_the_wheel_shows_every_cited_page(tmp_path):
    build = [BIN / "uv", "build", "-q", "--wheel", "--out-dir", tmp_path, CHECKOUT]
    subprocess.run(build, check=True, timeout=600)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "installed")
    script = "import sys, tritonup_cli.docs as d\nfor page in (None, *sys.argv[1:]): d.docs(page)"
    shown = subprocess.check_output(
        [sys.executable, "-c", script, *cited()], cwd=tmp_path / "installed", text=True, timeout=60
    )
    assert f"The files are in {tmp_path}/installed/tritonup_cli/manual/docs." in shown
    assert shown.endswith("".join(docs(page).output for page in cited()))
