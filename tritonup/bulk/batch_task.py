"""Send the requests of a Batch file to the OpenAI front."""

import json
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.task import SAMPLING, Output, Payload, Result, Task
from tritonup.client import Client, HttpClient, Signature
from tritonup.client.errors import RefusedError
from tritonup.errors import InferenceError
from tritonup.openai.errors import ApiError
from tritonup.openai.routes import chat, completions, embeddings, rerank, responses
from tritonup.openai.shapes import Request, validate

# The shape of each route's requests, and the output that shows a model to answer them.
_ROUTES: dict[str, tuple[type[Request], str]] = {
    "/v1/chat/completions": (chat.Chat, "text_output"),
    "/v1/completions": (completions.Completion, "text_output"),
    "/v1/responses": (responses.Asked, "text_output"),
    "/v1/embeddings": (embeddings.Embeddings, "embedding"),
    "/v1/rerank": (rerank.Rerank, "score"),
}
# These are the answer to a request. Any other failure may be the server's, which `Sender` judges.
_REQUEST_AT_FAULT = (400, 413)


class BatchTask(Task):
    needs_front = True

    def __init__(self, client: Client, model: str, signature: Signature, options: Options) -> None:
        super().__init__(client, model, signature, options)
        unused = {
            "--chat or --system": options.chat,
            "--column": options.columns,
            "--keep": options.keep is not None,
            "--prompt": options.prompt is not None,
            "--schema": options.schema is not None,
            "--version": options.version,
            "--batch-size": (options.batch_size or 1) > 1,
            "--max-tokens, --temperature or --parameter": options.parameters not in ({}, SAMPLING),
        }
        if given := [name for name, value in unused.items() if value]:
            raise BulkError(
                f"Each request of a Batch file has its own parameters, so leave out {given[-1]}."
            )
        self._lock, self._opened = threading.Lock(), ExitStack()
        self._front: HttpClient | None = None

    def prepare(self, row: Any, *, typed: bool) -> Payload:
        if not (isinstance(row, dict) and isinstance(row.get("body"), dict)):
            raise InferenceError("A request needs `custom_id`, `url` and the object `body`.")
        if not isinstance(row.get("custom_id"), str):
            raise InferenceError("`custom_id` must be a string.")
        if row.get("method", "POST") != "POST":
            raise InferenceError("`method` must be POST.")
        routes = [url for url, (_, output) in _ROUTES.items() if output in self.outputs]
        if (url := f"/v1/{str(row.get('url')).strip('/').removeprefix('v1/')}") not in routes:
            raise InferenceError(
                f"`{self.model}` does not answer {row.get('url')}. Its routes are: "
                f"{', '.join(routes) or 'none'}. Name another model."
            )
        body = row["body"] | {"model": self.model}
        if body.get("stream"):
            raise InferenceError("A request in a Batch file cannot stream. Remove `stream`.")
        try:
            validate(_ROUTES[url][0], body)  # As the front will, but before anything is rented.
        except ApiError as error:
            raise InferenceError(error.message) from None
        return Payload((url.removeprefix("/v1"), body), len(json.dumps(body)))

    def send(self, rows: Sequence[Payload]) -> list[Output]:
        ((route, body),) = (row.content for row in rows)
        answer = self._connected().call_openai(route, body, answers=_REQUEST_AT_FAULT)
        return [dict(zip(("status_code", "request_id", "body"), answer, strict=True))]

    def settle(self, result: Result, answer: Output) -> None:
        result.output, result.error = answer, None
        if answer["status_code"] in _REQUEST_AT_FAULT:
            error = answer["body"].get("error")
            result.error = str(error.get("message") if isinstance(error, dict) else error)
        elif usage := answer["body"].get("usage"):
            read = usage.get("prompt_tokens", usage.get("input_tokens", 0))
            result.tokens = read, usage.get("completion_tokens", usage.get("output_tokens", 0))

    def alone(self, row: Payload) -> Any:
        raise BulkError("A Batch file is only for `tritonup infer` and `tritonup run`.")

    def close(self) -> None:
        self._opened.close()

    def _connected(self) -> HttpClient:
        """At the first request, so that a file can be checked without a server."""
        with self._lock:
            self._front = self._front or self._connect()
            return self._front

    def _connect(self) -> HttpClient:
        if isinstance(self.client, HttpClient):
            try:
                self.client.call_openai("/models")
            except RefusedError as error:
                if error.status in (400, 403, 404):
                    raise no_front() from None
                raise
            return self.client
        if not self.options.adapter:
            raise BulkError("This target runs no OpenAI front, so a Batch file needs `adapter`.")
        adapter = self._opened.enter_context(self.options.adapter())
        url = adapter.base_url.removesuffix("/v1")
        return self._opened.enter_context(HttpClient(url, api_key=adapter.api_key))


def no_front() -> BulkError:
    return BulkError(
        "A Batch file goes through the OpenAI front, and this stack runs none. Run "
        "`pulumi config set openai true`, and then `pulumi up` if the stack is up."
    )
