"""The front door: a small host that is always there, and that rents the GPU when it is wanted.

    client → gateway (TLS, keys) → relay → the GPU's gateway, over the private network
                                     ↓ while the GPU is not awake
                                waiting room → a file that says "wake" → keeper

Only the keeper has a token. It listens on no socket, and reads nothing but that file's time.
"""
