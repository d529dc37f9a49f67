import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tritonup.check.support.build import write
from tritonup.repository.requirements import parse_requirement, scan_requirements


def scan(folder, text, **others):
    write(folder, {"requirements.txt": text, **others})
    findings = []
    lines = scan_requirements(folder / "requirements.txt", findings)
    return [line.text for line in lines], findings


def test_lines_come_out_the_same_however_they_were_written(tmp_path):
    text = (
        "\ufeff# A note\r\n\r\n  pillow >= 10  # why\r\n"
        "numpy==1.26.4 \\\r\n    --hash=sha256:00 \\\r\n    --hash=sha256:11\r\n"
        "-r base\r\n--extra-index-url https://example.com/simple\r\n"
        "git+https://example.com/a.git#egg=a\r\nb @ https://example.com/b.whl"
    )
    assert scan(tmp_path, text, base=b"torch # caf\xe9") == (
        [
            *("pillow>=10", "numpy==1.26.4", "torch"),
            "--extra-index-url https://example.com/simple",
            "git+https://example.com/a.git#egg=a",
            "b @ https://example.com/b.whl",
        ],
        [],
    )


@pytest.mark.parametrize(
    "line",
    [
        "-e .",
        "./lib",
        "a-1-py3-none-any.whl",
        "a @ file:///a",
        "numpy=1.26",
        "pip install a",
        "-t /",
    ],
)
def test_what_a_server_cannot_install_is_refused_at_its_line(tmp_path, line):
    lines, (finding,) = scan(tmp_path, f"numpy\n{line}\ntorch")
    assert (lines, finding.line, finding.severity) == (["numpy", "torch"], 2, "error")


def test_a_token_in_a_wrong_line_is_not_repeated(tmp_path):
    _, (finding,) = scan(tmp_path, "-e git+https://made-up-token@example.com/a.git")
    assert "made-up-token" not in str(finding)


@pytest.mark.parametrize(("name", "says"), [("gone", "There is no file"), ("loop", "itself")])
def test_a_broken_include_is_named(tmp_path, name, says):
    _, (finding,) = scan(tmp_path, f"-r {name}", loop="-r requirements.txt")
    assert says in finding.cause


@given(
    st.lists(st.sampled_from([*"a1=<@;[]\\#- \n\t", "-r ", "://"]) | st.text(max_size=1)).map(
        "".join
    )
)
def test_any_text_gives_single_lines_that_are_read_back_unchanged(tmp_path_factory, text):
    folder = tmp_path_factory.getbasetemp() / "requirements"
    lines, _ = scan(folder, text)
    assert scan(folder, "\n".join(lines)) == (lines, [])


def test_only_a_named_package_is_a_requirement():
    assert parse_requirement("Pillow[avif]>=10").name == "Pillow"
    assert parse_requirement("--pre") is parse_requirement("https://example.com/a.whl") is None
