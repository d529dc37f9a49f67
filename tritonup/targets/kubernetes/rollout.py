"""Try a release on one pod, follow the Deployment's rollout, and undo one that fails."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from tritonup.app.log import app_failure
from tritonup.app.release import ENGINE as APP_ENGINE
from tritonup.commands import tail
from tritonup.cpu_fallback import cpu_fallback
from tritonup.errors import DeployError, TritonupError
from tritonup.front.companion import Companion
from tritonup.images import engines_of
from tritonup.progress import OnProgress
from tritonup.repository import Release
from tritonup.retry import attempts
from tritonup.targets.kubernetes import pods
from tritonup.targets.kubernetes.api import ClusterError, Json, ignoring, name_of
from tritonup.targets.kubernetes.manifests import MANAGER, TRITON, revision_of, trial_pod
from tritonup.targets.kubernetes.site import OWNER, ROLE, TRIAL, ClusterDeployment
from tritonup.text import counted
from tritonup.triton_log import engine_explained, failure_reason, hidden

if TYPE_CHECKING:
    from tritonup.proof import Answer

_T = TypeVar("_T")
_POLL_SECONDS = 0.5
_OUTAGE_SECONDS = 180  # A managed control plane goes away for a while when it is resized.
_REFUSED_SECONDS = 90  # A quota counts pods until they have ended.
_ENDING_SECONDS = 120
_LOG_LINES = 3000
_LOG_START_BYTES = 1 << 19
_NO_ROOM = (
    "Add a node, or lower `replicas`, `gpus`, `cpu` or `memory`. An update needs room for one more "
    "pod, unless `keepCapacity` is false. If new nodes come slowly, raise `scheduleTimeout`."
)


@dataclass(frozen=True)
class Proved:
    pod: Json
    answers: list[Answer]

    def engines(self, release: Release) -> dict[str, str]:
        if release.app:
            return {answer.model: APP_ENGINE for answer in self.answers}
        return engines_of(release, pods.portable_backends(self.pod))


def milestone(deployment: Json | None, least: int) -> str:
    """Differs after any rollout, and is empty while too few pods serve."""
    if not deployment or deployment.get("status", {}).get("availableReplicas", 0) < least:
        return ""
    metadata = deployment["metadata"]
    return f"{metadata['uid']}/{metadata['annotations'].get('deployment.kubernetes.io/revision')}"


@dataclass
class Rollout:
    """Failures raise `DeployError`, without the values in `hide`."""

    site: ClusterDeployment
    release: Release
    schedule_seconds: float
    load_seconds: float
    report: OnProgress
    hide: Sequence[str] = ()
    front: Companion | None = None
    _since: dict[tuple[str, object], float] = field(default_factory=dict, init=False)
    _said: dict[str, str] = field(default_factory=dict, init=False)

    def run_trial_pod(self, template: Json, *, spare_pod: bool) -> None:
        """Before the Deployment changes: have a pod that no client reaches prove `template`.

        Readiness says only that the models have loaded, so a rollout alone would replace good pods
        by ones that fail each request.
        """
        cluster, name = self.site.cluster, f"{self.site.name}-trial"
        self._end_trial(name)
        live, running = self.site.deployment(), self.site.pods()
        trial = trial_pod(name, template, int(self.schedule_seconds + self.load_seconds) + 600)
        try:  # A policy's refusal comes at once this way, and with nothing to undo.
            cluster.call("POST", "pods", trial, dryRun="All")
        except ClusterError as error:
            if not (running and "exceeded quota" in str(error)):  # An old pod may make room.
                raise
        unchanged = live and revision_of(live["spec"]["template"]) == revision_of(template)
        if unchanged or not spare_pod or not any(map(pods.serves, running)):
            return
        self.report("Trying the new release on a pod that gets no traffic")
        try:
            cluster.call("POST", "pods", trial)
            self._prove(self._until(lambda: self._trial_if_ready(name)))
        except DeployError as error:
            raise self._hidden(
                f"{error}\nThe old pods were not touched, and still serve."
            ) from None
        finally:
            self._end_trial(name)

    def hand_over_replicas(self) -> None:
        """Hold the number of pods, which falls to 1 when its only owner stops stating it."""
        if live := self.site.deployment():
            with ignoring(409):  # The autoscaler has it already.
                self._hold_replicas(live["spec"]["replicas"])

    def take_back_replicas(self) -> None:
        """Pulumi deletes an autoscaler last, and until then it would overrule the stated number."""
        for scaler in self.site.cluster.list("horizontalpodautoscalers", {OWNER: self.site.id}):
            self.site.cluster.delete(f"horizontalpodautoscalers/{name_of(scaler)}")

    def confirm(self, manifest: Json, least: int, previous: Json | None) -> dict[str, str]:
        """Wait until `least` pods or more serve, and prove each. Else go back to `previous`.

        Returns what serves each model, in words.
        """
        revision = revision_of(manifest["spec"]["template"])
        proofs: dict[str, Proved] = {}

        def look() -> Proved | None:
            ready, complete = self._survey(revision, least)
            for pod in ready:
                if name_of(pod) not in proofs and (proved := self._prove_unless_gone(pod)):
                    proofs[name_of(pod)] = proved
            done = complete and all(name_of(pod) in proofs for pod in ready)
            return proofs[name_of(ready[0])] if done else None

        try:
            if (live := self.site.deployment()) and not live["spec"]["replicas"]:
                self._hold_replicas(least, force="true")  # An autoscaler leaves 0 as it is.
            self._retry_failed_pods(revision)
            return self._until(look).engines(self.release)
        except DeployError as error:
            outcome = "The pods were left in place. See `tritonup status` and `tritonup logs`."
            if previous and revision_of(previous) != revision:
                outcome = self._go_back(manifest, previous, least)
            raise self._hidden(f"{error}\n{outcome}") from None

    def _go_back(self, manifest: Json, template: Json, least: int) -> str:
        self.report("Going back to the last release that worked")
        try:
            # As Pulumi, whose next apply would otherwise leave in place what this one adds.
            body = manifest | {"spec": manifest["spec"] | {"template": template}}
            self._apply(body, MANAGER, force="true")
            self._since.clear()
            self._until(lambda: self._survey(revision_of(template), least)[1] or None)
        except DeployError as error:
            return f"Going back to the last release has not finished either. {error}"
        return "The last release that worked serves again."

    def _hold_replicas(self, number: int, **query: str) -> None:
        named = {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": self.site.name},
        }
        self._apply(named | {"spec": {"replicas": number}}, f"{MANAGER}-handover", **query)

    def _apply(self, body: Json, manager: str, **query: str) -> None:
        path = f"deployments/{self.site.name}"
        self.site.cluster.call("PATCH", path, body, fieldManager=manager, **query)

    def _survey(self, revision: str | None, least: int) -> tuple[list[Json], bool]:
        """The revision's ready pods, and whether they are all there are and should be."""
        live = self.site.deployment()
        if not live or revision_of(live["spec"]["template"]) != revision:
            raise DeployError("Something else changed or deleted the Deployment meanwhile.")
        if live["spec"].get("paused"):
            raise DeployError(f"Run `kubectl rollout resume deployment/{self.site.name}` first.")
        status, wanted = live.get("status", {}), live["spec"]["replicas"]
        seen = status.get("observedGeneration", 0) >= live["metadata"]["generation"]
        present = [pod for pod in self.site.pods() if not pods.is_ending(pod)]
        new = [pod for pod in present if revision_of(pod) == revision]
        ready = [pod for pod in new if self._is_ready(pod)]
        if seen and any(revision_of(pod) != revision and not pods.serves(pod) for pod in present):
            self._clear_the_way(revision)
        refusals = [c for c in status.get("conditions", ()) if c["type"] == "ReplicaFailure"]
        if refusals and self._waited("", ("refused", len(ready))) > _REFUSED_SECONDS:
            raise DeployError(f"The cluster refuses a pod: {refusals[0].get('message')}.")
        if self._waited("", len(ready)) > self.schedule_seconds + self.load_seconds + 60:
            raise DeployError(
                f"The rollout has stalled, with {len(ready)} of {max(wanted, least)} pods ready. "
                f"`kubectl describe deployment {self.site.name}` may say why."
            )
        counts = (status.get(n, 0) for n in ("replicas", "updatedReplicas", "availableReplicas"))
        return ready, seen and least <= wanted <= len(ready) and set(counts) == {wanted}

    def _clear_the_way(self, revision: str | None) -> None:
        """Kubernetes keeps old pods that never served, though new ones need their GPUs."""
        for old in self.site.cluster.list("replicasets", {OWNER: self.site.id}):
            stale = revision_of(old["spec"]["template"]) != revision
            if stale and not old["status"].get("readyReplicas"):
                self.site.cluster.delete(f"replicasets/{name_of(old)}")

    def _retry_failed_pods(self, revision: str | None) -> None:
        """Their fault is from before this `up`, and its cause may have been mended since."""
        for pod in self.site.pods():
            if revision_of(pod) == revision and pods.state_of(pod).patience is not None:
                self.site.cluster.delete(f"pods/{name_of(pod)}")

    def _trial_if_ready(self, name: str) -> Json | None:
        if not (pod := self.site.cluster.get(f"pods/{name}")):
            raise DeployError(f"Something else deleted the pod {name}. Run `pulumi up` again.")
        return pod if self._is_ready(pod) else None

    def _end_trial(self, name: str) -> None:
        """And wait, since the next pod needs its GPU."""
        cluster, own = self.site.cluster, {OWNER: self.site.id, ROLE: TRIAL}
        deadline = time.monotonic() + _ENDING_SECONDS
        with suppress(ClusterError):
            if cluster.list("pods", own):
                cluster.delete(f"pods/{name}", grace_seconds=1)
            while cluster.list("pods", own) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)

    def _is_ready(self, pod: Json) -> bool:
        """Tells what it does, and raises once it is plain that it will not serve."""
        name, state = name_of(pod), pods.state_of(pod)
        if self._said.get(name) != state.words and state.patience != 0:
            self._said[name] = state.words
            self.report(str(self._hidden(f"{name} {state.words}")))
        if state.patience is None:
            self._since.pop((name, "fault"), None)
        if state.ready:
            self._since.pop((name, "placed"), None)
        elif state.unplaced:
            if self._waited(name, "unplaced") > self.schedule_seconds:
                raise DeployError(f"The pod {name} {state.words}.\n{_NO_ROOM}")
        elif state.patience is not None and self._waited(name, "fault") >= state.patience:
            log = (
                f":\n{self._reason(name, state.crashed, state.restarted)}" if state.crashed else "."
            )
            raise DeployError(f"The pod {name} {state.words}{log}")
        elif self._waited(name, "placed") > self.load_seconds:
            running = [one["name"] for one in pods.containers(pod) if "running" in one["state"]]
            log = "".join(f"\n{self._reason(name, one, previous=False)}" for one in running)
            raise DeployError(
                f"After {self.load_seconds:.0f} s the pod {name} still {state.words}. If it needs "
                f"longer, raise `loadTimeout`.{log or self._warnings(pod)}"
            )
        return state.ready

    def _reason(self, name: str, container: str, previous: bool) -> str:
        try:
            log = self._log(name, container, previous)
        except ClusterError as error:
            return f"  Its log could not be read. {error}"
        if container != TRITON:
            return tail(log)
        return app_failure(log) if self.release.app else failure_reason(log)

    def _log(self, name: str, container: str, previous: bool) -> str:
        asked = {"container": container, "previous": previous, "tailLines": _LOG_LINES}
        raw = self.site.cluster.call("GET", f"pods/{name}/log", None, **asked)
        # Before it is cut, since a part of a secret would not be recognised.
        return hidden(raw.decode(errors="replace"), self.hide)

    def _warnings(self, pod: Json) -> str:
        about = f"involvedObject.uid={pod['metadata']['uid']},type=Warning"
        events = self.site.cluster.list("events", {}, about)
        lines = [f"{event['reason']}: {event['message']}" for event in events[-3:]]
        if earlier := len(events[:-3]):
            lines.insert(0, f"[{counted(earlier, 'earlier warning')} in the pod's events]")
        return "".join(f"\n  {line}" for line in lines)

    def _require_gpu(self, name: str) -> None:
        """A model with no `instance_group` would answer from the CPU, and so pass the proof."""
        asked = {"container": TRITON, "limitBytes": _LOG_START_BYTES}
        try:
            log = self.site.cluster.call("GET", f"pods/{name}/log", None, **asked)
        except ClusterError as error:
            self.report(f"Warning: whether {name} uses its GPU is not known. {error}")
            return
        if cause := cpu_fallback(log.decode(errors="replace"), app=bool(self.release.app)):
            raise DeployError(
                f"Triton in the pod {name} cannot use its GPU, and fell back to the CPU: {cause}. "
                "Check that `env.CUDA_VISIBLE_DEVICES` hides no GPU, that `image` suits the "
                "node's driver and GPU, and whether the cluster needs a `runtimeClass`. To serve "
                "on the CPU, set `gpus` to 0."
            )

    def _prove(self, pod: Json) -> Proved:
        # Slow to import, and most runs change nothing.
        from tritonup.client import HttpClient
        from tritonup.front.proof import prove_front
        from tritonup.proof import prove
        from tritonup.targets.kubernetes.forward import forwarded

        if pods.asks_for_a_gpu(pod):
            self._require_gpu(name_of(pod))
        with (
            engine_explained(lambda: self._log(name_of(pod), TRITON, previous=False)),
            forwarded(self.site, pod) as server,
            HttpClient(server.http_url) as client,
        ):
            answers = prove(client, self.release)
            if self.front and server.openai_url:
                self.report(prove_front(server.openai_url, self.front, self.release))
        if asked := [answer.model for answer in answers if not answer.waived]:
            self.report(f"{name_of(pod)} answers: {', '.join(asked)}")
        for answer in answers:
            if answer.waived:
                self.report(answer.verdict)
        return Proved(pod, answers)

    def _prove_unless_gone(self, pod: Json) -> Proved | None:
        try:
            return self._prove(pod)
        except DeployError:
            now = self.site.cluster.get(f"pods/{name_of(pod)}")
            if now and not pods.is_ending(now):
                raise
        return None  # An autoscaler or a node's drain took it.

    def _until(self, look: Callable[[], _T | None]) -> _T:
        def passing(error: BaseException) -> bool:
            return isinstance(error, ClusterError) and error.passing

        while True:
            for attempt in attempts(passing, seconds=_OUTAGE_SECONDS):
                with attempt:
                    if (found := look()) is not None:
                        return found
            time.sleep(_POLL_SECONDS)

    def _waited(self, name: str, what: object) -> float:
        """Seconds since this was first asked."""
        now = time.monotonic()
        return now - self._since.setdefault((name, what), now)

    rehearse = run_trial_pod  # Its name in version 1.

    def _hidden(self, text: str) -> TritonupError:
        return DeployError(hidden(text, self.hide))
