"""Prove a front: a real call to each model that it offers."""

from typing import Any

import requests

from tritonup.errors import DeployError
from tritonup.front.companion import Companion
from tritonup.front.routes import route_of
from tritonup.http_session import Session
from tritonup.repository import Release
from tritonup.retry import attempts

_SECONDS = (10, 300)
_PASSING_SECONDS = 15
_TEXT = "This is a good day to"
# Made-up audio would prove little, and the front reads no file of a speech model.
_BODIES: dict[str | None, dict[str, Any]] = {
    "chat/completions": {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1},
    "embeddings": {"input": _TEXT},
    "rerank": {"query": _TEXT, "documents": [_TEXT]},
}
_ADVICE = "`tritonup logs --source openai` may say more. To do without it, set `openai` to false."


class _Passing(DeployError):
    """The front may not have found Triton yet."""


def prove_front(
    base_url: str,
    front: Companion,
    release: Release,
    *,
    api_key: str | None = None,
    ca_cert: str | None = None,
) -> str:
    """Returns a line that says what answered. Raises `DeployError`."""
    with Session(base_url, api_key, ca_cert) as session:
        answer = _call(session, base_url, "models", None)
        offered = [entry["id"] for entry in _checked(answer, "list its models").json()["data"]]
        faults = [
            f"`{alias}` is an alias of `{front.aliases[alias]}`, whose tensors fit none of "
            "OpenAI's routes."
            for alias in sorted(front.aliases.keys() - offered)
        ]
        if faults:
            raise DeployError(" ".join([*faults, "Correct `modelAliases`."]))
        for model in release.models:
            if model.name in release.waived:
                continue
            route = route_of(model.backend, model.config)
            if route == "chat/completions" and model.backend != "vllm":
                continue  # The user's own streaming model need not speak vLLM's protocol.
            # A model whose name is an alias of another cannot be called.
            if route in _BODIES and model.name in offered and model.name not in front.aliases:
                answer = _call(session, base_url, route, {"model": model.name, **_BODIES[route]})
                if answer.status_code == 400 and route == "chat/completions":  # No chat template.
                    body = {"model": model.name, "prompt": _TEXT, "max_tokens": 1}
                    answer = _call(session, base_url, "completions", body)
                # With 429, its queue is full of the clients' own calls.
                if not answer.ok and answer.status_code != 429:
                    faults.append(_refusal(answer, f"answer for `{model.name}`"))
        if faults:
            raise DeployError("\n".join([*faults, _ADVICE]))
    return f"The OpenAI front serves {', '.join(offered) or 'no model, since none fits its routes'}"


def reason_in(answer: requests.Response) -> str:
    """What an error says, in OpenAI's shape or in the gateway's."""
    try:
        error = answer.json()["error"]
        return str(error["message"] if isinstance(error, dict) else error)
    except (ValueError, LookupError, TypeError):
        return answer.text[:200].strip()


def _call(session: Session, base_url: str, route: str | None, body: object) -> requests.Response:
    method, url = "POST" if body else "GET", f"{base_url}/{route}"
    for attempt in attempts(_Passing, seconds=_PASSING_SECONDS, pause=0.3):
        with attempt:
            try:
                answer = session.request(method, url, json=body, timeout=_SECONDS)
            except requests.RequestException:
                raise _Passing(f"The OpenAI front does not answer at {url}.\n{_ADVICE}") from None
            if answer.status_code in (502, 503):
                raise _Passing(f"The OpenAI front is not ready: {reason_in(answer)}\n{_ADVICE}")
    return answer


def _checked(answer: requests.Response, doing: str) -> requests.Response:
    if not answer.ok:
        raise DeployError(f"{_refusal(answer, doing)}\n{_ADVICE}")
    return answer


def _refusal(answer: requests.Response, doing: str) -> str:
    return f"The OpenAI front did not {doing}: {reason_in(answer)}"
