"""Other people's clients, in environments of their own. Each script asserts what it sees."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.environment import BIN
from tritonup.cache import cached_folder

OPENAI = ("openai==3.76.1",)
OTHERS = (*OPENAI, "cohere==7.4.0", "langchain-openai==1.8.11", "litellm==1.115.1")
_KEPT_AT_HOME = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS")
# None of them may report or download anything.
_QUIET = {f"LITELLM_LOCAL_{name}": "True" for name in (*_KEPT_AT_HOME, "POLICY_TEMPLATES")}
_QUIET |= {"LANGSMITH_TRACING": "false", "HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}


def environment(requirements, python=sys.executable):
    """Its interpreter."""

    def build(folder):
        uv = [BIN / "uv", "--quiet", "--no-python-downloads"]
        subprocess.run([*uv, "venv", "--python", python, folder], check=True, timeout=120)
        subprocess.run(
            [*uv, "pip", "install", "-p", folder, *requirements], check=True, timeout=600
        )

    key = hashlib.sha256(repr((str(python), requirements)).encode()).hexdigest()[:16]
    return cached_folder(f"test-clients/{key}", build) / "bin/python"


def run(script, base_url, *arguments, key="unused", requirements=OPENAI):
    """What the script prints."""
    assert urlsplit(base_url).hostname == "127.0.0.1"
    own = {"OPENAI_BASE_URL": base_url, "OPENAI_API_BASE": base_url, "OPENAI_API_KEY": key}
    done = subprocess.run(
        [environment(requirements), Path(__file__).parent / script, *arguments],
        env=os.environ | _QUIET | own | {"NO_PROXY": "127.0.0.1"},
        capture_output=True,
        text=True,
        timeout=800,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
