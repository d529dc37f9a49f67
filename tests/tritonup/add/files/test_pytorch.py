import zipfile

import pytest

from tests.tritonup.add.files.support.archives import LEAF, exported, program, torchscript, tree
from tests.tritonup.add.files.support.drafts import checked, dims, draft, refusal, sample_shapes
from tests.tritonup.check.support.build import zipped

TWO = "a: Tensor, words: List[str]) -> Tuple[Tensor, List[str]]"
INPUTS = ["words:STRING:-1", "a:FP32:-1,3"]


def test_torchscript_names_the_options_that_it_needs(tmp_path):
    assert (
        "--input a:TYPE:SHAPE --input words:STRING:-1 --output output_0:TYPE:SHAPE "
        "--output output_1:STRING:-1\n"
    ) in refusal(torchscript(tmp_path / "net.pt", TWO))


def test_torchscript_inputs_are_listed_in_the_order_of_forward(tmp_path):
    made = draft(torchscript(tmp_path / "net.pt", TWO), inputs=INPUTS, outputs=["y:FP32:-1,2"])
    config = checked(made, tmp_path)
    assert list(dims(config.input).items()) == [("a", [3]), ("words", [1])]
    assert (config.backend, config.max_batch_size) == ("pytorch", 32)


@pytest.mark.parametrize(
    ("forward", "inputs", "outputs", "says"),
    [
        (TWO, ["x:FP32:1"], ["y:FP32:1"], "`forward(a, words)`, with no `x`"),
        (TWO, INPUTS, ["y:FP32"], "--input a:FP32:-1,3 --input words:STRING:-1 --output"),
        (TWO, INPUTS, ["y:FP32:1", "z:FP32:1"], "`z` is a `List[str]`"),
        (TWO, INPUTS, ["y:FP32:1", "z:STRING:1", "w:FP32:1"], "returns only 2"),
        ("x: Tensor, k: int=2) -> Tensor", [], [], "takes `k: int`"),
        ("x: Tensor) -> Tuple[Tensor, int]", [], [], "returns `Tuple[Tensor, int]`"),
        ("x: Dict[str, Tensor]) -> Tensor", [], [], "--input KEY:TYPE:SHAPE"),
    ],
)
def test_torchscript_is_held_to_its_signature(tmp_path, forward, inputs, outputs, says):
    path = torchscript(tmp_path / "net.pt", forward)
    assert says in refusal(path, inputs=inputs, outputs=outputs)


@pytest.mark.parametrize(
    ("given", "result", "ranges", "batch", "says"),
    [
        (["b", 3], ["b"], {"b": (2, None)}, 32, "joined along it"),
        (["b", 3], ["b"], {"b": (0, 8)}, 8, "joined along it"),
        ([1, 3], [1], {}, 0, "dynamic_shapes={'x': {0: torch.export.Dim('batch')}}"),
        (["b", 3], ["u"], {}, 0, "do not share one first dimension"),
        (["b", 3], [], {}, 0, "do not share one first dimension"),
        (["b", 3], ["b", "b"], {}, 0, "tied to another size"),
        (["b", 3], ["b"], {"b": (4, 8)}, 0, "at least 4"),
    ],
)
def test_an_export_is_batched_within_its_bounds(tmp_path, given, result, ranges, batch, says):
    made = draft(exported(tmp_path / "net.pt2", given, result, ranges=ranges))
    assert checked(made, tmp_path).max_batch_size == batch
    assert says in made.notes[0]


def test_an_export_keeps_its_example_sizes_its_keys_and_its_torch(tmp_path):
    gives = tree("transformers.Output", LEAF, keys=["logits"])
    made = draft(exported(tmp_path / "net.pt2", ["b", "t"], ["b", 2], gives=gives, device="cuda"))
    assert sample_shapes(made) == {"x": [1, 4]}
    assert dims(checked(made, tmp_path).output) == {"logits": [2]}
    assert made.files["requirements.txt"] == b"torch>=2.9\n"
    assert "exported on a GPU" in made.notes[-1]


def test_an_export_in_the_old_layout_pins_its_torch(tmp_path):
    with zipfile.ZipFile(tmp_path / "net.pt2", "w") as archive:
        text = program([1], [1]).replace("2.9.1", "2.6.0")
        archive.writestr("serialized_exported_program.json", text)
    assert draft(tmp_path / "net.pt2").files["requirements.txt"] == b"torch==2.6.*\n"


@pytest.mark.parametrize(
    ("file", "options", "says"),
    [
        ({"nodes": ["torch.ops.torchvision.nms.default"]}, {}, "not part of torch"),
        ({"takes": tree("mine.Batch", LEAF)}, {}, "takes a `mine.Batch`"),
        ({"ranges": {"b": (0, 8)}}, {"max_batch_size": 9}, "at most 8"),
        ({}, {"inputs": ["x:FP32:1"]}, "Leave out `--input`"),
    ],
)
def test_an_export_that_would_not_work_is_refused(tmp_path, file, options, says):
    assert says in refusal(exported(tmp_path / "net.pt2", ["b"], ["b"], **file), **options)


@pytest.mark.parametrize(
    ("entries", "says"),
    [
        ({"data.pkl": ""}, "a PyTorch checkpoint or state dict"),
        ({"archive_format": "pt2", "data/aotinductor/model/a.so": ""}, "an AOTInductor package"),
        ({"data/aotinductor/model/a.so": ""}, "an AOTInductor package"),
        ({"archive_format": "pt2", "models/model.json": "[]"}, "not in a form"),
    ],
)
def test_other_archives_get_the_lines_that_export_the_model(tmp_path, entries, says):
    zipped(tmp_path / "net.pt2", entries)
    message = refusal(tmp_path / "net.pt2")
    assert says in message
    assert "torch.export.save(" in message
