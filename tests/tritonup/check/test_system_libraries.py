"""Packages that need what pip cannot install, and `apt.txt`."""

import pytest

from tests.tritonup.check.support.build import findings, only, write
from tests.tritonup.check.support.code import (
    CLUSTER,
    DROPLET,
    ENDPOINT,
    LOCAL,
    OWN_IMAGE,
    SSH,
    app_faults,
    faults,
    model,
)
from tritonup.app.release import build_app
from tritonup.app.source import AppSpec
from tritonup.repository import build_release

OPENCV = model("import cv2") | {"m/requirements.txt": "numpy\nopencv-python==4.10.0.84"}
OCR = model("import pytesseract") | {"m/requirements.txt": "pytesseract"}


@pytest.mark.parametrize("stack", [{}, DROPLET, SSH, ENDPOINT, CLUSTER])
def test_opencv_has_a_package_that_needs_no_library(tmp_path, stack):
    said = only(faults(tmp_path, OPENCV, **stack))
    assert said.startswith("warning m/requirements.txt:2: `opencv-python` needs libGL.so.1")
    assert "Write `opencv-python-headless` in its place" in said
    assert faults(tmp_path, {"m/requirements.txt": "opencv-python-headless"}, **stack) == []


@pytest.mark.parametrize("stack", [{}, DROPLET, SSH])
def test_a_host_installs_what_apt_txt_lists(tmp_path, stack):
    assert only(faults(tmp_path, OCR, **stack)).endswith("line `tesseract-ocr` to m/apt.txt.")
    assert faults(tmp_path, {"m/apt.txt": "tesseract-ocr"}, **stack) == []


@pytest.mark.parametrize("stack", [ENDPOINT, CLUSTER])
def test_the_other_targets_say_that_they_cannot(tmp_path, stack):
    recipe = "apt-get install -y tesseract-ocr`, and set `image` to it."
    assert only(faults(tmp_path, OCR, **stack)).endswith(recipe)
    said = only(faults(tmp_path, {"m/apt.txt": "tesseract-ocr"}, **stack))
    assert said.startswith("warning m/apt.txt:1: The `") and said.endswith(recipe)


def test_nothing_is_said_of_your_own_image_or_of_a_package_that_is_not_used(tmp_path):
    assert faults(tmp_path, OPENCV, **OWN_IMAGE) == []
    assert faults(tmp_path, model(), **DROPLET) == []


def test_the_local_triton_has_what_this_computer_has(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(programs := tmp_path / ".programs"))
    assert "sudo apt-get install tesseract-ocr" in only(faults(tmp_path, OCR, **LOCAL))
    (write(programs, {"tesseract": ""}) / "tesseract").chmod(0o755)
    assert faults(tmp_path, **LOCAL) == []
    assert "Triton's images lack" in only(findings(tmp_path, None, "note", **LOCAL))


def test_an_app_has_the_same_two_lists(tmp_path):
    files = {"requirements.txt": "ultralytics"}
    said = only(app_faults(tmp_path, "import ultralytics", files, **DROPLET))
    assert said.endswith("Add the lines `libgl1` and `libglib2.0-0` to apt.txt.")
    files = {"apt.txt": "libglib2.0-0\nlibgl1\n"}
    assert app_faults(tmp_path, "import ultralytics", files, **DROPLET) == []
    release = build_app(AppSpec(tmp_path / "s.py", tmp_path))
    assert release.system_packages == ("libgl1", "libglib2.0-0")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_list_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = "# For OpenCV\n\n libgl1 \ng++  # To compile.\nffmpeg=7:6.1.1-3ubuntu5\n"
    plain = build_release(write(tmp_path / "a", model() | {"m/apt.txt": text}))
    saved = text.replace("\n", "\r\n").encode(encoding)
    release = build_release(write(tmp_path / "b", model() | {"m/apt.txt": saved}))
    assert release.system_packages == ("ffmpeg=7:6.1.1-3ubuntu5", "g++", "libgl1")
    assert release.id == plain.id


@pytest.mark.parametrize(
    "line", ["apt-get install libgl1", "--allow-downgrades", "libgl1; id", "python3-", "$(id)", "*"]
)
def test_a_line_that_is_no_name_is_an_error(tmp_path, line):
    said = only(faults(tmp_path, model() | {"m/apt.txt": f"ffmpeg\n{line}"}))
    assert said.startswith("error m/apt.txt:2: This is not a package's name.")


def test_the_name_that_older_guides_give_is_corrected(tmp_path):
    files = OPENCV | {"m/apt.txt": "libgl1-mesa-glx"}
    assert only(faults(tmp_path, files, **DROPLET)).endswith("Write `libgl1`.")
