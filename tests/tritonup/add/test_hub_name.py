from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritonup.add.draft import AddError
from tritonup.add.hub_name import HubName, parse_hub_name
from tritonup.add.names import name_from, require_valid

SITE = "https://huggingface.co"


@pytest.mark.parametrize(
    ("source", "meant"),
    [
        ("gpt2", ("gpt2",)),
        (" “a/b.c”\n", ("a/b.c",)),
        ("a/b@refs/pr/3", ("a/b", "refs/pr/3")),
        ("a/b:Q4_K_M@v1", ("a/b", "v1", "", "Q4_K_M")),
        ("a/b@v1:Q4_K_M", ("a/b", "v1", "", "Q4_K_M")),
        ("a/b/q/m.gguf", ("a/b", None, "q/m.gguf")),
        (f"{SITE}/a/b/?library=transformers#usage", ("a/b",)),
        (f"{SITE}/a/b.git", ("a/b",)),
        ("git@hf.co:a/b", ("a/b",)),
        ("hf://a/b@v1", ("a/b", "v1")),
        ("hf.co/a/b:Q8_0", ("a/b", None, "", "Q8_0")),
        (f"{SITE}/gpt2/tree/main", ("gpt2", "main")),
        (f"{SITE}/a/tree", ("a/tree",)),
        (f"{SITE}/a/raw/tree/main", ("a/raw", "main")),
        (f"{SITE}/a/b/tree/refs%2Fpr%2F3", ("a/b", "refs/pr/3")),
        (f"{SITE}/a/b/commit/abc123", ("a/b", "abc123")),
        (f"{SITE}/a/b/discussions/7", ("a/b",)),
        (f"{SITE}/a/b/blob/v1/config.json", ("a/b", "v1")),
        (f"{SITE}/a/b/resolve/main/m.Q4_0.gguf?download=true", ("a/b", "main", "m.Q4_0.gguf")),
    ],
)
def test_a_name_is_read_as_it_is_pasted(source, meant):
    assert parse_hub_name(source) == HubName(*meant)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "is not a model's name"),
        ("a/b@", "is not a model's name"),
        ("a/b/c", "is not a model's name"),
        ("a/b/../../c.gguf", "is not a model's name"),
        ("a" * 10**6, "limit of 2,000"),
        (f"{SITE}/datasets/a/b", "Hugging Face's datasets"),
        (f"{SITE}/a/b/blob/main/onnx/model.onnx", "leads to `onnx/model.onnx` inside a/b"),
        (f"{SITE}/a/b/tree/main/small", "leads to `small` inside a/b"),
        ("https://me:secret@example.invalid/a/b", "^That address is not on huggingface.co"),
    ],
    ids=lambda value: value[:40],
)
def test_anything_else_is_refused(source, cause):
    with pytest.raises(AddError, match=cause):
        parse_hub_name(source)


@given(st.lists(st.sampled_from([SITE, *"/@:%.? a\0é", "tree", "blob", ".gguf"])).map("".join))
def test_any_text_gives_a_plain_repository_or_a_message(source):
    with suppress(AddError):
        repository = parse_hub_name(source).repository
        assert repository.count("/") <= 1
        assert not set(repository) & set("@:%? \0é")


@given(st.text())
def test_any_title_gives_a_valid_name(title):
    name = name_from(title)
    assert require_valid(name) == name
