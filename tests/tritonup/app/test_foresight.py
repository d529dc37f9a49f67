"""Each script calls `more()` where a bind is still to come, and `done()` where none is."""

import sys
import textwrap
import threading
from types import ModuleType
from unittest.mock import Mock

import pytest

from tritonup.app.inside.foresight import Foresight

SCRIPTS = {
    "in a row": """
        triton.run()
        more()
        triton.bind()
        more()
        triton.bind()
        while not done():
            pass
    """,
    "loading in the call": """
        def load():
            more()
        triton.bind(
            load(),
        )
        done()
    """,
    "loading before serve": """
        triton.bind()
        more()
        triton.serve()
    """,
    "a loop": """
        for name in "ab":
            triton.bind()
            more()
        done()
    """,
    "helpers": """
        def add():
            more()
            triton.bind()
        def both():
            add()
            more()
            add()
        def main():
            more()
            both()
            done()
        if __name__ == "script":
            main()
    """,
    "one helper, twice": """
        def add(check):
            triton.bind()
            check()
        add(more)
        add(done)
    """,
    "a class": """
        class Server:
            def __init__(self):
                triton.bind()
            def wait(self):
                done()
        more()
        server = Server()
        server.wait()
    """,
    "a class that waits as it is made": """
        class Server:
            def __init__(self):
                triton.bind()
                done()
        Server()
    """,
    "the other branch": """
        triton.bind()
        if triton:
            done()
        else:
            triton.serve()
    """,
    "try": """
        try:
            more()
        except ValueError:
            pass
        else:
            triton.bind()
        try:
            done()
        except ValueError:
            triton.bind()
    """,
    "a definition is no call": """
        done()
        def unused():
            triton.bind()
    """,
    "another server's serve": """
        triton.bind()
        web = type(triton)(serve=done)
        web.serve()
    """,
    "a coroutine": """
        import asyncio
        async def pause(check):
            asyncio.get_running_loop().call_soon(check)
            await asyncio.sleep(0.01)
        async def main():
            triton.bind()
            await pause(more)
            triton.bind()
            await pause(done)
        asyncio.run(main())
    """,
    "waiting in gevent, as PyTriton's client does": """
        import gevent
        def pause(check):
            gevent.spawn(check).get()
        triton.bind()
        pause(more)
        triton.bind()
        pause(done)
    """,
    "a polling greenlet": """
        import gevent
        def poll():
            while not gevent.sleep(0.01) and not go.is_set():
                triton.bind()
        poller = gevent.spawn(poll)
        gevent.sleep(0)
        done()
        go.set()
        poller.get()
    """,
    "a loading thread": """
        def load():
            started.set()
            go.wait()
            triton.bind()
        thread = Thread(target=load)
        thread.start()
        started.wait()
        more()
        go.set()
        thread.join()
        done()
    """,
    "a polling thread": """
        def poll():
            while not started.set() and not go.wait():
                triton.bind()
        thread = Thread(target=poll)
        thread.start()
        started.wait()
        done()
        go.set()
        thread.join()
    """,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_it_tells_whether_a_bind_lies_ahead(name, tmp_path, monkeypatch):
    path = tmp_path / "script.py"
    path.write_text(textwrap.dedent(SCRIPTS[name]))
    foresight, seen = Foresight(tmp_path), []

    def look(expected):
        seen.append((expected, foresight.unfinished(serving=False)))
        return True

    module = ModuleType("script")
    vars(module).update(
        __file__=str(path),
        triton=Mock(),
        more=lambda: look(True),
        done=lambda: look(False),
        Thread=threading.Thread,
        started=threading.Event(),
        go=threading.Event(),
    )
    monkeypatch.setitem(sys.modules, "script", module)
    exec(compile(path.read_text(), path, "exec"), vars(module))
    assert seen
    assert [bool(place) for _, place in seen] == [expected for expected, _ in seen], seen
