"""Where things are on a host. Hosts outlive versions of tritonup, so none of this may move."""

ROOT = "/var/lib/tritonup"
ACTIVITY_FILE = f"{ROOT}/activity"
"""Touched at, and during, each step of a deployment."""
RELEASES = f"{ROOT}/releases"
UNINSTALL = f"{ROOT}/uninstall"

TRITON_UNIT = "tritonup-triton.service"
GATEWAY_UNIT = "tritonup-gateway.service"
CONTAINER = "tritonup-triton"

# Triton's own ports, on loopback. They are below the range that Linux hands to clients.
HTTP_PORT, GRPC_PORT, METRICS_PORT = TRITON_PORTS = (28000, 28001, 28002)
METRICS_URL = f"http://127.0.0.1:{METRICS_PORT}/metrics"
INFERENCE_SOURCE = "127.0.0.2"
"""The gateway sends inferences, and nothing else, from this address."""
