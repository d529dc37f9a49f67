"""Go from what a host serves to a new release, by a swap or a restart, or else go back."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from provisioning import front, gateway, layout, record, templates, triton
from provisioning.branches import Branches
from provisioning.host_spec import HostSpec
from provisioning.progress import StepReporter
from provisioning.proof import prove_front_through, prove_through
from provisioning.remote import HostUnreachableError, Remote, SupersededError
from provisioning.versions import Files
from tritonup.cpu_fallback import cpu_fallback
from tritonup.errors import DeployError
from tritonup.repository import Release
from tritonup.rollout.changes import plan_update
from tritonup.rollout.control import GrpcControl
from tritonup.rollout.swap import RolledBackError, swap
from tritonup.triton_log import engine_explained

_BY_ITSELF = "Within two minutes, the host returns by itself to the last release that worked."


def left_untouched(wanted: HostSpec, *, serves: bool) -> str:
    """A sentence on a host whose Triton an update did not get to."""
    if serves:
        return "Triton was left as it was."
    bill = " It still bills, until a `pulumi up` replaces it or `pulumi destroy` deletes it."
    stays = wanted.rented and not wanted.gateway.behind_door  # A front door deletes it.
    return "This host serves nothing." + (bill if stays else "")


class HostUpdate:
    """One attempt, on a host that has the release's models and image."""

    def __init__(
        self,
        remote: Remote,
        release: Release,
        new: record.HostRecord,
        wanted: HostSpec,
        progress: StepReporter,
    ) -> None:
        self._remote, self._release, self._new = remote, release, new
        self._wanted, self._progress = wanted, progress
        self._before = record.status(remote)
        self._old = old = self._before.proven
        plan = plan_update(
            old.manifest if old else {},
            new.manifest,
            altered=[] if old and old.triton == new.triton else ["launch"],
            fault=self._before.fault,
            obstacles=wanted.obstacles,
            app=new.app,
        )
        self.changes, self.restarts = plan.changes, bool(plan.restarts_because)
        self._gateway_stays = old and old.gateway == new.gateway and "gateway" in self._before.sound
        self._gateway_moved = self._triton_moved = self._front_moved = False
        self._front_is_stored = bool(
            old and old.front == new.front and "front-folder" in self._before.sound
        )
        self.asked: list[str] = []
        """The models that the proof has asked."""

    @property
    def untouched(self) -> str:
        """What serves after a failure that came before Triton was changed."""
        return left_untouched(self._wanted, serves=bool(self._old))

    def run(
        self, triton_files: Files, gateway_files: Files, front_files: Files | None = None
    ) -> None:
        """Serve, prove and record the release. The error of a failure says what serves instead."""
        try:
            if self._old:
                self._stage(self._old, triton_files, gateway_files, front_files)
                run = self._restart(self._remote) if self.restarts else self._before.run
            else:
                run = self._start_all(triton_files, gateway_files, front_files)
            if self._wanted.gpu:
                self._require_gpu(run)
            with engine_explained(lambda: triton.log_end(self._remote, run)):
                if self.changes and not self.restarts:
                    self._swap()
                else:
                    self._prove()
            record.commit(self._remote, self._new, run)
        except SupersededError:
            raise
        except DeployError as error:
            raise DeployError(f"{error}\n{self._go_back(error)}".rstrip()) from None
        with suppress(DeployError):  # The release serves, and the state must say so.
            front.settle(self._remote)
            record.prune(self._remote, self._new)

    def _start_all(
        self, triton_files: Files, gateway_files: Files, front_files: Files | None
    ) -> str:
        """With no clients to keep served, the gateway and the front start while the models load."""

        def start_gateway(remote: Remote) -> None:
            gateway.install(remote, gateway_files)
            self._start_gateway(remote)

        def start_front(remote: Remote, files: Files) -> None:
            front.install(remote, files)
            self._start_front(remote)

        triton.install(self._remote, triton_files)
        with Branches(self._remote) as branches:
            loading = branches.start(partial(self._restart, branches.remote))
            branches.start(partial(start_gateway, branches.remote))
            if front_files:
                branches.start(partial(start_front, branches.remote, front_files))
        return loading.result()

    def _stage(
        self,
        old: record.HostRecord,
        triton_files: Files,
        gateway_files: Files,
        front_files: Files | None,
    ) -> None:
        remote, sound = self._remote, self._before.sound
        if not (old.triton == self._new.triton and "folder" in sound):
            triton.install(remote, triton_files)
        if not self._gateway_stays:
            gateway.install(remote, gateway_files)
        if "fence" not in sound:
            triton.fence(remote, self._new.triton)
        undo = templates.script("undo.sh") + front.settle_script()
        remote.run(templates.script("arm-undo.sh"), doing="prepare the rollback", stdin=undo)
        if front_files and not self._front_is_stored:
            front.install(remote, front_files)

    def _start_gateway(self, remote: Remote) -> None:
        if self._gateway_stays or self._gateway_moved:
            return
        with self._progress.step("Starting the gateway", phase="gateway"):
            self._gateway_moved = True
            if self._wanted.rented:
                gateway.open_ufw(remote, self._wanted.gateway.port)
            gateway.switch(remote, self._new.gateway)

    def _start_front(self, remote: Remote) -> None:
        if self._front_moved:
            return
        new, stored = self._new, self._front_is_stored
        with self._progress.step("Starting the OpenAI front", quiet=stored, phase="gateway"):
            self._front_moved = True
            front.try_out(remote, new.front, new.front_settings, rewritten=not stored)

    def _restart(self, remote: Remote) -> str:
        with self._progress.step("Starting Triton and loading the models", phase="load"):
            self._triton_moved = True
            seconds = self._wanted.load_seconds
            return triton.restart(remote, self._new, on_trial=True, seconds=seconds)

    def _require_gpu(self, run: str) -> None:
        """A model with no `instance_group` would answer from the CPU, and so pass the proof."""
        if cause := cpu_fallback(triton.log_start(self._remote, run), app=self._new.app):
            on_cpu = "" if self._wanted.rented else " To serve on the CPU, set `gpu` to false."
            raise DeployError(
                f"Triton cannot use the GPU, and fell back to the CPU: {cause}. Check that "
                "`env.CUDA_VISIBLE_DEVICES` hides no GPU, and that `image` suits the host's driver "
                f"and GPU. If both are right, reboot the host and run `pulumi up` again.{on_cpu}"
            )

    def _swap(self) -> None:
        assert self._old
        with (
            self._progress.step("Swapping the models that changed", phase="load"),
            self._remote.forward_privately(layout.GRPC_PORT) as path,
            GrpcControl(f"unix:{path}", load_seconds=self._wanted.load_seconds) as control,
        ):
            self._triton_moved = True
            self._remote.run(f"touch {layout.UNSETTLED}", doing="begin the swap")
            swap(
                control,
                triton.HostModelStore(self._remote),
                self._old.manifest,
                self._new.manifest,
                prove=lambda: self._prove(self.changes.loaded),
                report=self._progress.report,
            )

    def _prove(self, only: Collection[str] | None = None) -> None:
        """In a swap, the old models and the new are both loaded now, so aliases can move."""
        if not (wanted := self._wanted.front):
            return self._prove_triton(only)
        remote, new = self._remote, self._new
        try:
            self._start_front(remote)
            self._prove_triton(only)
            # The gateway keeps its connections to an old front, which could answer for the new.
            replaces = bool(self._old and self._old.front not in ("", new.front))
            door = self._wanted.gateway
            with self._progress.step("Testing the OpenAI front", quiet=True, phase="proof"):
                self._progress.report(
                    prove_front_through(door, remote, wanted, self._release, also_directly=replaces)
                )
        except DeployError:
            with suppress(DeployError):
                front.withdraw(remote)
            raise

    def _prove_triton(self, only: Collection[str] | None) -> None:
        remote, door, report = self._remote, self._wanted.gateway, self._progress.report
        # Only now, so that a new key does not lock clients out of a release that fails to load.
        self._start_gateway(remote)
        with self._progress.step("Testing the models with a real request", phase="proof"):
            for answer in prove_through(door, remote, self._release, only, report):
                report(f"{answer.model}: {answer.request} -> {answer.response}")
                self.asked.append(answer.model)

    def _go_back(self, cause: DeployError) -> str:
        """Returns a sentence on what serves now."""
        remote, old, swapped_back = self._remote, self._old, isinstance(cause, RolledBackError)
        try:
            if old and self._gateway_moved:
                gateway.switch(remote, old.gateway)
            if old and self._triton_moved and not swapped_back:
                with self._progress.step("Putting the previous release back"):
                    triton.restart(remote, old, on_trial=False, seconds=self._wanted.load_seconds)
            script = templates.script("give-up.sh", settled=int(swapped_back))
            remote.run(script + front.settle_script(), doing="end the update", timeout=300)
        except HostUnreachableError:
            return f"The host does not answer. {_BY_ITSELF if old else ''}"
        except SupersededError as error:
            return str(error)
        except DeployError as error:
            return f"Going back to what served before failed too. {error}"
        with suppress(DeployError):
            record.prune(remote, self._new)
        if not old or not self._triton_moved:
            return self.untouched
        return "" if swapped_back else "The previous release serves again."
