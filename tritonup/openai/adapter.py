"""The front inside the caller's own process, for a stack that cannot run one."""

import asyncio
import secrets
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from aiohttp import web

from tritonup.client import connect
from tritonup.errors import RepositoryError
from tritonup.openai.app import Front
from tritonup.openai.relay import Relay
from tritonup.openai.settings import FrontSettings

_THREADS = 256  # Each call that waits for the stack takes one.


class Adapter:
    """Gives any OpenAI client a `base_url` and an `api_key` for the stack with these outputs.

    It listens on loopback until `close`, and calls the stack with the caller's own credentials.
    `repository` is the stack's model repository, whose `model.json` files name the tokenizers.
    `aliases` maps names such as gpt-4o-mini to models.
    """

    def __init__(
        self,
        outputs: Mapping[str, Any],
        repository: str | Path = "model_repository",
        *,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        folder = Path(repository).expanduser().resolve()
        if not folder.is_dir():
            raise RepositoryError(
                f"There is no folder {folder}. Give the adapter the stack's model repository."
            )
        settings = FrontSettings(aliases=dict(aliases or {}))
        self.api_key = secrets.token_urlsafe(32)
        """Made for this object, so that no other user of the computer can spend through it."""
        self._client = connect(outputs)
        self._stop: Future[None] = Future()
        front = Front(Relay(self._client), folder, lambda: settings, self.api_key)
        port: Future[int] = Future()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(front, port)], name="openai-adapter", daemon=True
        )
        self._thread.start()
        self.base_url = f"http://127.0.0.1:{port.result()}/v1"

    def close(self) -> None:
        if not self._stop.done():
            self._stop.set_result(None)
        self._thread.join()
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def _serve(self, front: Front, port: Future[int]) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        runner = front.runner()
        try:
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0).start()
        except Exception as error:
            port.set_exception(error)
            return
        port.set_result(runner.addresses[0][1])
        await asyncio.wrap_future(self._stop)
        await runner.cleanup()
