"""The races: what runs against what, with which settings, and to which target."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.gpu import contenders, kit, work
from benchmarks.gpu.apart import explain
from benchmarks.gpu.race import Goal, Race, Row
from benchmarks.gpu.server import Programs, Server, serving
from benchmarks.loops import looping
from benchmarks.rivals import Setting, rivals
from benchmarks.verdict import note
from tritonup.add.folder import FolderModel
from tritonup.add.from_pretrained import draft_pretrained
from tritonup.repository import build_release

# torchvision imports only beside the torch that it was built for, and not a CPU build of 2.13.
REQUIREMENTS = ("litserve", "mosec", "msgspec", "torch>=2.14", "torchvision")
_LOOP, _OWN_LOOP, _GENERATE = "transformers in a loop", "our engine in a loop", "generate"
_TEXT_GOALS = {
    "peers": Goal(("mosec", "litserve"), 2, no_worse_p95=True),
    "loop": Goal((_LOOP, _OWN_LOOP), 0.85),
}
_LOOPS = (_LOOP, _OWN_LOOP, _GENERATE)
_OWN_CODE = {"embedder": "own embedder", "transformers": "own"}
_REHEARSAL_CLIENTS = 4
_PATIENCE = 90  # The least seconds after which a server that has not started is given up.


class Entry(NamedTuple):
    title: str
    model: str
    """Ours, and the folder of its weights."""
    code: str
    """The peers', in `peers/models.py`."""
    goals: Mapping[str, Goal]

    def code_for(self, rival: str) -> str:
        return _OWN_CODE[self.code] if rival == _OWN_LOOP else self.code

    @property
    def rows(self) -> dict[str, Goal]:
        return {f"{self.title}, {against}": goal for against, goal in self.goals.items()}


# The races of a part share their servers, because starting those takes longer than a race.
RACES = {
    "text": [
        Entry(f"{title}, {length}", model, code, _TEXT_GOALS)
        for title, model, code in (
            ("embedding", "embedding", "embedder"),
            ("classification", "text-classification", "transformers"),
        )
        for length in ("short", "long")
    ],
    "images": [
        Entry("ResNet-50", "image-classification", "resnet", {"mosec": Goal(("mosec",), 1.3)})
    ],
    "llama": [Entry("Llama 3B", "llama", "llama", {_GENERATE: Goal((_GENERATE,), 1.2)})],
}


def subjects(part: str) -> list[str]:
    return [subject for entry in RACES.get(part, ()) for subject in entry.rows]


def settings(part: str, cores: int) -> dict[str, list[Setting]]:
    """What each rival may choose from. Python holds a worker back, so several share the GPU."""
    few, some, many, most = (max(1, min(cores, 16) * eighths // 8) for eighths in (1, 2, 4, 6))
    loops = [Setting(1, 1024), Setting(2, 256), Setting(2, 1024)]
    return {
        "text": {
            "mosec": [Setting(count, 256 // count, 5) for count in sorted({few, some, many})],
            "litserve": [
                Setting(count, *batching)
                for count in sorted({few, some})
                for batching in ((256 // count, 0), (128 // count, 10))
            ],
            _LOOP: loops,
            _OWN_LOOP: loops,
        },
        "images": {"mosec": [Setting(few, 64, 5, decoders=most), Setting(most, 16, 2)]},
        "llama": {_GENERATE: [Setting(1, 32)]},
    }[part]


@dataclass(frozen=True)
class Track:
    folder: Path
    programs: Programs
    rehearse: bool

    @property
    def _weights(self) -> Path:
        return self.folder / "weights"

    def fetch_shapes(self, parts: Sequence[str], unpacked: Path | None) -> None:
        if unpacked:
            shutil.copytree(unpacked / "shapes", self._weights)
        else:
            kit.fetch_shapes(self._weights, {*_models(parts), "vllm"} & kit.SHAPES.keys())

    def make_weights(self, parts: Sequence[str]) -> bool:
        size, here = "small" if self.rehearse else "real", Path(__file__).parent
        subprocess.run([self.programs.python, here / "photos.py", self.folder], check=True)
        command = [self.programs.python, here / "weights.py", self._weights, size, *_models(parts)]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return True

    def run(self, part: str, until: float) -> Iterator[Row]:
        """It aims to be done by the time `until`."""
        os.environ["no_proxy"] = "127.0.0.1"
        started, entries = time.monotonic(), RACES[part]
        patience = max(_PATIENCE, 0.7 * (until - started))
        with ExitStack() as stack:
            # All start at once, and nothing starts while another is timed.
            with ThreadPoolExecutor(16) as pool:
                triton = pool.submit(stack.enter_context, self._triton(part, patience))
                others = [
                    (names, choices, pool.submit(stack.enter_context, context))
                    for names, choices, context in self._rivals(part, patience)
                ]
            server = triton.result()
            note(f"{part}: the servers took {time.monotonic() - started:.0f} s to start")
            for number, entry in enumerate(entries):
                race, now = self._race(entry, server, others), time.monotonic()
                yield from race.run(entry.rows, now + (until - 5 - now) / (len(entries) - number))

    @contextmanager
    def _triton(self, part: str, patience: float) -> Iterator[Server]:
        """The models are as `tritonup add` writes them."""
        root = self.folder / part / "models"
        for name in _models([part]):
            draft = draft_pretrained(
                FolderModel.find(self._weights / name), name, None, trusted=False
            )
            for file, content in draft.files.items():
                (path := root / name / file).parent.mkdir(parents=True, exist_ok=True)
                (path.write_bytes if isinstance(content, bytes) else path.hardlink_to)(content)
        with serving(build_release(root), self.programs, root.parent, patience) as server:
            yield server

    def _rivals(
        self, part: str, patience: float
    ) -> Iterator[tuple[list[str], list[Setting], AbstractContextManager[Any]]]:
        """Each program to start, after the rivals that it runs and their settings."""
        chosen = settings(part, 1 if self.rehearse else len(os.sched_getaffinity(0)))
        if self.rehearse:
            chosen = {
                name: [one._replace(workers=1, batch=max(2, one.batch // 64)) for one in own[:2]]
                for name, own in chosen.items()
            }

        def models(names: Sequence[str]) -> dict[str, str]:
            pairs = ((entry, name) for entry in RACES[part] for name in names)
            return {entry.code_for(name): str(self._weights / entry.model) for entry, name in pairs}

        given = {"python": str(self.programs.python), "patience": patience, "start": "spawn"}
        if looped := [name for name in chosen if name in _LOOPS]:
            own = chosen[looped[0]]
            yield looped, own, looping(models(looped), max(one.workers for one in own), **given)
        for name in chosen.keys() - looped:
            for workers in {one.workers for one in chosen[name]}:
                own = [one for one in chosen[name] if one.workers == workers]
                yield [name], own, rivals(name, models([name]), own, fronts=2 * workers, **given)

    def _race(self, entry: Entry, server: Server, others: Sequence[Any]) -> Race:
        load = self._work(entry)
        field: dict[str, Any] = {name: {} for goal in entry.goals.values() for name in goal.rivals}
        ours = contenders.on_triton(server, load, gpu=not self.rehearse)
        race = Race(entry.title, ours, field, load.agree, self.rehearse)
        for names, choices, start in others:
            for name, setting in ((name, setting) for name in names for setting in choices):
                code = entry.code_for(name)
                if error := start.exception():
                    race.faults[name].append(explain(error))
                elif name in _LOOPS:
                    field[name][setting] = contenders.in_loop(start.result(), setting, load, code)
                else:
                    field[name][setting] = contenders.on_peer(start.result()[setting], load, code)
        return race

    def _work(self, entry: Entry) -> work.Work:
        if entry.code == "llama":
            load = work.prompts(entry.model, short=self.rehearse)
        elif entry.code == "resnet":
            load = work.photos(entry.model, self.folder)
        else:
            load = work.texts(entry.model, long=entry.title.endswith("long"))
        return replace(load, clients=_REHEARSAL_CLIENTS) if self.rehearse else load


def _models(parts: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(entry.model for part in parts for entry in RACES[part]))
