"""Model folders for the engine, and the environment that serves and judges them."""

import json
import subprocess
from pathlib import Path

from tests.support.environment import CHECKOUT
from tritonup.add.config import Tensor, write_config
from tritonup.backends.served.engine.settings import TASKS
from tritonup.progress import silent
from tritonup.targets.local.environment import ensure_environment
from tritonup.targets.local.interpreter import find_interpreter

# One list for every model and for the reference libraries, so that one environment serves all.
REQUIREMENTS = ("av", "pillow", "sentence-transformers", "torch", "transformers>=4.56")
# espeak-ng says: "The weather is very nice today, so we will walk to the market."
SPEECH = Path(__file__).with_name("weather.ogg")


def write_model(repository, name, task, model, *, instances=1, **settings):
    """Without `instances`, tritonup chooses them."""
    folder = Path(repository) / name
    (folder / "1").mkdir(parents=True, exist_ok=True)
    inputs = [Tensor(tensor, kind, [1]) for tensor, kind in TASKS[task].inputs.items()]
    wide = ("embedding", "probs")
    outputs = [Tensor(t, kind, [-1 if t in wide else 1]) for t, kind in TASKS[task].outputs.items()]
    more = [f"instance_group {{ count: {instances} }}"] if instances else []
    config = write_config("tritonup", inputs, outputs, max_batch_size=256, more=more)
    (folder / "config.pbtxt").write_bytes(config)
    (folder / "1/model.json").write_text(json.dumps({"task": task, "model": model, **settings}))
    (folder / "requirements.txt").write_text("\n".join(REQUIREMENTS))
    return folder


def run_script(script, *arguments, given=None):
    """Run a script of this folder where torch is, and return the JSON that it prints."""
    python = ensure_environment(find_interpreter(silent), REQUIREMENTS, silent) / "bin/python3"
    done = subprocess.run(
        [python, "-m", f"tests.tritonup.backends.engine.{script}", *arguments],
        input=json.dumps(given),
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
        timeout=800,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
