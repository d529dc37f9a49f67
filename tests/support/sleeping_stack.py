"""A `do-gpu` stack of the rig that has a front door, and one small model named `embed`."""

from contextlib import suppress

from tests.support.front import Caller, write_embedder

_SETTINGS = {"models": ["embed"], "openai": True, "modelAliases": None, "wakeOnRequest": True}
_LIMITS = {"monthlyBudgetUsd": 20, "idleTimeout": "1h"}


class SleepingStack:
    def __init__(self, rig, **settings):
        self.api, self._settings = rig.digitalocean, _SETTINGS | _LIMITS | settings
        self.api.flavour, self._changed = "preinstalled", {}
        self.project = rig.project(
            "do-gpu", config=self._settings | {"wakeToken": self.api.wake_token}
        )
        write_embedder(self.project.models, "embed", 1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.project.destroy("do-gpu")

    def up(self, check=True, **settings):
        self._changed |= settings
        self.project.configure("do-gpu", **settings)
        done = self.project.up("do-gpu", check=check)
        self.outputs = self.project.outputs("do-gpu")
        self.id = self.outputs["deploymentId"]
        return done

    def reset(self):
        """Back to the first settings and the first model."""
        write_embedder(self.project.models, "embed", 1)
        self.api.create_delay = self.api.delete_delay = 1
        self.up(**{key: self._settings.get(key) for key in self._changed})

    def sleep(self):
        self.project.tritonup("sleep", "--now")

    def ask(self):
        return self.caller.post("embeddings", model="embed", input="Hi")

    def answers(self):
        with suppress(OSError):
            return self.ask().ok

    @property
    def caller(self):
        return Caller.of(self.outputs)

    @property
    def door(self):
        return self.api.host(self.outputs["doorId"])

    @property
    def droplets(self):
        everyones = list(self.api.droplets.values())
        return [one for one in everyones if any(self.id in tag for tag in one["tags"])]

    @property
    def gpus(self):
        return [one["id"] for one in self.droplets if "gpu_info" in one]

    @property
    def rentals(self):
        """How many droplets the front doors have made."""
        made = (one for one in self.api.requests if one.status == 202)
        return sum(one.token == self.api.wake_token for one in made)
