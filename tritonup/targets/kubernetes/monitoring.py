"""The scrape job that finds a deployment's pods."""

import json
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import Any

from tritonup.targets.kubernetes.site import OWNER, ROLE, SERVER


def scrape_job(outputs: Mapping[str, Any], stack: str) -> str:
    values = {
        "job": f"{stack}/triton",
        "stack": stack,
        "namespace": outputs["namespace"],
        "selector": f"{OWNER}={outputs['deploymentId']},{ROLE}={SERVER}",
    }
    template = Template(Path(__file__).with_name("prometheus.yml").read_text(encoding="utf-8"))
    return template.substitute({name: json.dumps(value) for name, value in values.items()})
