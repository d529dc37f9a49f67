"""Each task of the engine in the real Triton, against the reference libraries."""

import base64
import io
import json
import struct
import wave
import zlib

import numpy as np
import pytest
import requests

from tests.support.triton import serve
from tests.tritonup.backends.engine.support import SPEECH, run_script, write_model
from tests.tritonup.backends.support.calls import get, infer, strings, together

pytestmark = pytest.mark.integration

MODELS = {
    "embedding": "sentence-transformers/all-MiniLM-L6-v2",
    "reranking": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "image": "microsoft/resnet-50",
    "speech": "openai/whisper-tiny",
}
TEXTS = [
    *("A cat sat on the mat.", "", "Très BIEN! 素晴らしい 🙂", "a", "Prices rose in March. " * 9),
    *("Far more than the model reads. " * 900, "\n" * 5000 + "After much empty space."),
]
PAIRS = [("What did the cat do?", text) for text in TEXTS] + [(TEXTS[5], TEXTS[4])]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return tmp_path_factory.mktemp("engine")


@pytest.fixture(scope="module")
def expected(files):
    asked = {"models": MODELS, "texts": TEXTS, "pairs": PAIRS, "speech": str(SPEECH)}
    return run_script("references", files, given=asked)


@pytest.fixture(scope="module")
def served(files):
    tasks = ("embedding", "reranking", "image-classification", "speech-to-text")
    for (name, model), task in zip(MODELS.items(), tasks, strict=True):
        write_model(files / "models", name, task, model, precision="float32")
    for model, name, content in (("image", "image", png(1, 1)), ("speech", "audio", wav(0.2))):
        sample = {"inputs": {name: {"b64": base64.b64encode(content).decode()}}}
        (files / "models" / model / "sample_request.json").write_text(json.dumps(sample))
    with serve(files / "models", list(MODELS)) as server:
        yield server


def ask(served, model, parameters=None, **columns):
    inputs = {name: strings([[value] for value in column]) for name, column in columns.items()}
    return infer(served, model, inputs, parameters=parameters)


def png(width, height):
    """Its pixels are those of one row, so a tall one is cut short."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes(1 + width)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def wav(seconds, rate=8000):
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((1, 1, rate, 0, "NONE", ""))
        file.writeframes(b"\x80" * round(seconds * rate))
    return content.getvalue()


def test_embeddings_equal_sentence_transformers_in_one_request_or_in_many(served, expected):
    at_once = ask(served, "embedding", text=TEXTS)["embedding"]
    apart = together(lambda text: ask(served, "embedding", text=[text])["embedding"][0], TEXTS)
    np.testing.assert_allclose(at_once, expected["embedding"], atol=1e-5)
    np.testing.assert_allclose(apart, expected["embedding"], atol=1e-5)


def test_a_request_of_many_passes_keeps_its_order(served, expected):
    places = [5, 0, 6, 3, 5, 4, 1, 2] * 4
    vectors = ask(served, "embedding", text=[TEXTS[place] for place in places])["embedding"]
    np.testing.assert_allclose(vectors, np.array(expected["embedding"])[places], atol=1e-5)


def test_scores_equal_the_cross_encoders(served, expected):
    queries, documents = zip(*PAIRS, strict=True)
    scores = ask(served, "reranking", query=queries, document=documents)["score"]
    np.testing.assert_allclose(np.ravel(scores), expected["reranking"], atol=1e-4)


def test_images_of_each_format_get_the_pipelines_label_and_probability(served, expected, files):
    contents = [(files / "images" / name).read_bytes() for name in expected["image"]]
    answer = ask(served, "image", image=contents)
    best = list(expected["image"].values())
    assert [label.decode() for (label,) in answer["label"]] == [one["label"] for one in best]
    np.testing.assert_allclose(np.max(answer["probs"], 1), [o["score"] for o in best], atol=1e-4)
    assert len({one["label"] for one in best}) > 1


def test_curl_can_post_a_file_as_it_is(served, expected, files):
    answer = requests.post(
        f"{served.http_url}/v2/models/image/infer",
        data=(files / "images/phone.jpg").read_bytes(),
        headers={"Inference-Header-Content-Length": "0"},
        timeout=60,
    )
    assert expected["image"]["phone.jpg"]["label"].encode() in answer.content


def test_speech_in_each_format_gives_whispers_text(served, expected, files):
    sounds = [(files / "sounds" / name).read_bytes() for name in ("a.wav", "a.mp3", "a.m4a")]
    texts = [text.decode() for (text,) in ask(served, "speech", audio=sounds)["text"]]
    assert texts[0] == expected["speech"]["a.wav"]
    assert all("to the market" in text for text in texts)


def test_a_recording_longer_than_whispers_window_is_read_whole(served, expected, files):
    sounds = [(files / "sounds/long.flac").read_bytes(), SPEECH.read_bytes()]
    (long,), (short,) = ask(served, "speech", {"language": "en"}, audio=sounds)["text"]
    assert long.decode() == expected["speech"]["long.flac"]
    assert (long.count(b"to the market"), short.count(b"to the market")) == (2, 1)


@pytest.mark.parametrize(
    ("model", "name", "value", "parameters", "reason"),
    [
        ("embedding", "text", b"\xff", None, "text is not UTF-8"),
        ("embedding", "text", "a", {"prompt_name": "ask"}, "Choose from document, query"),
        ("image", "image", b"photo.jpg", None, "the file's own bytes"),
        ("image", "image", png(50, 50)[:-20], None, "damaged"),
        ("image", "image", png(10_000, 10_000), None, "80,000,000 pixels"),
        ("image", "image", png(500, 1), None, "100 times as long"),
        ("speech", "audio", b"speech.wav", None, "not a sound file"),
        ("speech", "audio", b"ffconcat version 1.0\nfile a.wav\n", None, "not a sound file"),
        ("speech", "audio", wav(0), None, "Send a longer one"),
        ("speech", "audio", wav(1), {"language": "xx"}, "no language 'xx'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_input_is_refused_with_the_reason(served, model, name, value, parameters, reason):
    assert reason in ask(served, model, parameters, **{name: [value]})


def test_a_bad_row_fails_its_own_request_and_no_other_of_the_batch(served, expected):
    def executions():
        return get(served, "embedding/stats")["model_stats"][0]["execution_count"]

    def shared():
        before = executions()
        cases = [[TEXTS[5]] * 8, ["fine", b"\xff", "fine"], [TEXTS[0]], [TEXTS[2]]]
        _, bad, first, third = together(lambda texts: ask(served, "embedding", text=texts), cases)
        assert bad.startswith("Row 2 of 3: text is not UTF-8")
        np.testing.assert_allclose(first["embedding"][0], expected["embedding"][0], atol=1e-5)
        np.testing.assert_allclose(third["embedding"][0], expected["embedding"][2], atol=1e-5)
        return executions() - before <= 2

    assert any(shared() for _ in range(20))


def test_every_architecture_pooling_and_prompt_equals_the_reference(expected):
    cases = expected["tiny"]["float32"]
    assert len(cases) > 25
    assert {name: apart for name, apart in cases.items() if not apart < 1e-4} == {}


def test_bfloat16_rounds_the_answers_only_a_little(expected):
    rounded = expected["bfloat16"]
    np.testing.assert_allclose(rounded["embedding"], expected["embedding"], atol=0.005)
    np.testing.assert_allclose(np.ravel(rounded["reranking"]), expected["reranking"], atol=0.1)
    assert all(1e-4 < apart < 0.05 for apart in expected["tiny"]["bfloat16"].values())


def test_a_long_query_does_not_multiply_the_cost_of_a_long_document(expected):
    assert expected["tiny"]["long pair"] < 0.7


def test_an_old_and_a_new_gpu_get_a_precision_that_holds_the_model(expected):
    assert expected["tiny"]["on GPUs"] == {
        "bert": ["float16", "float16"],
        "qwen": ["float16", "bfloat16"],
        "gemma": ["float32", "bfloat16"],
    }


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("untrained", "was not trained for text-classification"),
        ("too long", "reads at most 63 tokens"),
        ("many labels", "A reranker gives one score"),
        ("chat", "through a chat template"),
        ("no token", "The text is empty"),
    ],
)
def test_what_could_only_answer_wrongly_is_refused(expected, case, reason):
    assert reason in expected["tiny"]["refusals"][case]


def test_plain_texts_and_others_get_the_tokenizers_own_tokens(expected):
    found = expected["shortcuts"]["texts"]
    assert {name: case["differing"] for name, case in found.items() if case["differing"]} == {}
    assert [name for name, case in found.items() if not case["quick"]] == ["an added phrase"]


def test_images_are_resized_as_their_processor_does(expected):
    found = expected["shortcuts"]["images"]
    slow = [name for name, case in found.items() if not case["quick"]]
    assert slow == ["a longest edge", "not normalized", "not resized", "another kind"]
    assert {name: case for name, case in found.items() if not case["apart"] < 1e-5} == {}


def test_the_code_for_a_gpu_gives_the_cpus_answers_even_in_half_the_memory(expected):
    for name, case in expected["cuda"]["models"].items():
        assert case["float32"] < 1e-4, name
        assert 1e-5 < case["float16"] < 0.02, name
        assert case["in half the room"] < 0.02, name


def test_a_gpu_gets_as_many_calls_for_many_rows_as_for_few(expected):
    for name, case in expected["cuda"]["models"].items():
        assert case["many"] == case["few"], name


@pytest.mark.parametrize("name", ["embedding/roberta", "scoring/distilbert-None"])
def test_a_gpu_holds_berts_weights_once_even_while_they_load(expected, name):
    case = expected["cuda"]["models"][name]
    assert case["kept"] < case["weights"] + case["layers"] / 10
    assert case["loading"] < case["weights"] + case["layers"] / 2


def test_a_failed_request_holds_no_gpu_memory(expected):
    assert expected["cuda"]["left by failures"] == 0
