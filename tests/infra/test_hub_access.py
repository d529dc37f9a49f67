"""Access to a gated model, through the real Pulumi CLI and the shipped `do-gpu` stack."""

import pytest

from tests.rig.hub import APPROVED_TOKEN, LLAMA, UNAPPROVED_TOKEN
from tests.rig.projects import scratch_project

pytestmark = pytest.mark.integration


def test_nothing_is_rented_until_the_stacks_token_may_read_llama(tmp_path, digitalocean):
    project = scratch_project(tmp_path, api=digitalocean, config={"env.HF_TOKEN": UNAPPROVED_TOKEN})
    refused = project.up("do-gpu", check=False)
    assert (
        refused.code and f"accept the licence at https://huggingface.co/{LLAMA}" in refused.output
    )
    assert digitalocean.requests == []

    project.set_secret("do-gpu", "env.HF_TOKEN", APPROVED_TOKEN)
    preview = project.pulumi("preview").output
    assert "to create" in preview and "Hugging Face" not in preview
    assert "The stack does not serve `smollm`" in preview
    assert "The cheapest on DigitalOcean is gpu-4000adax1-20gb ($0.76 an hour)" in preview
    assert "hf_rig" not in project.log and "Traceback" not in project.log
