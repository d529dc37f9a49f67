"""What is learnt from a scikit-learn file before anything in it may run."""

import bz2
import gzip
import json
import lzma
import os
import pickle
import zipfile
import zlib

import pytest

from tests.tritonup.add.files.support.drafts import refusal
from tritonup.add.draft import AddError
from tritonup.add.files.scikit_file import packages_for, read_pickle, read_skops

# An array as joblib writes it: a wrapper, a byte that counts the padding, and 2 doubles.
ARRAY = (
    b"cjoblib.numpy_pickle\nNumpyArrayWrapper\n)\x81(Vshape\n(I2\ntVdtype\n"
    b"cnumpy\ndtype\n(Vf8\ntR(I3\nV<\nNNNI-1\nI-1\nI0\ntbVnumpy_array_alignment_bytes\nI16\ndb"
    b"\x03\xff\xff\xff" + b"cevil\nx\n" * 2
)


def model(path, step="numpy\nlog1p", version="1.7.2", pack=bytes):
    state = f"Vstep\nc{step}\nV_sklearn_version\nV{version}\ndb.".encode()
    path.write_bytes(pack(b"\x80\x02csklearn.pipeline\nPipeline\n)\x81(Vw\n" + ARRAY + state))
    return path


@pytest.mark.parametrize("pack", [bytes, zlib.compress, gzip.compress, bz2.compress, lzma.compress])
def test_the_version_and_the_packages_are_found_past_the_arrays(tmp_path, pack):
    saved = read_pickle(model(tmp_path / "m.joblib", "imblearn.over_sampling\nSMOTE", pack=pack))
    assert packages_for(saved, []) == ["scikit-learn==1.7.2", "imbalanced-learn"]


def test_a_pickle_that_is_not_allowed_runs_nothing(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "m.pkl").write_bytes(pickle.dumps(Trap()))
    questions = []
    assert "`--trust-pickle`" in refusal(tmp_path / "m.pkl", confirm=questions.append)
    assert "can run any code in it. Load it on this computer?" in questions[0]
    assert not (tmp_path / "ran").exists()


def test_an_unknown_module_is_never_installed_by_its_name(tmp_path):
    saved = read_pickle(model(tmp_path / "m.joblib", "features\nClean"))
    with pytest.raises(AddError, match=r"module `features`.*--requirement PACKAGE"):
        packages_for(saved, [])
    wished = ["acme-features", "Scikit_Learn==1.7.1"]
    assert packages_for(saved, wished) == wished[::-1]


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"step": "__main__\nClean"}, "needs `Clean` from the script or notebook"),
        ({"step": "cloudpickle.cloudpickle\n_make_function"}, "needs code from the Python"),
        ({"step": "torch._utils\n_rebuild_tensor_v2"}, "a PyTorch checkpoint"),
        ({"version": "1.0 --index-url x"}, "is damaged"),
        ({"pack": lambda data: data[:-50]}, "cut short"),
        ({"pack": lambda data: zlib.compress(data)[:-20]}, "cut short"),
        ({"pack": lambda _: pickle.dumps({"model": 1})}, "a dict with the keys `model`"),
        ({"pack": lambda _: b"\x04\x22\x4d\x18"}, "compressed with LZ4"),
    ],
)
def test_what_could_not_be_served_is_refused_before_any_question(tmp_path, given, says):
    assert says in refusal(model(tmp_path / "m.joblib", **given))


def test_a_skops_file_tells_the_same_from_its_schema(tmp_path):
    def node(module, name, content, **more):
        return {
            "__module__": module,
            "__class__": name,
            "__loader__": "",
            "content": content,
        } | more

    state = {"_sklearn_version": node("builtins", "str", '"1.6.0"', is_json=True)}
    with zipfile.ZipFile(tmp_path / "m.skops", "w") as archive:
        schema = node("lightgbm.sklearn", "LGBMRegressor", node("builtins", "dict", state))
        archive.writestr("schema.json", json.dumps(schema))
    packages = packages_for(read_skops(tmp_path / "m.skops"), [])
    assert packages == ["scikit-learn==1.6.0", "lightgbm", "skops"]
