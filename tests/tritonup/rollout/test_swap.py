"""The order of a swap, over many graphs. local/test_updates.py has the real Triton."""

import json
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tritonup.errors import DeployError
from tritonup.progress import silent
from tritonup.repository import build_release
from tritonup.rollout.changes import Changes, Entry, preview, reload_obstacles, restart_reasons
from tritonup.rollout.swap import RolledBackError, swap

NAMES = "abcdef"


class Triton:
    """Loads as Triton does, and after each step checks what a request to each model would meet."""

    def __init__(self, old, new, failing_load):
        self.releases = [old, new]
        self.entries = {entry.key: entry for release in (old, new) for entry in release.values()}
        self.links = {name: entry.key for name, entry in old.items()}
        self.loaded = dict(old)
        self.loads = []
        self._fails = (number == failing_load for number in count())

    def link(self, name, key):
        self.links[name] = key

    def unlink(self, name):
        del self.links[name]

    def config(self, key):
        steps = (f'step {{ model_name: "{name}" }}' for name in self.entries[key].members)
        return f"ensemble_scheduling {{ {' '.join(steps)} }}"

    def load(self, name, config=None):
        if next(self._fails):
            raise DeployError("it does not load")
        entry = self.entries[self.links[name]]
        if config is not None:
            entry = Entry(entry.key, tuple(s.model_name for s in config.ensemble_scheduling.step))
        self.loaded[name] = entry
        self.loads.append(name)
        self.check()

    def unload(self, name):
        self.loaded.pop(name, None)
        self.check()

    def check(self):
        old, new = self.releases
        for name in old.keys() & new.keys():
            assert path(name, self.loaded) in (path(name, old), path(name, new))


def path(name, models):
    return (models[name].key, [path(member, models) for member in models[name].members])


@st.composite
def releases(draw):
    manifest = {}
    for name in NAMES:
        if draw(st.integers(0, 5)):
            members = tuple(other for other in manifest if draw(st.integers(0, 2)) == 0)
            manifest[name] = Entry(f"{name}{draw(st.integers(0, 1))}{''.join(members)}", members)
    return manifest


@st.composite
def updates(draw):
    old, other = draw(releases()), draw(releases())
    new = {}
    for name in NAMES:
        entry = draw(st.sampled_from([old, old, other])).get(name)
        if entry and set(entry.members) <= set(new):
            new[name] = entry
    return old, new


@settings(max_examples=300)
@given(updates(), st.none() | st.integers(0, 12), st.booleans())
def test_each_request_meets_one_release_whole_whatever_fails(update, failing_load, proof_passes):
    old, new = update
    triton = Triton(old, new, failing_load)

    def prove():
        triton._fails = iter(lambda: False, None)
        if not proof_passes:
            raise DeployError("it answers nonsense")

    try:
        swap(triton, triton, old, new, prove=prove, report=silent)
    except RolledBackError:
        expected = old
    else:
        expected = new
        assert proof_passes
    assert triton.loaded == expected
    assert triton.links == {name: entry.key for name, entry in expected.items()}
    same = {name for name in old.keys() & new.keys() if path(name, old) == path(name, new)}
    assert not same & set(triton.loads)


def test_one_changed_member_is_loaded_once_and_alone():
    old = {"a": Entry("a0"), "b": Entry("b0"), "c": Entry("c0", ("a", "b"))}
    triton = Triton(old, new := old | {"a": Entry("a1")}, None)
    swap(triton, triton, old, new, prove=lambda: None, report=silent)
    assert triton.loads == ["a"]


@pytest.mark.parametrize(
    ("new", "words"),
    [
        ({"llm": "1", "small": "1"}, ""),
        ({"llm": "1", "small": "2"}, "Models changed: small\nTriton keeps serving throughout."),
        ({"small": "1"}, "Models removed: llm\nTriton keeps serving throughout."),
        ({"llm": "2", "small": "1"}, "Models changed: llm\nTriton restarts, because llm is big."),
        ({"other": "1", "small": "1"}, "Models added: other\nModels removed: llm\nTriton restarts"),
    ],
)
def test_the_preview_names_the_models_and_any_restart(new, words):
    old = {"llm": Entry("1"), "small": Entry("1")}
    changes = Changes.between(old, {name: Entry(key) for name, key in new.items()})
    shown = preview(changes, restart_reasons(changes, {"llm": "is big"}))
    assert shown.startswith(words)
    assert bool(shown) == bool(words)


@pytest.mark.parametrize(
    ("shares", "gpu", "blocked"),
    [
        ([0.7], True, 1),
        ([0.7], False, 0),
        ([0.4], True, 0),
        ([0.4, 0.4], True, 2),
        ([None], True, 1),
    ],
)
def test_a_language_model_reloads_only_where_a_second_copy_fits(tmp_path, shares, gpu, blocked):
    for number, share in enumerate(shares):
        (version := tmp_path / f"llm{number}/1").mkdir(parents=True)
        (version.parent / "config.pbtxt").write_text('backend: "vllm"')
        arguments = {"model": "x"} | ({"gpu_memory_utilization": share} if share else {})
        (version / "model.json").write_text(json.dumps(arguments))
    assert len(reload_obstacles(build_release(tmp_path), gpu=gpu, native_vllm=True)) == blocked
