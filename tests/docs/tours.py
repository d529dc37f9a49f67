"""Which deployment each page's examples run against."""

import re

from tests.docs.blocks import all_steps

# A tour is a guide, which deploys, and then the pages that use its deployment. A name may be
# `PAGE#SECTION`. What is named nowhere joins the first tour.
TOURS = {
    "clone": ["README.md"],
    "installed": ["first-deployment.md#Create a project"],
    "start": ["first-deployment.md", "your-own-model.md", "first-gpu.md"],
    "models": ["models.md"],
    "python": ["python-models.md"],
    "digitalocean": [
        *("digitalocean.md", "security.md", "commands.md", "monitoring.md", "tuning.md"),
        *("keys.md", "spending-limits.md", "reap.md", "alerts.md"),
    ],
    "wake": ["wake.md"],
    "ssh": ["ssh.md"],
    "sagemaker": ["sagemaker.md"],
    "kubernetes": ["kubernetes.md"],
    "pytriton": ["pytriton.md"],
}
_TEARDOWN = re.compile(r"make down|pulumi destroy|tritonup (reap --now|alerts)")


def tour(name):
    """Its steps, each page's in order. A page waits at its teardown until the others are read."""
    places = {place: (one, TOURS[one].index(place)) for one in TOURS for place in TOURS[one]}
    default = next(iter(TOURS)), len(places)
    ordered, ended = [], set()
    for step in all_steps():
        where, rank = places.get(f"{step.page}#{step.section}") or places.get(step.page, default)
        if where == name and not step.not_run:
            if _TEARDOWN.match(step.text):
                ended.add(step.page)
            ordered.append((step.page in ended, rank, step))
    return [step for *_, step in sorted(ordered, key=lambda entry: entry[:2])]
