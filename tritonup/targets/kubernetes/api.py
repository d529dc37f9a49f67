"""A cluster's API, as plain JSON, with deadlines and readable failures.

The official client reads the kubeconfig and signs in. Its model classes are left out: they refuse
what a newer server adds, and differ from one of its releases to the next.
"""

import json
import os
import ssl
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

import urllib3
import yaml

from tritonup.errors import DeployError, SettingsError, suggest
from tritonup.targets.kubernetes import require_extra

Json = dict[str, Any]
_T = TypeVar("_T")

_GROUPS = {
    "deployments": "apis/apps/v1",
    "replicasets": "apis/apps/v1",
    "horizontalpodautoscalers": "apis/autoscaling/v2",
    "poddisruptionbudgets": "apis/policy/v1",
}
_TIMEOUT = urllib3.Timeout(connect=10, read=60)
_SIGN_IN_SECONDS = 180  # A plugin may wait for a person at a browser.
_RETRIES = urllib3.Retry(
    2, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504), raise_on_status=False
)
_ADVICE = {
    401: " Sign in to the cluster again; `kubectl get pods` must work.",
    403: " `tritonup docs kubernetes` says what the namespace must allow.",
}
_loading = threading.Lock()  # The client shares its temporary files between threads.


class ClusterError(DeployError):
    """`status` is HTTP's, or 0 where no answer came."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status

    @property
    def passing(self) -> bool:
        return self.status in (0, 429) or self.status >= 500


class Cluster:
    """One namespace. Without arguments, that of the kubeconfig's current context."""

    def __init__(self, context: str | None = None, namespace: str | None = None) -> None:
        require_extra()
        from kubernetes import client, config

        paths = _kubeconfig_paths()
        self._login = client.Configuration()
        try:
            contexts, current = _contexts(paths)
            self.context = _choose(contexts, context or current)
            files = os.pathsep.join(map(str, paths))
            # The client keeps keys in files until a clean exit, and Pulumi kills its providers.
            with _loading, tempfile.TemporaryDirectory(prefix="tritonup-") as scratch:
                options = {"persist_config": False, "temp_file_path": scratch}
                _sign_in(
                    lambda: config.load_kube_config(files, self.context, self._login, **options)
                )
                self._tls = _tls_of(self._login)
        except config.ConfigException as error:
            cause = str(error).partition("/{")[0]  # What follows is a whole entry, with its keys.
            raise SettingsError(f"The kubeconfig is not valid: {cause}") from None
        except (yaml.YAMLError, OSError, ValueError, LookupError, TypeError, AttributeError):
            # Not the error's own text, which can quote a token.
            raise SettingsError(
                f"Cannot read the kubeconfig {paths[0]}. `kubectl config view` says why."
            ) from None
        self.namespace: str = namespace or contexts[self.context].get("namespace") or "default"
        self.server: str = self._login.host.rstrip("/")
        self._pool = client.ApiClient(self._login).rest_client.pool_manager
        self._pool.connection_pool_kw.update(
            ssl_context=self._tls, ca_certs=None, cert_file=None, key_file=None
        )

    def url(self, path: str, **query: object) -> str:
        """`path` is within the namespace, such as `pods/NAME/log`, unless it starts with `/`."""
        group = _GROUPS.get(path.partition("/")[0], "api/v1")
        within = "" if path.startswith("/") else f"/{group}/namespaces/{self.namespace}/"
        url = f"{self.server}{within}{path}".rstrip("/")
        given = {name: value for name, value in query.items() if value is not None}
        return f"{url}?{urlencode(given)}" if given else url

    def headers(self) -> dict[str, str]:
        """Renews a token that has expired."""
        return {one["key"]: one["value"] for one in _sign_in(self._login.auth_settings).values()}

    def connection(self) -> Json:
        """The options with which aiohttp reaches the server."""
        login = self._login
        proxy = login.proxy if isinstance(self._pool, urllib3.ProxyManager) else None
        return {"ssl": self._tls, "server_hostname": login.tls_server_name, "proxy": proxy}

    def call(
        self, method: str, path: str, body: Mapping[str, Any] | None = None, **query: object
    ) -> bytes:
        """A PATCH is a server-side apply."""
        kind = "application/apply-patch+yaml" if method == "PATCH" else "application/json"
        try:
            answer = self._pool.request(
                method,
                self.url(path, **query),
                body=None if body is None else json.dumps(body).encode(),
                headers={"Content-Type": kind, **self.headers()},
                timeout=_TIMEOUT,
                retries=_RETRIES,
            )
        except urllib3.exceptions.HTTPError as error:
            untrusted = isinstance(getattr(error, "reason", None), urllib3.exceptions.SSLError)
            cause = "fails the kubeconfig's TLS check" if untrusted else "does not answer"
            raise ClusterError(
                f"The cluster of the context `{self.context}`, at {self.server}, {cause}. "
                "`kubectl get pods` must work from this computer."
            ) from None
        if answer.status >= 300:
            reason = answer.reason
            with suppress(ValueError, LookupError, TypeError):
                reason = json.loads(answer.data)["message"]
            raise refusal(answer.status, reason)
        return bytes(answer.data)

    def get(self, path: str) -> Json | None:
        with ignoring(404):
            return dict(json.loads(self.call("GET", path)))
        return None

    def list(self, kind: str, labels: Mapping[str, str], fields: str | None = None) -> list[Json]:
        selector = ",".join(f"{key}={value}" for key, value in labels.items()) or None
        found = self.call("GET", kind, labelSelector=selector, fieldSelector=fields)
        return sorted(json.loads(found)["items"] or (), key=name_of)

    def delete(self, path: str, *, grace_seconds: int | None = None) -> None:
        with ignoring(404):
            self.call("DELETE", path, gracePeriodSeconds=grace_seconds)


@contextmanager
def ignoring(status: int) -> Iterator[None]:
    """Suppress the cluster's refusal with this HTTP status."""
    try:
        yield
    except ClusterError as error:
        if error.status != status:
            raise


def refusal(status: int, reason: str) -> ClusterError:
    said = f"The cluster answers {status}: {reason.rstrip('.')}."
    if "system:anonymous" in reason:  # The client goes on without a login if its plugin fails.
        status = 401
    return ClusterError(said + _ADVICE.get(status, ""), status)


def name_of(item: Json) -> str:
    return str(item["metadata"]["name"])


def _sign_in(step: Callable[[], _T]) -> _T:
    """The client would wait for ever for a kubeconfig's plugin, or for an OIDC server."""
    outcome: Future[_T] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(step())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()  # A pool's would block the exit.
    if wait([outcome], _SIGN_IN_SECONDS).not_done:
        raise ClusterError(f"The sign-in took over {_SIGN_IN_SECONDS} s.{_ADVICE[401]}", 401)
    return outcome.result()


def _tls_of(login: Any) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=login.ssl_ca_cert)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # As kubectl: older CAs lack extensions.
    if not login.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if login.cert_file:
        tls.load_cert_chain(login.cert_file, login.key_file)
    return tls


def _kubeconfig_paths() -> list[Path]:
    named = os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = [Path(name).expanduser() for name in named.split(os.pathsep) if name]
    if not (found := [path for path in paths if path.is_file() and path.stat().st_size]):
        raise SettingsError(
            f"There is no kubeconfig at {named}. Get one from your cluster's provider, and name "
            "it in KUBECONFIG."
        )
    return found


def _contexts(paths: list[Path]) -> tuple[dict[str, Json], str | None]:
    """Of several files the first decides, as for kubectl. The client would take the last."""
    contexts: dict[str, Json] = {}
    current = None
    for path in paths:
        content = yaml.safe_load(path.read_bytes())
        current = current or content.get("current-context")
        contexts = {one["name"]: one["context"] for one in content.get("contexts") or ()} | contexts
    return contexts, current


def _choose(contexts: Mapping[str, Json], name: str | None) -> str:
    if name is None or name not in contexts:
        cause = f"no context `{name}`" if name else "no current context"
        raise SettingsError(
            f"The kubeconfig has {cause}.{suggest(name or '', contexts)} Check KUBECONFIG, or run "
            f"`pulumi config set context NAME` with one of: {', '.join(contexts) or 'none'}."
        )
    return name
