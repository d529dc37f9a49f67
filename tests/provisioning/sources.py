"""A model whose answer tells which package and which weights it got, and sources that can move."""

import json

from tests.rig import downloads
from tests.rig.certificates import APT, HUB, PIP, REGISTRY, TOOLKIT
from tests.support.triton import write_scale_model
from tests.support.wheels import write_wheel

REPOSITORY = "private/factor"
# As some libraries do, it also prints its token and saves it in its home and beside the weights.
_LOAD = f"""import os, tens
        from huggingface_hub import hf_hub_download
        print(os.environ["HF_TOKEN"], flush=True)
        for place in ("~/.netrc", "~/.cache/huggingface/token"):
            Path(place).expanduser().parent.mkdir(exist_ok=True)
            Path(place).expanduser().write_text(os.environ["HF_TOKEN"])
        weights = Path(hf_hub_download("{REPOSITORY}", "factor.txt"))
        self.factor = 10 * tens.VALUE + float(weights.read_text())
        _ ="""


def write_model(repository):
    """It answers with ten times the package's version, plus the number in the weights."""
    folder = write_scale_model(repository)
    code = folder / "1/model.py"
    code.write_text(code.read_text().replace("self.factor =", _LOAD))
    (folder / "requirements.txt").write_text("huggingface_hub\ntens")


def write_engine_model(repository, name):
    """One whose weights are known before its load."""
    (repository / "embed/1").mkdir(parents=True, exist_ok=True)
    (repository / "embed/config.pbtxt").write_text('backend: "tritonup"')
    (repository / "embed/1/model.json").write_text(json.dumps({"task": "embedding", "model": name}))


class Sources:
    def __init__(self, rig, folder, monkeypatch):
        self._services, self._folder, self.wheels = rig.services, folder, downloads.index()
        monkeypatch.setattr(downloads, "index", lambda: self.wheels)

    def publish(self, number):
        """A newer package, and a newer commit on the Hub's branch."""
        files = {"tens/__init__.py": f"VALUE = {number}"}
        self.wheels.append(write_wheel(self._folder, "tens", f"{number}.0", files=files))
        commit = self._folder / (str(number) * 40)
        commit.mkdir(exist_ok=True)
        (commit / "factor.txt").write_text(str(number))
        self._services.hub_models[REPOSITORY] = commit

    def cut_off(self):
        self._services.requests.clear()
        for name in (APT, HUB, PIP, REGISTRY, TOOLKIT):
            self._services.fail(name, status=503)
