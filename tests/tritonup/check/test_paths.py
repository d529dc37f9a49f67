"""Paths in code and configs, against where the server will look."""

import pytest

from tests.tritonup.check.support.build import X_TO_Y, findings, only, write
from tests.tritonup.check.support.code import (
    DROPLET,
    ENDPOINT,
    EVERY_TARGET,
    LOCAL,
    OWN_IMAGE,
    app_faults,
    environment,
    faults,
    model,
)

WEIGHTS = {"m/1/w.txt": "1"}
RIGHT = 'Write `Path(__file__).parent / "w.txt"`'
FROM_ITS_PLACE = [
    "open(Path(__file__).parent / 'NAME')",
    "Path(__file__).resolve().with_name('NAME').read_text()",
    "(Path(__file__).parents[1] / '1' / 'NAME').open()",
    "open(os.path.join(os.path.dirname(os.path.abspath(__file__)), 'NAME'), 'rb')",
    "open(os.path.join(args['model_repository'], args['model_version'], 'NAME'))",
    "open(f\"{args['model_repository']}/1/NAME\")",
    "self.home = pb.get_model_dir()\nopen(self.home + '/NAME')",
    "import numpy as np\nnp.loadtxt(str(Path(__file__).parent.joinpath('NAME')))",
    "def read(name):\n    return open(Path(__file__).parent / name)\nread('NAME')",
]


@pytest.mark.parametrize("code", FROM_ITS_PLACE)
def test_a_file_that_code_surely_opens_must_be_there(tmp_path, code):
    assert faults(tmp_path, model(initialize=code.replace("NAME", "w.txt")) | WEIGHTS) == []
    said = only(faults(tmp_path, model(initialize=code.replace("NAME", "gone.csv"))))
    assert (
        said.startswith("warning m/1/model.py:") and "It opens `1/gone.csv`, which is not" in said
    )


@pytest.mark.parametrize("stack", EVERY_TARGET)
@pytest.mark.parametrize(
    "path", ["w.txt", "./1/w.txt", "model_repository/m/1/w.txt", "/home/sam/w.txt", r"C:\ml\w.txt"]
)
def test_a_path_that_works_only_on_the_authors_computer_is_an_error(tmp_path, stack, path):
    said = only(faults(tmp_path, model(initialize=f"open({path!r})") | WEIGHTS, **stack))
    assert said.startswith("error m/1/model.py:9: It opens") and RIGHT in said


@pytest.mark.parametrize(
    "code",
    [
        "# Download it from the wiki first.\nimport subprocess\nopen('/home/sam/w.json')",
        "open(os.path.join(args['model_repository'], args['model_name'], '1/w.json'))",
        "open('/models/m/w.json')",
        "open('/models/renamed/1/w.json')",
        "self.Auto.from_pretrained('model_repository/m/1/w.json')",
        "self.booster.load_model('w.json')",
        "YOLO('/home/sam/w.json')",
    ],
)
def test_other_ways_to_miss_a_file_that_is_deployed(tmp_path, code):
    said = only(faults(tmp_path, model(initialize=code) | {"m/1/w.json": "{}"}, **DROPLET))
    assert 'Write `Path(__file__).parent / "w.json"`' in said
    assert said.startswith("warning" if "renamed" in code else "error")


def test_a_parameter_that_names_a_place_to_write_to_is_no_fault(tmp_path):
    config = 'parameters { key: "cache_dir" value { string_value: "/data/hf" } }'
    assert faults(tmp_path, model(config=config), **DROPLET) == []


def test_the_advice_leads_to_a_file_in_another_folder_or_another_case(tmp_path):
    files = model(initialize="open(Path(__file__).parent / 'W.txt')") | {"m/data/w.txt": ""}
    assert 'Path(__file__).parent.parent / "data/w.txt"' in only(faults(tmp_path, files))


def test_each_target_keeps_the_repository_in_its_own_place(tmp_path):
    write(tmp_path, model(initialize="open('/models/m/1/w.txt')") | WEIGHTS)
    assert faults(tmp_path) == faults(tmp_path, **DROPLET) == []
    assert RIGHT in only(faults(tmp_path, **ENDPOINT))
    write(tmp_path, model(initialize="open('/opt/ml/model/m/1/w.txt')"))
    assert faults(tmp_path, **ENDPOINT) == []
    assert RIGHT in only(faults(tmp_path, **DROPLET))


def test_your_own_image_may_have_any_path(tmp_path):
    code = "open('/weights/w.txt')\nopen('w.txt')"
    assert faults(tmp_path, model(initialize=code), **OWN_IMAGE) == []
    assert only(faults(tmp_path, WEIGHTS, **OWN_IMAGE)).startswith("warning m/1/model.py:10")


def test_a_path_that_this_computer_has_works_only_here(tmp_path):
    write(tmp_path, model(initialize="os.listdir('/home')"))
    assert faults(tmp_path, **LOCAL) == []
    assert "only this computer has" in only(findings(tmp_path, None, "note", **LOCAL))


@pytest.mark.parametrize(
    "code",
    [
        "open(os.environ['WEIGHTS'])",
        "open(os.path.join(args['other'], 'gone'))",
        "open(f'{len(args)}.txt')",
        "path = 'gone'\npath = os.getenv('P')\nopen(path)",
        "path = 'go'\npath += 'ne'\nopen(path)",
        "if os.path.exists('gone'):\n    open('gone')",
        "try:\n    open('gone')\nexcept OSError:\n    pass",
        "open('log.txt', 'a')\nPath('out').open(mode='w')",
        "os.chdir(Path(__file__).parent)\nopen('w.txt')",
        "self.download()\nopen('made.bin')",
        "self.tts.tts_to_file(text='hi', file_path='out.wav')\nopen('out.wav')",
        "p = Path(__file__).parent / 'w'\nself.s3.fget_object('models', 'w', p)\nopen(p)",
        "self.store.get('s3://bucket/model', 'repo')\nopen('repo/config.json')",
        "with open(\n'w',\n'w+b',\n) as f:\n    pass\nopen('w')",
        "self.shell('curl -o w https://example.com')\nopen('w')",
        "for each in os.listdir('.'), os.listdir(os.getcwd()), os.listdir('/'): ...",
        "os.listdir('/models')\nopen('/models/other/config.pbtxt')",
        "self.whisper.load_model('tiny.en')\nYOLO('yolo11n.pt')",
        "Path('made').write_text('')\nopen('made')",
        "open('/proc/cpuinfo')\nopen('/tmp/cache.json')\nopen('~/file')",
        "self.AutoModel.from_pretrained('owner/name')",
        "self.store.open(1)\nself.session.load('gone')",
        "def open(name): ...\nopen('gone')",
        "self.path = 'gone'\nvars(self).update(self.__dict__)\nopen(self.path)",
        "self.path = 'gone'\nother = self\nother.path = __file__\nopen(self.path)",
        "os.listdir(Path(__file__).parent)\nos.listdir(args['model_repository'])",
        "open(Path(__file__).parents[2] / 'other/config.pbtxt')",
    ],
)
def test_a_path_that_is_computed_guarded_or_made_is_no_fault(tmp_path, code):
    assert faults(tmp_path, model(initialize=code) | model(name="other"), **DROPLET) == []


def test_a_default_that_is_overridden_is_no_fault(tmp_path):
    reader = "class Reader:\n    path: str = 'gone'\n    def read(self):\n        open(self.path)"
    assert "`gone`" in only(faults(tmp_path, model(reader, "Reader().read()")))
    assert faults(tmp_path, model(f"@dataclass\n{reader}", "Reader(__file__).read()")) == []
    subclass = "from base import Reader\nclass Ours(Reader):\n    path = __file__"
    assert faults(tmp_path, model(subclass, "Ours().read()") | {"m/1/base.py": reader}) == []


@pytest.mark.parametrize("end", ["sys.exit()", "sys.exit(0)", "triton.serve()"])
def test_what_follows_a_scripts_other_mode_is_not_sure_to_run(tmp_path, end):
    assert app_faults(tmp_path, f"if serving:\n    {end}\nopen('gone')") == []
    assert app_faults(tmp_path, "if broken:\n    sys.exit('usage')\nopen('gone')") != []


def test_a_file_beside_the_models_is_not_deployed(tmp_path):
    files = model(initialize="open(Path(__file__).parents[2] / 'vocab.txt')") | {"vocab.txt": ""}
    assert "`../vocab.txt`, which is outside the folder" in only(faults(tmp_path, files))


def test_an_app_runs_in_its_folder_and_has_only_what_is_deployed(tmp_path):
    files = {"data/w.txt": "", ".env": "A=1", "big.csv": ""}
    assert app_faults(tmp_path, "open('data/w.txt')", files, **DROPLET) == []
    for path, words in {
        "w.txt": 'Path(__file__).parent / "data/w.txt"',
        ".env": "--secret --path env.NAME",
        "big.csv": "take it out of `appExclude`",
        "../up.txt": "Set `appFolder`",
        "/home/sam/w.txt": "which is not deployed",
    }.items():
        said = app_faults(tmp_path, f"open({path!r})", **DROPLET, appExclude="*.csv")
        assert words in only(said)


@pytest.mark.parametrize(
    ("value", "count"),
    [("/home/sam/bert", 1), ("/workspace/bert", 1), ("/models/m/1", 0), ("/v1/embed", 0)],
)
def test_a_parameter_that_names_a_place_on_the_authors_computer(tmp_path, value, count):
    config = f'parameters {{ key: "path" value {{ string_value: "{value}" }} }}'
    assert len(faults(tmp_path, model(config=config), **DROPLET)) == count


@pytest.mark.parametrize(
    "path", ["env.tar.gz", "/home/sam/env.tar.gz", "$$TRITON_MODEL_DIRECTORY/../env.tar.gz"]
)
def test_an_environment_that_is_not_deployed_is_an_error(tmp_path, path):
    files = model(config=environment(path)) | {"env.tar.gz": ""}
    assert only(faults(tmp_path, files, **DROPLET)).startswith("error m/config.pbtxt:4:")


def test_a_model_file_beside_the_models_is_an_error(tmp_path):
    config = f'backend: "onnxruntime"\n{X_TO_Y}default_model_filename: "../../shared.onnx"'
    files = {"m/config.pbtxt": config, "m/1/": None, "shared.onnx": ""}
    assert only(faults(tmp_path, files)).startswith("error m/config.pbtxt:4: `../../shared.onnx`")
