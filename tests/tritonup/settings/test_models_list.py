import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tritonup.settings.models_list import ModelsList, NotEditable

AROUND = "# é\nconfig:\n  p:target: local  # here\n{}\n  # the cap\n  p:budgetUsd: 14\n"
FORMS = [
    ("  p:models:\n    - a\n    - b  # b", "  p:models:\n    - a\n    - b  # b\n    - new"),
    ("  p:models:\n  - a\n\n  # - c", "  p:models:\n  - a\n  - new\n\n  # - c"),
    ("  models:  # mine\n      -   'a'", "  models:  # mine\n      -   'a'\n      -   new"),
    ("  p:models: [a, b]  # [x]", "  p:models: [a, b, new]  # [x]"),
    ('  "p:models": [ "a" ]', '  "p:models": [ "a", new ]'),
    (
        "  p:models: [\n    a,  # a\n    b  # b\n  ]",
        "  p:models: [\n    a,  # a\n    b, new  # b\n  ]",
    ),
    ("  p:models: a", "  p:models: a,new"),
    ("  p:models: newer, renew  # two", "  p:models: newer, renew, new  # two"),
    ('  p:models: "a,b"', '  p:models: "a,b,new"'),
    ("""  p:models: '["a","b"]'""", """  p:models: '["a","b","new"]'"""),
    ("  p:models: >-\n    a,\n    b", "  p:models: >-\n    a,\n    b,new"),
    ("  p:models: []", "  p:models: [new]"),
]
SAVED = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: f"\ufeff{text}".encode("utf-16-be"),
}


def read(folder, content):
    (path := folder / "Pulumi.s.yaml").write_bytes(content)
    return ModelsList.read(path, "p")


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize(("without", "with_it"), FORMS)
def test_a_name_comes_and_goes_and_no_other_byte_changes(tmp_path, without, with_it, save):
    before, after = save(AROUND.format(without)), save(AROUND.format(with_it))
    assert read(tmp_path, before).adding("new") == after
    assert read(tmp_path, after).removing("new") == before


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("\n    - a  # gone\n    # b\n    - b\n    - a", "\n    # b\n    - b"),
        ("  # only\n    - a", " []  # only"),
        (" [a, b]", " [b]"),
        (" [a,  # stays\n    b]", " [# stays\n    b]"),
        (" a,a.b", " a.b"),
        (" a", " []"),
    ],
)
def test_a_name_leaves_any_place_of_a_list_that_ends_the_file(tmp_path, before, after):
    start = "config:\n  p:models:"
    assert read(tmp_path, f"{start}{before}".encode()).removing("a").decode() == start + after


@pytest.mark.parametrize(
    "lines",
    [
        "  p:models:\n    secure: v1:abc",
        "  p:appExclude: &both [a]\n  p:models: *both",
        "  p:models: &both [a]\n  p:appExclude: *both",
        "  <<: {models: [a]}",
    ],
)
def test_a_secret_or_shared_list_is_left_alone(tmp_path, lines):
    with pytest.raises(NotEditable, match=r"Pulumi\.s\.yaml"):
        read(tmp_path, AROUND.format(lines).encode()).adding("new")


def test_a_file_without_the_list_gets_none(tmp_path):
    with pytest.raises(NotEditable):
        read(tmp_path, b"").adding("new")


names = st.sampled_from(["no", "null", "1e3", "007", "2024-01-01", "0x1F"]) | st.from_regex(
    r"[A-Za-z0-9][A-Za-z0-9._-]{0,8}", fullmatch=True
)


@given(st.lists(names, min_size=2, max_size=5, unique=True), st.booleans(), st.data())
def test_any_name_stays_text_and_any_name_can_leave(tmp_path_factory, listed, flow, data):
    folder, (*old, new) = tmp_path_factory.getbasetemp(), listed
    content = yaml.safe_dump({"config": {"p:models": old}}, default_flow_style=flow).encode()
    content = read(folder, content).adding(new)
    assert yaml.safe_load(content)["config"]["p:models"] == listed
    gone = data.draw(st.sampled_from(listed))
    left = yaml.safe_load(read(folder, content).removing(gone))["config"]["p:models"]
    assert left == [name for name in listed if name != gone]
