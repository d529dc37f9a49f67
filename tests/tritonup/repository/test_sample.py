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
