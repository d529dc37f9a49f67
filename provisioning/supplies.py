"""Get what a release needs onto a host: the image, packages, weights and its own files, at once."""

from collections.abc import Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from provisioning import head_start, image, layout, plan, weights
from provisioning.branches import Branches
from provisioning.facts import Facts
from provisioning.host_spec import HostSpec
from provisioning.packages import PinnedLayer
from provisioning.pins import Pins
from provisioning.progress import StepReporter
from provisioning.record import status
from provisioning.sync import sync
from tritonup import images
from tritonup.backends import PORTABLE
from tritonup.openai import shipping
from tritonup.repository import Release

_Early = Future[bool | None] | None
"""A download of wheels that may still be running."""


@dataclass(frozen=True)
class Supplied:
    """What the services can start from."""

    contents: image.ImageContents
    layer: str
    """The image with the models' requirements."""
    front: str
    """The image with the OpenAI front's, if there is one."""
    has_weights: bool
    """Whether they were downloaded ahead of the image."""


class Supplies:
    """Each branch starts as soon as the host has the program that it needs."""

    def __init__(
        self,
        branches: Branches,
        release: Release,
        wanted: HostSpec,
        pins: Pins,
        progress: StepReporter,
    ) -> None:
        self._branches, self._remote, self._progress = branches, branches.remote, progress
        self._release, self._wanted, self._pins = release, wanted, pins
        self.image = pins.image or wanted.image
        self._waiting = {
            "python3": self._start_early,
            "running-docker": self._start_image,
            "rsync": self._start_sync,
        }
        self._begun: Future[None] | None = None
        self._wheels: _Early = None
        self._front_wheels: _Early = None
        self._resumes = False
        self._weights: Future[bool] | None = None
        self._front: Future[str] | None = None

    def start(self, facts: Facts) -> None:
        """Begin what a host with these facts can."""
        self._branches.check()
        if "unlisted-images" in facts.has:
            return  # A volume has lent some, and only a running Docker can tell which.
        for need in [need for need in self._waiting if {need, "python3"} <= facts.has]:
            self._waiting.pop(need)(facts)

    def contents(self) -> image.ImageContents:
        """Wait for the image."""
        return self._contents.result()

    def result(self) -> Supplied:
        """Wait for all but the sync."""
        front = self._front.result() if self._front else ""
        has_weights = bool(self._weights and self._weights.result())
        return Supplied(self.contents(), self._layer.result(), front, has_weights)

    def _start_early(self, facts: Facts) -> None:
        """Only where a download would otherwise wait: a serving host has its image and packages."""
        if not head_start.suits(self.image):
            return
        remote, env, pins = self._remote, self._wanted.env, self._pins
        self._resumes = "head-start" in facts.has
        if "image" not in facts.has:
            lacking = set(self._release.backends) - head_start.likely_backends(self.image)
            lines = self._requirements(() if self._release.app else lacking & set(PORTABLE))
            self._wheels = self._start_wheels(lines, pins.models, "vllm" in self.image)
            if self._wanted.front:
                self._front_wheels = self._start_wheels(shipping.REQUIREMENTS, pins.front, False)
        if {"image", "proven"} <= facts.has or not head_start.suits_weights(env):
            return
        if pins.image:
            needed = weights.Wanted(exact=weights.pin(remote, pins.hub))
        else:
            needed = weights.wanted_by(self._release.models, env)
            if facts.hub_repositories & needed.repositories:
                return  # The image's own client finds out what is missing of those.
        if needed.names:
            begun, seconds = self._begin(), self._wanted.load_seconds

            def fetch() -> bool:
                with self._progress.step(needed.title, phase="weights"):
                    begun.result()
                    return weights.fetch_early(remote, needed, env=env, seconds=seconds)

            self._weights = self._branches.start(fetch)

    def _begin(self) -> Future[None]:
        self._begun = self._begun or self._branches.start(partial(head_start.begin, self._remote))
        return self._begun

    def _start_wheels(
        self, lines: Sequence[str], pinned: PinnedLayer | None, image_has_torch: bool
    ) -> _Early:
        if not lines:
            return None
        announced, begun = bool(self._wheels), self._begin()

        def download() -> bool | None:
            with self._progress.step("Downloading packages", quiet=announced, phase="packages"):
                begun.result()
                return head_start.download_wheels(
                    self._remote,
                    lines,
                    self._wanted.env,
                    constraints=pinned.constraints if pinned else (),
                    image_has_torch=image_has_torch,
                )

        return self._branches.start(download)

    def _start_image(self, facts: Facts) -> None:
        self._contents = self._branches.start(partial(self._get_image, facts))
        self._layer = self._branches.start(self._build_layer)
        if self._wanted.front:
            self._front = self._branches.start(self._build_front)

    def _get_image(self, facts: Facts) -> image.ImageContents:
        if "image" not in facts.has:
            image.pull(self._remote, self.image, self._progress)
        with self._progress.step("Listing the image's backends", quiet=True):
            contents = image.probe(self._remote, self.image, needs_triton=not self._release.app)
        if self._wanted.gpu:
            least = images.least_driver_for_cuda(contents.cuda)
            plan.require_driver(facts, self.image, least, rented=self._wanted.rented)
        return contents

    def _build_layer(self) -> str:
        contents = self.contents()
        lines = self._requirements(contents.portable_backends(self._release))
        brings_torch = self._wheels.result() if self._wheels else None
        return image.with_requirements(
            self._remote,
            contents,
            lines,
            self._wanted.env,
            self._progress,
            app=bool(self._release.app),
            system_packages=self._release.system_packages,
            pinned=self._pins.models,
            downloaded=self._has_wheels(self._wheels),
            may_bring_torch=brings_torch is not False or any("torch" in line for line in lines),
        )

    def _build_front(self) -> str:
        contents = self.contents()
        return image.for_the_front(
            self._remote,
            contents,
            self._wanted.env,
            self._progress,
            pinned=self._pins.front,
            downloaded=self._has_wheels(self._front_wheels),
            compiled=bool(self._wanted.cache_device),
        )

    def _has_wheels(self, early: _Early) -> bool:
        """Wait for them. Those of an interrupted deployment count too."""
        if self._begun:
            self._begun.result()
        if early:
            early.result()
        return bool(early) or self._resumes

    def _requirements(self, portable: Collection[str]) -> list[str]:
        lines = list(self._release.requirements)
        for backend in (PORTABLE[name] for name in portable):
            lines += backend.gpu_requirements if self._wanted.gpu else backend.requirements
        return lines

    def _start_sync(self, _: Facts) -> None:
        self._branches.start(self._sync)

    def _sync(self) -> None:
        found = status(self._remote)
        if found.edited:
            # The sync mends the files, but Triton may have read them.
            self._remote.run(f"touch {layout.UNSETTLED}", doing="mark Triton for a restart")
        sync(self._remote, self._release, found.intact, self._progress)
