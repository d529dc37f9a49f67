"""The backend's log-probabilities, in OpenAI's two shapes."""

import json
from typing import Any, NamedTuple

from tritonup.openai.upstream import Piece

_LEAST = -9999.0  # OpenAI's figure for a token that cannot come. JSON has no infinity.


class Token(NamedTuple):
    text: str
    logprob: float
    best: list[tuple[str, float]]


def tokens_of(piece: Piece, alternatives: int) -> list[Token]:
    tokens = []
    for candidates in json.loads(piece.logprobs or "null") or ():
        # The token that was drawn comes first.
        found = [(c["decoded_token"] or "", max(_LEAST, c["logprob"])) for c in candidates.values()]
        tokens.append(Token(*found[0], sorted(found, key=lambda one: -one[1])[:alternatives]))
    if tokens and piece.finish == "stop" and not piece.text.endswith(tokens[-1].text or "\0"):
        tokens.pop()  # The token that ended the answer is no part of it.
    return tokens


def for_chat(tokens: list[Token]) -> dict[str, Any]:
    def entry(text: str, logprob: float) -> dict[str, Any]:
        whole = "\ufffd" not in text  # The backend gives part of a character as this sign.
        return {"token": text, "logprob": logprob, "bytes": list(text.encode()) if whole else None}

    content = [
        entry(token.text, token.logprob) | {"top_logprobs": [entry(*one) for one in token.best]}
        for token in tokens
    ]
    return {"content": content, "refusal": None}


def for_completion(tokens: list[Token], offset: int) -> dict[str, Any]:
    offsets = []
    for token in tokens:
        offsets.append(offset)
        offset += len(token.text)
    return {
        "tokens": [token.text for token in tokens],
        "token_logprobs": [token.logprob for token in tokens],
        "top_logprobs": [dict(token.best) | {token.text: token.logprob} for token in tokens],
        "text_offset": offsets,
    }
