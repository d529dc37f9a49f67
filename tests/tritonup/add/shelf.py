"""Tiny models in Hugging Face's layout, and a project to add them to."""

import json
import sys

from tritonup.settings.models_list import ModelsList
from tritonup.settings.stack_file import ProjectFiles
from tritonup_cli.main import main
from tritonup_cli.scaffold import write_project

COMMIT = "c0ffee" + "0" * 34
POOLED = {
    "modules.json": [
        {"path": "", "type": "sentence_transformers.models.Transformer"},
        {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    ],
    "1_Pooling/config.json": {"pooling_mode": "mean"},
}
TEMPLATE = {"tokenizer_config.json": {"chat_template": "{{ messages[0].content }}"}}
MEDIA = {"preprocessor_config.json": {}}
LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 4096,
}


def weights():
    """Twelve parameters, and two positions, which are not."""
    header = json.dumps(
        {
            "w": {"dtype": "F32", "shape": [3, 4], "data_offsets": [0, 48]},
            "position_ids": {"dtype": "I64", "shape": [2], "data_offsets": [48, 64]},
        }
    ).encode()
    return len(header).to_bytes(8, "little") + header + bytes(64)


def labels(*names):
    return {"id2label": dict(enumerate(names))}


def model(folder, architecture, files=None, /, **config):
    """`files` has bytes, JSON's values, or None for a usual file that this model lacks."""
    named = {"architectures": [architecture]} if architecture else {}
    usual = {
        "config.json": named | {"model_type": "bert", "hidden_size": 8} | config,
        "model.safetensors": weights(),
        "tokenizer.json": {},
    }
    for name, content in (usual | (files or {})).items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            raw = content if isinstance(content, bytes) else json.dumps(content).encode()
            (folder / name).write_bytes(raw)
    return folder


def contents(folder):
    """Everything that a command could have changed."""
    paths = (path for path in folder.rglob("*") if not {".tritonup", ".venv"} & set(path.parts))
    return {path: path.read_bytes() if path.is_file() else None for path in paths}


class Shell:
    """Runs `tritonup` in this process, in a new project, without a terminal."""

    def __init__(self, root, monkeypatch, capsys):
        write_project(root)
        monkeypatch.chdir(root)
        self.root, self.models = root, root / "model_repository"
        self.project = ProjectFiles.find(root)
        self._monkeypatch, self._capsys = monkeypatch, capsys

    def run(self, *words, code=0):
        self._monkeypatch.setattr(sys, "argv", ["tritonup", *map(str, words)])
        try:
            main()
        except SystemExit as end:
            said = "".join(self._capsys.readouterr())
            assert end.code == code, said
        assert "Traceback" not in said, said
        return said

    def refused(self, *words, code=1):
        before = contents(self.root)
        said = self.run(*words, code=code)
        assert contents(self.root) == before
        return said

    def stack(self, name, *lines):
        text = "".join(f"  {self.project.name}:{line}\n" for line in lines)
        self.project.stack_file(name).write_text(f"config:\n{text}")

    def listed(self, stack):
        return ModelsList.read(self.project.stack_file(stack), self.project.name).names
