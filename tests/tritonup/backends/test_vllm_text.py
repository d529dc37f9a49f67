from hypothesis import given
from hypothesis import strategies as st

from tritonup.backends.served.vllm.text import TextStream

TEXT = st.text("ab é日🙂", max_size=12)
SIZES = st.lists(st.integers(1, 3), min_size=1, max_size=4)


def decode(tokens):
    """Tokens are runs of bytes here. Like SentencePiece, this drops the first space."""
    return b"".join(tokens).decode(errors="replace").removeprefix(" ")


def split(text, sizes):
    data, tokens = text.encode(), []
    while data:
        size = sizes[len(tokens) % len(sizes)]
        tokens.append(data[:size])
        data = data[size:]
    return tokens


def pieces(stream, tokens):
    taken = []
    for token in tokens:
        stopped = stream.add(token)
        taken.append(stream.take())
        if stopped:
            break
    stream.end()
    return [*taken, stream.take()]


@given(TEXT, TEXT, SIZES)
def test_the_pieces_add_up_to_the_text_wherever_tokens_cut_its_characters(prompt, text, sizes):
    stream = TextStream(decode, split("Q" + prompt, sizes))
    assert "".join(pieces(stream, split(text, sizes))) == text


@given(TEXT, st.text("ab日", min_size=1, max_size=3), SIZES, st.booleans())
def test_nothing_past_a_stop_string_is_ever_sent(text, stop, sizes, keep):
    stream = TextStream(decode, [b"Q"], [stop], keep_stop=keep)
    before, found, _ = text.partition(stop)
    assert "".join(pieces(stream, split(text, sizes))) == before + found * keep


def test_text_is_held_back_only_while_it_might_be_a_stop_string():
    stream = TextStream(decode, [b"Q"], ["END"])
    assert pieces(stream, [b"a", b"bE", b"N", b"x", b"E"]) == ["a", "b", "", "ENx", "", "E"]


def test_a_character_cut_off_by_the_token_limit_ends_as_a_replacement():
    assert pieces(TextStream(decode, [b"Q"]), [b"a\xe6"]) == ["a", "\ufffd"]
