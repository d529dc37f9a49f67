"""What runs beside nginx on a host: it counts each key's use, and cuts off a removed key.

The host's own Python runs it, so it keeps to the standard library and to relative imports.
No request waits for it, and none fails while it is down.
"""
