"""What can be said of the examples without a deployment."""

import re

import pytest

from tests.docs.blocks import PAGES, RUN, SHOWN, all_steps, blocks, steps
from tests.docs.tours import TOURS, tour
from tests.docs.usage import faults

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_every_block_says_what_it_is_and_every_marker_has_its_block(page):
    found = list(blocks(page.name, page.read_text()))
    assert [str(block) for block in found if block.language not in (*RUN, *SHOWN)] == []
    assert page.read_text().count("```") == 2 * len(found)
    markers = re.findall(r"(?m)^ *<!-- *not run", page.read_text())
    assert len(markers) == sum(bool(block.not_run) for block in found)


@pytest.mark.integration
@each_page
def test_every_command_and_flag_exists_whether_it_is_run_or_not(page):
    markdown, wrong = page.read_text(), []
    for step in steps(page.name, markdown):
        if step.language == "python":
            compile(step.text, str(step), "exec")
        elif not step.file:
            wrong += [f"{step}: {fault}" for fault in faults(step.text)]
    for span in re.findall(r"`([^`]+)`", re.sub(r"(?s)```.*?```", "", markdown)):
        if re.match(r"(tritonup|pulumi|make)\s", span):
            wrong += [f"`{span}`: {fault}" for fault in faults(span)]
    assert wrong == []


@pytest.mark.integration
@pytest.mark.parametrize(
    ("command", "fault"),
    [
        ("tritonup statu", "no command tritonup statu"),
        ("A=1 tritonup infer m 'a --b' --colum x  # --c", "tritonup infer has no --colum"),
        (
            'echo "$(pulumi stack output --show-secret)" | cat',
            "pulumi stack output has no --show-secret",
        ),
        ("tests/rig/run pulumi stack new x", "no command pulumi stack new"),
        ("pulumi config set --stack x --secret budget 3", "no setting budget"),
        ("make setup && make tests", "no target tests"),
        (".venv/bin/python -m benchmarks.none", "no module benchmarks.none"),
        ("python \\\n examples/none.py", "no file examples/none.py"),
    ],
)
def test_a_wrong_command_is_noticed(command, fault):
    assert faults(command) == [fault]


def test_a_block_is_run_unless_it_says_why_not():
    markdown = (
        "```sh\n# note\none |\n  two\n```\n<!-- not run: slow -->\n```sh\nthree\n```\n"
        "<!-- not run: `five`, which is slow -->\n```sh\nfour\nfive x\n```\n"
        "```console\n$ six\n7\n```"
    )
    assert [(one.line, one.text, bool(one.not_run)) for one in steps("a.md", markdown)] == [
        *((3, "one |\n  two", False), (8, "three", True), (12, "four", False)),
        *((13, "five x", True), (16, "six", True)),
    ]


def test_a_block_that_the_page_says_to_save_is_a_step():
    markdown = "Save this\nas `a/b.txt`:\n\n```text\nsaved\n```\n\n```text\nshown\n```"
    assert [(one.file, one.text) for one in steps("a.md", markdown)] == [("a/b.txt", "saved\n")]


def test_every_step_without_a_reason_is_in_one_tour():
    toured = [step for name in TOURS for step in tour(name)]
    assert sorted(toured, key=str) == sorted((s for s in all_steps() if not s.not_run), key=str)
