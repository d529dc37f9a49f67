import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tritonup.app.support import EXAMPLE, write
from tritonup.app import files
from tritonup.app.release import app_props, rebuild, release_of
from tritonup.errors import RepositoryError, SettingsError
from tritonup.settings import parse_settings

PYTRITON = "nvidia-pytriton==0.7.0"


def settings_for(script, **more):
    return parse_settings({"target": "local", "app": str(script), **more})


def release(script, **more):
    return release_of(settings_for(script, **more))


def own_files(script, **more):
    [entry] = release(script, **more).models
    return {file.path for file in entry.files if not file.path.startswith(".tritonup/")}


def test_secrets_environments_and_state_stay_behind(tmp_path):
    shipped = {"s.py", "lib/util.py", "data/w.bin", ".project-root", "env/config.py", "wandb/x.py"}
    left = (
        *(".git/config", ".env", ".env.prod", "lib/.env", "prod.env", ".netrc", ".aws/credentials"),
        *("Pulumi.yaml", "stacks/Pulumi.do-gpu.yaml", ".pulumi/stacks/a.json", ".tritonup/secret"),
        *("state/.pulumi/meta.yaml", "state/notes", "py/pyvenv.cfg", "py/lib/a.py", "id_ed25519"),
        *("conda/conda-meta/history", "conda/bin/python", "lib/__pycache__/util.pyc", "up.log"),
        *("k8s-nyc1-kubeconfig.yaml", "prod.kubeconfig"),
    )
    write(tmp_path, dict.fromkeys(shipped, "") | dict.fromkeys(left, "hunter2"))
    (tmp_path / "settings.txt").symlink_to(".env")
    (tmp_path / "py/broken").symlink_to("nowhere")
    assert own_files(tmp_path / "s.py") == shipped
    release(tmp_path / "s.py").stage(tmp_path / ".staged")
    staged = list(filter(os.path.isfile, (tmp_path / ".staged").rglob("*")))
    assert len(staged) >= len(shipped)
    assert not any(b"hunter2" in path.read_bytes() for path in staged)


def test_exclude_takes_names_and_paths(tmp_path):
    write(tmp_path, dict.fromkeys(["s.py", "a.ckpt", "b/c.ckpt", "b/raw/1", "raw/1", "data/1"], ""))
    assert own_files(tmp_path / "s.py", appExclude="*.ckpt, ./b/raw, data/") == {"s.py", "raw/1"}
    with pytest.raises(RepositoryError, match="not deployed"):
        release(tmp_path / "s.py", appExclude="*.py")


def test_the_id_follows_content_and_arguments_and_not_the_place(tmp_path):
    script = shutil.copytree(EXAMPLE, tmp_path / "copy") / "server_v1.py"
    first = release(script).id
    assert release(EXAMPLE / "server_v1.py").id == first
    write(script.parent, {".env": "A=1"})
    props = app_props(settings_for(script)) | {"release": first}
    assert rebuild(props).id == first
    others = {release(script.with_name("server_v2.py")).id, release(script, appArgs="-v").id}
    write(script.parent, {"words.json": "{}"})
    assert len({first, *others, release(script).id}) == 4
    with pytest.raises(RepositoryError, match="changed during the update"):
        rebuild(props)


def test_a_script_in_a_package_ships_the_folder_above(tmp_path):
    write(tmp_path, {"top/serving/s.py": "", "top/requirements.txt": "six", "other/x": ""})
    script = tmp_path / "top/serving/s.py"
    assert release(script, appFolder=str(tmp_path / "top")).requirements == (PYTRITON, "six")
    assert own_files(script) == {"s.py"}
    with pytest.raises(RepositoryError, match="not inside `appFolder`"):
        release(script, appFolder=str(tmp_path / "other"))


@pytest.mark.parametrize(
    ("lines", "kept"),
    [
        ("nvidia-pytriton\nnumpy==1.26.4", ("numpy==1.26.4",)),
        ("nvidia_pytriton==0.5.8\ntritonclient[all]==2.41.1\nsix", ("six",)),
        ("\ufefftritonclient>=2.40 # why\r\nNumPy\r\n", ("NumPy", "tritonclient>=2.40")),
    ],
)
def test_pytriton_has_one_version_whatever_the_requirements_say(tmp_path, lines, kept):
    write(tmp_path, {"s.py": "", "requirements.txt": lines})
    assert set(release(tmp_path / "s.py").requirements) == {*kept, PYTRITON}


def test_too_much_is_refused_before_it_is_read(tmp_path, monkeypatch):
    write(tmp_path, {"app/s.py": "", "app/data.bin": "", "s.py": ""})
    os.truncate(tmp_path / "app/data.bin", files.MOST_BYTES + 1)
    with pytest.raises(RepositoryError, match=r"`appExclude`. The largest file is data\.bin"):
        release(tmp_path / "app/s.py")
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(RepositoryError, match="a folder of its own"):
        release("~/s.py")


def test_sagemaker_says_why_not():
    with pytest.raises(SettingsError, match="`app` cannot run on sagemaker, whose image starts"):
        parse_settings({"target": "sagemaker", "app": "s.py"})


@pytest.mark.parametrize("value", ["-n 1 -n 1 'a b'", '["-n", 1, "-n", 1, "a b"]'])
def test_arguments_are_a_list_or_a_line(value):
    assert settings_for("s.py", appArgs=value).app_args == ("-n", "1", "-n", "1", "a b")


@given(st.text("ab '\"\\[]{}:,1\0", min_size=1))
def test_any_arguments_are_words_or_a_clear_error(text):
    try:
        words = settings_for("s.py", appArgs=text).app_args
    except SettingsError as error:
        assert "`appArgs`" in str(error)
    else:
        assert all(isinstance(word, str) and "\0" not in word for word in words)


def test_crlf_changes_neither_the_id_nor_a_data_file(tmp_path):
    texts = dict.fromkeys(["s.py", "lib/a.py", "requirements.txt", "m/config.pbtxt"], "# A\n\n")
    data = {"vocab.txt": b"a\r\n", "model.json": b"{}\r\n", "zipped.py": b"PK\0\r\n"}
    windows = {name: text.replace("\n", "\r\n") for name, text in texts.items()}
    crlf = release(write(tmp_path / "crlf", windows | data) / "s.py")
    assert crlf.id == release(write(tmp_path / "lf", texts | data) / "s.py").id
    crlf.stage(tmp_path / "staged")
    assert {name: (tmp_path / "staged/app" / name).read_bytes() for name in data} == data
    assert (tmp_path / "crlf/s.py").read_bytes() == b"# A\r\n\r\n"
