import json

import numpy as np
import pytest

from tritonup.errors import RepositoryError
from tritonup.repository.sample import SAMPLE, Sample, read_sample


def test_a_model_needs_no_sample(tmp_path):
    assert read_sample(tmp_path) is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sample_has_values_bytes_and_parameters(tmp_path, encoding):
    text = '{"inputs": {"a": ["é"], "b": {"b64": "AP8="}},\r\n"parameters": {"n": 1}}'
    (tmp_path / SAMPLE).write_bytes(text.encode(encoding))
    assert read_sample(tmp_path) == Sample({"a": ["é"], "b": b"\x00\xff"}, {"n": 1})


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b'{"inputs":\n{"a": 1,}}', ":2: It is not valid JSON"),
        (b'{"inputs": {"a": {"b64": "!"}}}', "base64"),
        (b'{"inputs": [{"name": "a"}]}', "must look like"),
        (b'{"inputs": {}, "params": {}}', "Did you mean `parameters`"),
        (b'{"inputs": {},\n"tolerance": -1}', ":2: `tolerance` must be 0 or more"),
        (b'{"inputs": {}, "outputs": [1]}', "must look like"),
        (b'{"inputs": {"a": "caf\xe9"}}', "Save it as UTF-8"),
    ],
)
def test_a_faulty_sample_is_refused_with_the_reason(tmp_path, content, says):
    (tmp_path / SAMPLE).write_bytes(content)
    with pytest.raises(RepositoryError, match=says):
        read_sample(tmp_path)


def test_a_sample_may_say_what_the_answer_should_be(tmp_path):
    (tmp_path / SAMPLE).write_text('{"inputs": {}, "outputs": {"y": [3]}, "tolerance": 0}')
    assert read_sample(tmp_path) == Sample({}, {}, outputs={"y": [3]}, tolerance=0)


def naming(folder, value):
    (folder / SAMPLE).write_text(json.dumps({"inputs": {"x": value}}, indent=1))
    return read_sample(folder).inputs["x"]


def test_a_file_stands_for_its_bytes_its_text_or_its_array(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/cat.JPG").write_bytes(b"\xff\xd8\r\n\0")
    (tmp_path / "note.txt").write_bytes("é\r\n".encode("utf-16"))
    np.save(tmp_path / "x.npy", np.float16([[1, 2.5]]))
    names = ("data/cat.JPG", ".\\data\\cat.JPG", "note.txt", "x.npy")
    assert naming(tmp_path, [[{"file": name} for name in names]]) == [
        [b"\xff\xd8\r\n\0", b"\xff\xd8\r\n\0", "é\n", [[1, 2.5]]]
    ]


def test_a_parameter_named_file_is_no_file(tmp_path):
    (tmp_path / SAMPLE).write_text(
        '{"inputs": {}, "parameters": {"file": "a", "b": {"file": "c"}}}'
    )
    assert read_sample(tmp_path).parameters == {"file": "a", "b": {"file": "c"}}


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("cat.jpeg", r":3: There is no file `cat.jpeg`. Did you mean `cat.jpg`"),
        ("../m/cat.jpg", "not among the files that are deployed"),
        ("/etc/hostname", "not among the files that are deployed"),
        ("C:\\Users\\cat.jpg", "not among the files that are deployed"),
        ("a\0b", "There is no file"),
        (["cat.jpg"], "must be a file's name"),
        ("cat.jpg", "Git LFS pointer"),
        ("big.wav", "limit of 16 MiB"),
        ("short.npy", "not a whole NumPy array"),
        ("empty.npy", "not a whole NumPy array"),
        ("pickled.npy", "not a whole NumPy array"),
    ],
)
def test_a_file_that_cannot_be_sent_is_refused_with_the_reason(tmp_path, name, says):
    (folder := tmp_path / "m").mkdir()
    (folder / "cat.jpg").write_text("version https://git-lfs.github.com/spec/v1\n")
    np.save(folder / "pickled.npy", np.array([{}]))
    np.save(folder / "short.npy", np.ones(99))
    for file, size in (("big.wav", 17 << 20), ("short.npy", 200), ("empty.npy", 0)):
        with (folder / file).open("ab") as stream:
            stream.truncate(size)
    with pytest.raises(RepositoryError, match=says):
        naming(folder, {"file": name})
