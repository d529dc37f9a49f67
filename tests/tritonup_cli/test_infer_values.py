"""What `infer` makes of several texts and of files, and how it shows an answer."""

import numpy as np
import pytest
import typer

from tritonup.client import Signature, TensorSpec
from tritonup.client.values import parse_value
from tritonup.errors import InferenceError
from tritonup_cli.inference import files
from tritonup_cli.inference.one import typed_value
from tritonup_cli.inference.readable import readable


def takes(*names, datatype="BYTES", batch=3):
    specs = tuple(TensorSpec(name, datatype, (-1, 1)) for name in names)
    return Signature("m", specs, (), batched=True, max_batch_size=batch)


def sent(folder, signature, content):
    (path := folder / "file").write_bytes(content)
    values = []
    files.ask_each([path], signature, values.append, as_json=False)
    [tensor] = parse_value(signature, *values).values()
    return tensor.item()


def test_a_query_goes_with_each_of_its_documents():
    tensors = typed_value(takes("query", "document"), ["q", "a", "{b"])
    assert {name: rows.tolist() for name, rows in tensors.items()} == {
        "query": [[b"q"], [b"q"]],
        "document": [[b"a"], [b"{b"]],
    }


@pytest.mark.parametrize(
    ("signature", "count", "cause"),
    [
        (takes("text"), 4, "in quotes"),
        (takes("a", "b", datatype="FP32"), 2, "give one VALUE"),
        (takes("query", "document"), 5, "give 2 to 4 texts"),
        (takes("a", "b", "c", batch=0), 2, "give 3 texts"),
    ],
)
def test_texts_that_fit_no_input_are_refused(signature, count, cause):
    with pytest.raises(typer.BadParameter, match=cause):
        typed_value(signature, ["word"] * count)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("image", b"P5 1 1 99\n\n"),
        ("audio", b"\xff\xfeab"),
        ("blob", b"\0\1\n"),
        ("blob", b"\xd8\n"),
    ],
)
def test_a_file_that_is_not_text_keeps_every_byte(tmp_path, name, content):
    assert sent(tmp_path, takes(name), content) == content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_file_is_its_text_however_it_was_saved(tmp_path, encoding):
    assert sent(tmp_path, takes("text"), "café\r\n".encode(encoding)) == "café".encode()
    assert sent(tmp_path, takes("x", datatype="FP32"), "[2.5]".encode(encoding)) == 2.5


def test_a_file_that_cannot_be_sent_is_named(tmp_path):
    with (large := tmp_path / "large").open("wb") as file:
        file.truncate(files.MOST_BYTES + 1)
    for path, cause in ((large, "256 MiB"), (tmp_path, "a folder"), (tmp_path / "x", "No such")):
        with pytest.raises(InferenceError, match=cause):
            files.require_sendable(path)
    with pytest.raises(InferenceError, match="takes no file's bytes"):
        sent(tmp_path, takes("x", datatype="FP32"), b"\xff\xd8\xff\0")


def test_a_long_vector_shows_its_start_and_a_short_one_all():
    tensors = {"e": np.arange(384, dtype=np.float32)[None] / 3, "y": np.float32([[0.1, 2]])}
    assert list(readable(tensors, lambda _: ())) == [
        "e: [[0, 0.3333, 0.6667, 1, ...]]  (1 x 384 numbers; --json prints all)",
        "y: [[0.1, 2.0]]",
    ]


@pytest.mark.parametrize(
    ("names", "shown"),
    [
        (["no", "yes"], ["probs:", "  0.7500  yes", "  0.2500  no"]),
        (["yes", "no"], ["probs: [[0.25, 0.75]]"]),
        (["no", "yes", "maybe"], ["probs: [[0.25, 0.75]]"]),
    ],
)
def test_labels_are_shown_only_if_they_agree_with_the_server(names, shown):
    tensors = {"probs": np.float32([[0.25, 0.75]]), "label": np.array([[b"yes"]], dtype=object)}
    assert list(readable(tensors, lambda _: names)) == [*shown, 'label: [["yes"]]']
