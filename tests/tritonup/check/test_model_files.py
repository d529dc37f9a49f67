import pickle
import shutil

import pytest

from tests.support.environment import CHECKOUT
from tests.tritonup.check.support.build import X_TO_Y, findings, only, tensor, write, zipped

TORCH = f'platform: "pytorch_libtorch"\n{X_TO_Y}'
TORCHSCRIPT = CHECKOUT / "model_repository/linear_regression_model/1/model.pt"
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"GGUF\x03\x00\x00\x00", "It is a GGUF file, and the backend `pytorch` wants TorchScript"),
        (LFS, "git lfs pull"),
        (pickle.dumps({"weight": [1.0]}, protocol=2), "torch.jit.script"),
        (b'\x40\0\0\0\0\0\0\0{"w":{}}', "safetensors"),
        (b"\x08\x08\x12\x07pytorch", "It is an ONNX model"),
        (b"<!DOCTYPE html>", "a web page"),
        (b"", "It is empty"),
        (TORCHSCRIPT.read_bytes()[:900], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) and value != LFS else "",
)
def test_a_file_that_is_not_torchscript_is_named_for_what_it_is(tmp_path, content, says):
    error = only(findings(tmp_path, {"m/config.pbtxt": TORCH, "m/1/model.pt": content}))
    assert error.startswith("m/1/model.pt: ") and says in error


def test_a_state_dict_is_recognised_without_being_unpickled(tmp_path):
    trap = b"cbuiltins\nopen\n(V%s\nVw\ntR." % bytes(tmp_path / "ran")
    zipped(tmp_path / "m/1/model.pt", {"data.pkl": trap, "data/0": bytes(4)})
    assert "`state_dict`" in only(findings(tmp_path, {"m/config.pbtxt": TORCH}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["model.onnx", "model.plan"])
def test_other_backends_refuse_torchscript_and_pointers(tmp_path, name):
    assert "It is TorchScript" in only(
        findings(tmp_path, {f"m/1/{name}": TORCHSCRIPT.read_bytes()})
    )
    assert "Git LFS pointer" in only(findings(tmp_path, {f"m/1/{name}": LFS}))


def test_a_pointer_among_other_files_is_a_warning(tmp_path):
    files = {"m/config.pbtxt": 'backend: "mine"', "m/1/model.safetensors": LFS}
    assert "Git LFS pointer" in only(findings(tmp_path, files, "warning"))


def test_a_file_under_another_name_is_pointed_out(tmp_path):
    files = {"m/config.pbtxt": TORCH, "m/1/best.pt": TORCHSCRIPT.read_bytes()}
    assert 'default_model_filename: "best.pt"' in only(findings(tmp_path, files))
    assert findings(tmp_path, {"m/config.pbtxt": TORCH + 'default_model_filename: "best.pt"'}) == []


def test_only_the_versions_that_are_served_need_a_sound_file(tmp_path):
    files = {"m/config.pbtxt": TORCH, "m/1/model.pt": LFS, "m/2/model.pt": TORCHSCRIPT}
    assert findings(tmp_path, files) == []
    everything = {"m/config.pbtxt": TORCH + "version_policy { all {} }"}
    assert only(findings(tmp_path, everything)).startswith("m/1/model.pt")


def test_pytorch_needs_its_tensors_listed(tmp_path):
    errors = findings(tmp_path, {"m/1/model.pt": TORCHSCRIPT})
    assert len(errors) == 2 and "lists no `input`" in errors[0]


def test_the_inputs_must_be_as_many_as_forward_takes(tmp_path):
    write(tmp_path, {"m/config.pbtxt": TORCH + tensor("input", "mask"), "m/1/": None})
    shutil.copyfile(TORCHSCRIPT, tmp_path / "m/1/model.pt")
    assert "has `forward(input)`, and the config feeds it 2 inputs" in only(findings(tmp_path))


@pytest.mark.parametrize(
    ("arguments", "errors", "warnings"),
    [
        ("a: Tensor,\n    b: Tensor", 1, 0),
        ("a: Tensor,\n    b: Optional[Tensor]=None", 0, 1),
        ("tensors: Dict[str, Tensor]", 0, 0),
        ("tensors: Dict[str, Tensor],\n    b: Tensor", 0, 1),
    ],
)
def test_arguments_that_may_be_left_out_are_no_error(tmp_path, arguments, errors, warnings):
    code = f"class Net(Module):\n  def forward(self: __torch__.Net,\n    {arguments}) -> Tensor:\n"
    entries = {
        "data.pkl": b"\x80\x02c__torch__\nNet\n",
        "constants.pkl": "",
        "code/__torch__.py": code,
    }
    zipped(tmp_path / "m/1/model.pt", entries)
    assert len(findings(tmp_path, {"m/config.pbtxt": TORCH})) == errors
    assert len(findings(tmp_path, severity="warning")) == warnings


@pytest.mark.parametrize(
    "setting", ['runtime: "model.py"', 'model_repository_agents { agents { name: "decrypt" } }']
)
def test_files_that_something_else_reads_are_not_judged(tmp_path, setting):
    assert findings(tmp_path, {"m/config.pbtxt": TORCH + setting, "m/1/model.pt": "secret"}) == []


VLLM = {"m/config.pbtxt": 'backend: "vllm"\n'}


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('{"model": "a/b",\n}', ":2: It is not valid JSON"),
        ("[]", "a JSON object"),
        ('{"dtype": "half"}', "It names no model"),
        ('{"model": "${name}"}', "never filled in"),
        ('{"model": "https://huggingface.co/a/b"}', "Write only `OWNER/NAME`"),
        ('{"model": "./weights"}', "nor in the version folder"),
        ('{"model": "a/b",\n"gpu_memory_utilization": 90}', ":2: `gpu_memory_utilization` is 90"),
        ('{"model": "a/b", "max_model_len": "8192"}', "without quotes"),
        ('{"model": "a/b", "dtype": "fp16"}', "one of auto, half"),
        ("[" * 100_000, "nests too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_model_json_is_an_error(tmp_path, text, says):
    assert says in only(findings(tmp_path, VLLM | {"m/1/model.json": text}))


def test_a_misspelt_argument_is_an_error_only_where_vllm_itself_would_read_it(tmp_path):
    files = VLLM | {"m/1/model.json": '{"model": "a/b", "max-model-length": 9, "brand_new": 1}'}
    assert "Did you mean `max_model_len`?" in only(findings(tmp_path, files, target="digitalocean"))
    assert findings(tmp_path, target="local") == []
    assert len(findings(tmp_path, severity="warning")) == 2


@pytest.mark.parametrize("setting", ["max_batch_size: 8", "model_transaction_policy {}"])
def test_a_config_that_contradicts_the_vllm_backend_is_an_error(tmp_path, setting):
    files = {"m/config.pbtxt": f'backend: "vllm"\n{setting}', "m/1/model.json": '{"model": "a/b"}'}
    assert only(findings(tmp_path, files)).startswith("m/config.pbtxt:2: The vLLM backend")
