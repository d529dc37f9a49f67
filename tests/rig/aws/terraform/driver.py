"""Validates, plans, applies and reads with the provider, as Terraform itself would."""

import base64
from dataclasses import astuple, dataclass

import msgpack

from tests.rig.aws.terraform.process import Process
from tests.rig.aws.terraform.protocol import messages
from tests.rig.aws.terraform.values import configuration, differs, pack, proposal, unpack


@dataclass(frozen=True)
class State:
    """A resource's attributes, or None if it does not exist, and the provider's notes on it."""

    values: dict | None = None
    private: bytes = b""
    identity: bytes = b""

    @classmethod
    def of(cls, response):
        return cls(unpack(response.state), response.private, response.identity)

    @classmethod
    def from_text(cls, text):
        return cls(*msgpack.unpackb(base64.b64decode(text)))

    def to_text(self):
        return base64.b64encode(msgpack.packb(astuple(self))).decode()

    @property
    def notes(self):
        return {"private": self.private, "identity": self.identity}


@dataclass(frozen=True)
class Plan:
    type: str
    prior: State
    config: dict | None = None  # None deletes.
    planned: State = State()
    changes: tuple[str, ...] = ()
    replaces: tuple[str, ...] = ()


class Driver:
    """`settings` and `properties` are Pulumi's, as `configuration` takes them."""

    def __init__(self, settings):
        self._call = Process().call
        schemas = self._call("GetSchema")
        self._schemas = {entry.name: entry.schema for entry in schemas.resources}
        config = configuration(schemas.provider.block, settings)
        self._call("Configure", terraform_version="1.11.0", config=pack(config))

    def validate(self, type, properties):
        config = configuration(self._block(type), properties)
        self._call("ValidateResourceTypeConfig", type=type, config=pack(config))

    def plan(self, type, prior, properties, ignored=()):
        block, old = self._block(type), prior.values or {}
        config = configuration(block, properties)
        given = {one.name for one in block.attributes if not one.computed}
        config |= {name: old[name] for name in ignored if name in given and name in old}
        response = self._call(
            "PlanResourceChange",
            type=type,
            prior=pack(prior.values),
            proposed=pack(proposal(block, prior.values, config)),
            config=pack(config),
            **prior.notes,
        )
        planned = State.of(response)
        changes = [name for name, new in planned.values.items() if differs(old.get(name), new)]
        forcing = {path.steps[0].attribute for path in response.replaces}
        replaces = [name for name in changes if name in forcing]
        return Plan(type, prior, config, planned, tuple(changes), tuple(replaces))

    def apply(self, plan):
        response = self._call(
            "ApplyResourceChange",
            type=plan.type,
            prior=pack(plan.prior.values),
            planned=pack(plan.planned.values),
            config=pack(plan.config),
            **plan.planned.notes,
        )
        return State.of(response)

    def delete(self, type, prior):
        self.apply(Plan(type, prior, planned=State(None, **prior.notes)))

    def read(self, type, prior):
        return State.of(
            self._call("ReadResource", type=type, prior=pack(prior.values), **prior.notes)
        )

    def _block(self, type):
        return messages.Schema.FromString(self._schemas[type]).block
