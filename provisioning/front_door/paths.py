"""Where things are on a front door. Doors outlive versions of tritonup, so none of it may move."""

from provisioning import layout

CODE = "/opt/tritonup-door"
"""A folder for each version of tritonup that is in use, and `current`, a link to the newest."""
HOME = f"{layout.ROOT}/door"
"""Only root can enter it."""
TERMS = f"{HOME}/terms.json"
KEYS = f"{HOME}/keys.json"
STATE = f"{HOME}/state.json"
ORDERS = f"{HOME}/orders"
RELEASES = f"{HOME}/releases"
RELAY = f"{HOME}/relay"
COUNTED = f"{HOME}/counted.json"

PUBLIC = "/run/tritonup-door"
"""What the keeper writes for the waiting room and the relay."""
OPEN = f"{PUBLIC}/open"
"""Exists while the GPU takes requests, and holds its address."""
NOTICE = f"{PUBLIC}/notice.json"
ANSWERS = f"{PUBLIC}/answers.json"
BELL = f"{PUBLIC}/bell"
"""The one file that the waiting room may touch."""

DOOR_USER = "tritonup-door"
KEEPER_UNIT = "tritonup-keeper.service"
ROOM_UNIT = "tritonup-waiting-room.service"
RELAY_UNIT = "tritonup-relay.service"
UNITS = (KEEPER_UNIT, ROOM_UNIT, RELAY_UNIT)
ROOM_HTTP_PORT, ROOM_GRPC_PORT = 28010, 28011
GPU_PORT = 8000
"""The first of the three at which the GPU's gateway listens."""
