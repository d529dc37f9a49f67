"""The header's reader, against the `gguf` package's writer and reader."""

import io
import struct
from contextlib import suppress

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.gguf_writer import Type, write
from tritonup.backends.served.vllm import gguf_header
from tritonup.backends.served.vllm.gguf_header import BadFile, why_not_portable

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=30)
TEXTS = st.text(min_size=1, max_size=8)
SINGLE = (st.integers(0, 2**31 - 1), st.floats(width=32, allow_nan=False), st.booleans(), TEXTS)
VALUES = st.one_of(*SINGLE, *(st.lists(kind, min_size=1, max_size=4) for kind in SINGLE))
SHAPES = st.tuples(
    st.sampled_from(sorted(gguf_header.BLOCKS)), st.integers(1, 3), st.integers(1, 2)
)


def packed(kind, rows, blocks):
    return np.ones((rows, blocks * gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), Type(kind)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("gguf") / "model.gguf"


@pytest.fixture(scope="module")
def sound(path):
    values = {"{}.block_count": 2, "tokenizer.ggml.tokens": ["a", "é"], "scores": [0.5, 1.5]}
    values |= {"tokenizer.ggml.eos_token_id": 1, "general.alignment": 32}
    tensors = {"a": packed(2, 2, 1), "b": np.ones(8, np.float32)}
    return write(path, "llama", values, tensors).read_bytes()


def test_each_types_block_is_as_the_gguf_package_has_it_and_it_can_unpack_each():
    for kind, block in gguf_header.BLOCKS.items():
        assert block == gguf.GGML_QUANT_SIZES[kind]
        assert gguf.dequantize(*packed(kind, 2, 1)).shape == (2, block[0])


@SEEDED
@given(st.lists(VALUES, max_size=6), st.lists(SHAPES, min_size=1, max_size=4), st.integers(1, 99))
def test_what_the_gguf_package_writes_is_read_in_pieces_of_any_size(path, values, shapes, piece):
    values = {f"key.{number}": value for number, value in enumerate(values)}
    write(path, "llama", values, {f"t{n}": packed(*shape) for n, shape in enumerate(shapes)})
    stream = io.BytesIO(path.read_bytes())
    header = gguf_header.read(lambda _: stream.read(piece))

    assert header == gguf_header.read_file(path)
    assert header.values == {"general.architecture": "llama", **values}
    assert [(t.name, t.shape[::-1], t.kind, t.start, t.size) for t in header.tensors] == [
        (t.name, tuple(t.shape), t.tensor_type, t.data_offset, t.n_bytes)
        for t in gguf.GGUFReader(path).tensors
    ]


def test_a_file_that_is_cut_at_any_byte_is_said_to_be(path, sound):
    for length in range(len(sound)):
        path.write_bytes(sound[:length])
        with pytest.raises(BadFile, match="cut short"):
            gguf_header.read_file(path)


@settings(SEEDED, max_examples=400)
@given(st.integers(0, 330), st.binary(min_size=1, max_size=8))
def test_a_damaged_header_is_refused_or_can_be_asked_anything(sound, position, damage):
    data = sound[:position] + damage + sound[position + len(damage) :]
    with suppress(BadFile):
        header = gguf_header.read(io.BytesIO(data).read)
        assert header.parts >= 1 and header.head_size >= 0
        assert all(tensor.size >= 0 for tensor in header.tensors)
        assert isinstance(header.token("eos"), str | None)
        assert isinstance(why_not_portable([header]), str | None)


@pytest.mark.parametrize(
    ("start", "says"),
    [
        (b"ggjt" + bytes(20), "not a GGUF file"),
        (struct.pack("<4sIQQ", b"GGUF", 1, 0, 0), "of version 1"),
        (struct.pack(">4sIQQ", b"GGUF", 3, 0, 0), "big-endian"),
        (struct.pack("<4sIQQ", b"GGUF", 3, 2**60, 0), "lists"),
        (struct.pack("<4sIQQQ", b"GGUF", 3, 0, 1, 2**40), "limit of 64 MiB"),
        (struct.pack("<4sIQQQIIQ", b"GGUF", 3, 0, 1, 0, 9, 8, 2**40), "a list has"),
    ],
)
def test_what_cannot_be_a_header_is_refused_without_reading_on(start, says):
    pieces = [start]
    with pytest.raises(BadFile, match=says):
        gguf_header.read(lambda _: pieces.pop())


@pytest.mark.parametrize(("scaling", "refused"), [("yarn", False), ("longrope", True)])
def test_a_rope_scaling_that_the_engine_lacks_is_named_before_a_load(path, scaling, refused):
    write(path, "llama", {"{}.rope.scaling.type": scaling}, {"a": np.ones(8, np.float32)})
    assert (scaling in (why_not_portable([gguf_header.read_file(path)]) or "")) == refused
