"""What the files of an embedding model or a reranker say. A user's own model may have none."""

import json
import posixpath
from pathlib import Path
from typing import Any

from tritonup.backends.served.engine.stages import OFFSET_POSITIONS, read_stages
from tritonup.client.chat_files import Find, finder, read_json, read_text
from tritonup.openai.counting import Counter

_NO_LIMIT = 10**9


class Encoder:
    def __init__(self, folder: Path) -> None:
        self.limit: int | None = None
        """How many tokens the model reads."""
        self.cuts = False
        """Whether its owner chose that limit, and so wants longer texts cut."""
        self.prompts: dict[str | None, str] = {}
        self.gives_logits = False
        engine = _engine_settings(folder)
        if not engine:
            self.counter = Counter.of_file(finder(str(folder), None, None)("tokenizer.json"))
            return
        find = _files(folder, engine["model"], engine.get("revision"))
        stages = read_stages(lambda name: _any_json(find(name)))
        self.counter = Counter.of_file(find(posixpath.join(stages.folder, "tokenizer.json")))
        config, tokenizer = (
            read_json(find(posixpath.join(stages.folder, name)))
            for name in ("config.json", "tokenizer_config.json")
        )
        usual = stages.max_length or tokenizer.get("model_max_length") or _NO_LIMIT
        limit = engine.get("max_length") or min(usual, _positions(config))
        self.limit = int(limit) if limit < _NO_LIMIT else None
        self.cuts = bool(engine.get("max_length"))
        self.prompts = dict([(None, stages.default_prompt), *stages.prompts.items()])
        self.gives_logits = stages.score_activation != "Sigmoid"


def _engine_settings(folder: Path) -> dict[str, Any]:
    """A Python model may keep a `model.json` for purposes of its own."""
    if (folder / "model.py").exists() or not (folder / "model.json").is_file():
        return {}
    engine = read_json(folder / "model.json")
    return engine if engine.get("task") in ("embedding", "reranking") else {}


def _files(folder: Path, name: str, revision: str | None) -> Find:
    if (folder / name).exists():
        return finder(str(folder / name), None, None)
    on_hub = finder(name, revision, None)
    # Where the engine has fetched the model, the Hub need not be asked what else it has.
    config = on_hub("config.json")
    if config and any(config.parent.glob("*model*.safetensors")):
        return finder(str(config.parent), None, None)
    return on_hub


def _any_json(path: Path | None) -> Any:
    return json.loads(read_text(path)) if path else None


def _positions(config: dict[str, Any]) -> int:
    positions = config.get("max_position_embeddings") or -1
    if positions > 0 and config.get("model_type") in OFFSET_POSITIONS:
        positions -= config.get("pad_token_id", 1) + 1
    return positions if positions > 0 else _NO_LIMIT
