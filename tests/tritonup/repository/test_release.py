import os
import unicodedata
from pathlib import Path

import pytest

from tests.tritonup.check.support.build import (
    MODEL_PY,
    X_TO_Y,
    ensemble,
    python_model,
    step,
    tensor,
    write,
)
from tritonup.errors import RepositoryError
from tritonup.repository import build_release

CALL = step("m", {"x": "x"}, {"y": "y"})
TEXTS = {
    **python_model(config=X_TO_Y + tensor("output", "z", more='label_filename: "labels.txt"')),
    "m/labels.txt": "no\nyes\n",
    "m/requirements.txt": "numpy\n-r 1/../base.txt\n",
    "m/base.txt": "numpy\n",
    "m/sample_request.json": '{\n"inputs": {"x": 1}}\n',
    "llm/config.pbtxt": 'backend: "vllm"\n',
    "llm/1/model.json": '{\n"model": "a/b"}\n',
}
CLEAN = TEXTS | ensemble(CALL) | {"m/1/weights.bin": b"\r\n\xff"}


def tree(root):
    paths = sorted(root.rglob("*"))
    return {str(p.relative_to(root)): p.read_bytes() if p.is_file() else None for p in paths}


def staged(root, destination):
    release = build_release(root)
    release.stage(destination)
    return release.id, tree(destination)


def resaved(encoding, line_end):
    return {name: text.replace("\n", line_end).encode(encoding) for name, text in TEXTS.items()}


@pytest.mark.parametrize(
    "mess",
    [
        resaved("utf-8", "\r\n"),
        resaved("utf-8", "\r"),
        resaved("utf-8-sig", "\n"),
        resaved("utf-16", "\r\n"),
        {f"{place}.DS_Store": "x" for place in ("", "m/", "m/1/")} | {"m/1/._model.py": "x"},
        {f"{place}.ipynb_checkpoints/a.py": "x" for place in ("", "m/", "m/1/")},
        {"m/1/__pycache__/model.pyc": "x", ".git/HEAD": "x", "m/.git": "x", "e/1/.gitkeep": ""},
        {"removed/1/__pycache__/model.pyc": "x", "m/2/__pycache__/model.pyc": "x"},
        {"README.md": "x", "m/1/model.py~": "x", "m/1/model.py:Zone.Identifier": "x"},
    ],
    ids=["CRLF", "CR", "BOM", "UTF-16", "Finder", "Jupyter", "git", "leftovers", "loose"],
)
def test_a_messy_repository_is_released_like_a_clean_one_and_left_as_it_is(tmp_path, mess):
    messy = write(tmp_path / "my modèls", CLEAN | mess)
    before = tree(messy)
    clean = write(tmp_path / "clean", CLEAN)
    assert staged(messy, tmp_path / "a") == staged(clean, tmp_path / "b")
    assert tree(tmp_path / "b") == tree(clean)
    assert tree(messy) == before


def test_an_ensemble_gets_back_the_version_folder_that_git_dropped(tmp_path):
    root = write(tmp_path / "models", CLEAN)
    whole = staged(root, tmp_path / "a")
    (root / "e/1").rmdir()
    assert staged(root, tmp_path / "b") == whole
    assert not (root / "e/1").exists()


def test_links_into_a_cache_travel_as_their_content(tmp_path):
    write(
        tmp_path / "hub",
        {"blobs/abc": CLEAN["m/1/weights.bin"], "snapshot/w": Path("../blobs/abc")},
    )
    linked = write(tmp_path / "linked", CLEAN | {"m/1/weights.bin": tmp_path / "hub/snapshot/w"})
    assert staged(linked, tmp_path / "a") == staged(
        write(tmp_path / "clean", CLEAN), tmp_path / "b"
    )
    assert not (tmp_path / "a/m/1/weights.bin").is_symlink()


def test_an_accent_means_the_same_however_it_is_stored(tmp_path):
    ids = set()
    for form in ("NFC", "NFD"):
        name = unicodedata.normalize(form, "café")
        root = write(tmp_path / form, python_model(name))
        ids.add(build_release(root, ["café"]).id)
        write(root, ensemble(step(name, {"x": "x"}, {"y": "y"})))
        assert build_release(root, ["e"])["e"].members == ("café",)
    assert len(ids) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"m/1/weights.bin": b"\n\xff"},
        {"m/1/model.py": MODEL_PY + "# more"},
        {"m/1/extra": ""},
        {"e/2/": None},
        python_model("n"),
    ],
)
def test_any_change_of_content_changes_the_id(tmp_path, change):
    before = build_release(write(tmp_path, CLEAN)).id
    assert build_release(write(tmp_path, change)).id != before
    with pytest.raises(RepositoryError, match="changed during the update"):
        build_release(tmp_path, expect=before)


def test_times_and_unselected_models_do_not_change_the_id(tmp_path):
    before = build_release(write(tmp_path, CLEAN), ["m"]).id
    os.utime(tmp_path / "m/1/weights.bin", (0, 0))
    write(tmp_path, {"llm/config.pbtxt": "{{{", "dangling": Path("nowhere")})
    assert build_release(tmp_path, ["m"], expect=before).id == before


def test_an_ensemble_brings_its_members_and_comes_after_them(tmp_path):
    write(tmp_path, CLEAN | ensemble(step("e", {"x": "x"}, {"y": "y"}), name="a"))
    release = build_release(tmp_path, ["a"])
    assert [model.name for model in release.models] == ["m", "e", "a"]
    assert [model.name for model in release.entry_points] == ["a"]
    assert (release.selected, release.backends) == (("a",), ("python",))
    assert release.requirements == ("numpy",)


@pytest.mark.parametrize(
    ("files", "backend"),
    [
        ({"m/1/model.onnx": "", "m/1/model.py": ""}, "onnxruntime"),
        ({"m/1/model.py": "", "m/2/model.onnx": ""}, "python"),
        ({"m/1/": None, "m/config.pbtxt": 'platform: "tensorrt_plan"'}, "tensorrt"),
        ({"m/1/model.py": "", "m/config.pbtxt": 'default_model_filename: "model.pt"'}, "pytorch"),
        ({"m.dali/1/model.dali": ""}, "dali"),
    ],
)
def test_a_missing_backend_is_inferred_as_triton_does(tmp_path, files, backend):
    assert build_release(write(tmp_path, files)).backends == (backend,)


def test_staging_keeps_executables_and_can_link(tmp_path):
    root = write(tmp_path / "models", CLEAN | {"m/tool": "#!/bin/sh"})
    (root / "m/tool").chmod(0o700)
    build_release(root).stage(tmp_path / "copy")
    modes = [(tmp_path / "copy/m" / name).stat().st_mode & 0o777 for name in ("tool", "labels.txt")]
    assert modes == [0o755, 0o644]
    build_release(root).stage(tmp_path / "links", link=True)
    assert (tmp_path / "links/m/1/weights.bin").readlink() == root / "m/1/weights.bin"
    assert tree(tmp_path / "links") == tree(tmp_path / "copy")


def test_a_release_for_a_cpu_keeps_its_id_and_moves_its_instances(tmp_path):
    root = write(tmp_path / "models", python_model(config="instance_group { gpus: 0 count: 2 }"))
    release = build_release(root)
    assert release.gpu_models == ("m",)
    release.on_cpu().stage(tmp_path / "cpu")
    group = build_release(tmp_path / "cpu")["m"].config.instance_group[0]
    assert (group.kind, list(group.gpus), group.count) == (group.KIND_CPU, [], 2)
    assert release.on_cpu().id == release.id


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"m/1/w": Path("../blobs/gone")}, "m/1/w: It links to ../blobs/gone, which leads to no"),
        ({"m/1/a": Path("b"), "m/1/b": Path("a")}, "m/1/a: It links to b, which goes round"),
        ({"m/1/up": Path("../..")}, "m/1/up: It links back to a folder above it"),
        ({"gone": Path("nowhere")}, "gone: It links to nowhere"),
        ({"m/" + "d/" * 40: None}, "deeper than the limit of 32"),
        ({"m/config.pbtxt": "#" * 2**20 + "\n"}, "larger than the limit of 1 MiB"),
        ({"m/config.pbtxt": "name".encode("utf-16-le")}, "not UTF-8 text"),
        (ensemble(step("mm", {}, {})), "e/config.pbtxt:5: The ensemble `e` names `mm`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_release_cannot_carry_is_named(tmp_path, files, says):
    with pytest.raises(RepositoryError) as refusal:
        build_release(write(tmp_path, python_model() | files))
    assert says in str(refusal.value)


def test_a_pipe_is_refused_and_never_opened(tmp_path):
    write(tmp_path, {"m/1/model.py": MODEL_PY})
    os.mkfifo(tmp_path / "m/config.pbtxt")
    with pytest.raises(RepositoryError, match="neither a file nor a folder"):
        build_release(tmp_path)


def test_a_wrong_root_or_name_is_refused_with_a_hint(tmp_path):
    with pytest.raises(RepositoryError, match="There is no folder"):
        build_release(tmp_path / "absent")
    with pytest.raises(RepositoryError, match="There is no folder"):
        build_release(Path("~no-such-user"))
    with pytest.raises(RepositoryError, match="holds no model"):
        build_release(tmp_path)
    with pytest.raises(RepositoryError, match="Did you mean `llm`"):
        build_release(write(tmp_path, CLEAN), ["lm"])
