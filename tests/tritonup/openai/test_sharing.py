import asyncio

import numpy as np

from tritonup.openai.sharing import Sharing


def together(*requests, leaving=None):
    """Each request is a key and its rows, a byte each. Returns the answers and the calls."""
    calls = []

    async def send(columns):
        calls.append(b"".join(columns[0]))
        if b"!" in columns[0]:
            raise ValueError
        return np.array(columns[0])

    async def main():
        sharing = Sharing()
        asked = (sharing.run(key, 4, send, [[bytes([b]) for b in rows]]) for key, rows in requests)
        tasks = list(map(asyncio.create_task, asked))
        await asyncio.sleep(0)
        if leaving is not None:
            tasks[leaving].cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    answers = asyncio.run(main())
    return [type(a) if isinstance(a, BaseException) else b"".join(a) for a in answers], calls


def test_requests_of_one_kind_share_calls_up_to_the_limit_and_get_their_own_rows():
    answers, calls = together((1, b"a"), (2, b"x"), (1, b"bc"), (1, b"de"), (1, b"f"))
    assert answers == [b"a", b"x", b"bc", b"de", b"f"]
    assert sorted(calls) == [b"abc", b"def", b"x"]


def test_only_the_request_at_fault_fails():
    assert together((1, b"a"), (1, b"!"), (1, b"b"))[0] == [b"a", ValueError, b"b"]


def test_a_request_that_leaves_takes_no_other_with_it():
    assert together((1, b"a"), (1, b"b"), leaving=0)[0] == [asyncio.CancelledError, b"b"]
