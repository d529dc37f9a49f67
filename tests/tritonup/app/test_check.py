import pytest

from tests.tritonup.app.support import EXAMPLE, write
from tritonup.app.source import AppSpec
from tritonup.check.run import check_script
from tritonup.errors import DeployError
from tritonup.proof import bound_models
from tritonup.settings import parse_settings

START = "import os\nfrom pytriton.triton import Triton\n"
PEM = "-----BEGIN PRIVATE KEY-----\\nMIIE"
LFS = "version https://git-lfs.github.com/spec/v1\n"


def findings(script, **more):
    settings = parse_settings({"target": "local", "app": str(script), **more})
    outcome = check_script(AppSpec.of(settings), settings)
    return [(one.severity, one.file.name, one.line, one.cause) for one in outcome.findings]


@pytest.mark.parametrize("name", ["server_v1.py", "server_v2.py"])
def test_the_examples_are_clean(name):
    assert findings(EXAMPLE / name) == []


@pytest.mark.parametrize(
    ("files", "place", "words"),
    [
        ({"other.py": ""}, ("error", "s.py", None), "There is no script"),
        ({"s.py": START + "def f(:\n"}, ("error", "s.py", 3), "not valid Python"),
        ({"s.py": START.encode("utf-16")}, ("error", "s.py", 1), "not UTF-8"),
        ({"s.py": START + "from .x import y"}, ("error", "s.py", 3), "a relative import"),
        ({"s.py": "from pytriton.triton import RemoteTriton"}, ("error", "s.py", None), "Remote"),
        ({"s.py": "print(1)"}, ("warning", "s.py", None), "None of the app's files"),
        ({"s.py": START + "import serving.x"}, ("warning", "s.py", 3), "outside the folder"),
        ({"s.py": START + "os.environ['WANDB_API_KEY']"}, ("warning", "s.py", 3), "`env` lacks"),
        ({"s.py": START + "p.add_argument('-m', required=True)"}, ("warning", "s.py", 3), "`-m`"),
        ({"s.py": START, "gcp.json": f'{{\n"k": "{PEM}"}}'}, ("warning", "gcp.json", 2), "private"),
        ({"s.py": START, "w.pt": LFS}, ("warning", "w.pt", None), "Git LFS pointer"),
        ({"s.py": START, "requirements.txt": "\nnumpy>=2"}, ("error", "requirements.txt", 2), "1."),
        (
            {"s.py": START, "requirements.txt": "nvidia-pytriton==0.5.8"},
            ("warning", "requirements.txt", 1),
            "ignores this line",
        ),
        (
            {"s.py": START, "samples/a/sample_request.json": "{"},
            ("error", "sample_request.json", 1),
            "not valid JSON",
        ),
    ],
)
def test_a_mistake_is_found_and_placed(tmp_path, files, place, words):
    [found] = findings(write(tmp_path / "serving", files) / "s.py")
    assert found[:3] == place
    assert words in found[3]


def test_what_the_settings_supply_is_no_mistake(tmp_path):
    code = START + "import serving.x\nos.environ['KEY']\np.add_argument('model')\n"
    script = (
        write(tmp_path, {"serving/s.py": "\ufeff" + code.replace("\n", "\r\n")}) / "serving/s.py"
    )
    assert findings(script, env={"KEY": "1"}, appArgs="bert", appFolder=str(tmp_path)) == []


class Serving:
    def __init__(self, *names):
        self.models = lambda: list(names)


def test_each_sample_finds_its_model_or_is_refused(tmp_path):
    script = write(tmp_path, {"samples/bert/sample_request.json": ""}) / "s.py"
    folders = [model.folder for model in bound_models(Serving("bert", "gpt"), script)]
    assert folders == [tmp_path / "samples/bert", tmp_path / "samples/gpt"]
    with pytest.raises(DeployError, match=r"named after no model.*Did you mean `berta`"):
        bound_models(Serving("berta"), script)
    write(tmp_path, {"sample_request.json": ""})
    with pytest.raises(DeployError, match="is ambiguous"):
        bound_models(Serving("bert", "gpt"), script)
