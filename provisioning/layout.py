"""Where things are on a host. Hosts outlive versions of tritonup, so none of this may move."""

ROOT = "/var/lib/tritonup"
ACTIVITY_FILE = f"{ROOT}/activity"
"""Touched at, and during, each step of a deployment."""
MODELS = f"{ROOT}/models"
PROVEN = f"{ROOT}/proven"
"""The record from which both services start."""
STORE_COMMAND = f"python3 -I -S -X utf8 {ROOT}/store.py"
UNINSTALL = f"{ROOT}/uninstall"
USAGE = f"{ROOT}/usage"
"""The gateway's line for each request, and the sums of all such lines."""
FRONT_USAGE_LOG = f"{ROOT}/front-usage/requests.log"
"""The OpenAI front's line for each request."""

RUN = "/run/tritonup"
"""What a reboot must forget."""
DEPLOYER_FILE = f"{RUN}/deployer"
"""Names the one deployment that may change the host, which touches it while it lives."""
UNSETTLED = f"{RUN}/unsettled"
"""Exists while Triton may serve something else than the proven release."""
REVIVALS = f"{RUN}/revivals"
"""When, in seconds since the boot, Triton was restarted for a model that had died."""
DEAD_MODELS = "/run/tritonup-triton"
"""Has a file for each model that has lost a process. systemd removes it when Triton stops."""
GUARD_METRICS = "/run/tritonup-guard/metrics"  # nginx.conf names it too.
USAGE_METRICS = "/run/tritonup-usage/metrics"  # systemd makes its folder for the gateway's agent.

TRITON_UNIT = "tritonup-triton.service"
GATEWAY_UNIT = "tritonup-gateway.service"
AGENT_UNIT = "tritonup-gateway-agent.service"
UNDO_UNIT = "tritonup-undo.service"
CONTAINER = "tritonup-triton"
FRONT = "tritonup-openai"
"""Starts the names of the OpenAI front's units and containers, which end in its version."""
GATEWAY_USER = "tritonup-gateway"
APP_ENVIRONMENT = "/opt/tritonup-app"
"""In the container of an app."""

# Triton's own ports, on loopback. They are below the range that Linux hands to clients.
HTTP_PORT, GRPC_PORT, METRICS_PORT = TRITON_PORTS = (28000, 28001, 28002)
FRONT_PORT = 28003
METRICS_URL = f"http://127.0.0.1:{METRICS_PORT}/metrics"
KEY_SOURCES = "127.128.0.0/9"
"""The gateway sends inferences, and nothing else, from here. Each key has an address of its own."""
INFERENCE_SOURCE = "127.0.0.2"
"""From where an earlier gateway sends them. One may serve again after a failed update."""
