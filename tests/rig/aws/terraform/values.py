"""Pulumi's properties as Terraform's values, and back. `block` is a schema from the provider."""

import re

import msgpack

from tests.rig.aws.terraform.protocol import LIST, SET, SINGLE
from tests.rig.plugin import UNKNOWN, Refused

NOT_YET = msgpack.ExtType(0, b"\0")  # Terraform's unknown.


def pack(value):
    return {"msgpack": msgpack.packb(value)}


def unpack(message):
    return msgpack.unpackb(message.msgpack) if message.msgpack else None


def snake(name):
    return re.sub("(?=[A-Z])", "_", name).lower()


def camel(name):
    return re.sub("_(.)", lambda match: match[1].upper(), name)


def configuration(block, properties):
    """Terraform wants every attribute and block named, with those not given left empty."""
    nested = {one.name: one for one in block.nested}
    config = {attribute.name: None for attribute in block.attributes}
    config |= {name: None if one.nesting == SINGLE else [] for name, one in nested.items()}
    for key, value in properties.items():
        # Pulumi puts the name of a repeated block in the plural.
        name = snake(key) if snake(key) in config else snake(key).removesuffix("s")
        if name not in config:
            raise Refused(f"the real provider has no argument for {key}")
        if name not in nested or value == UNKNOWN:
            config[name] = _leaves(value, lambda leaf: NOT_YET if leaf == UNKNOWN else leaf)
        elif nested[name].nesting == SINGLE:
            config[name] = configuration(nested[name].block, value)
        else:  # Pulumi drops the list around a block that may appear only once.
            items = value if isinstance(value, list) else [value]
            config[name] = [configuration(nested[name].block, item) for item in items]
    return config


def proposal(block, prior, config):
    """The configuration, with what the provider computed last time in its gaps."""
    if not (isinstance(prior, dict) and isinstance(config, dict)):
        return config
    gaps = [one.name for one in block.attributes if one.computed and config[one.name] is None]
    proposed = config | {name: prior[name] for name in gaps}
    for one in block.nested:
        old, new = prior[one.name], config[one.name]
        if one.nesting == SINGLE:
            proposed[one.name] = proposal(one.block, old, new)
        elif one.nesting in (LIST, SET) and old and isinstance(new, list):
            pairs = zip(old, new, strict=False)
            proposed[one.name] = [proposal(one.block, *pair) for pair in pairs] + new[len(old) :]
    return proposed


def differs(one, other):
    """The provider does not keep null, empty, zero and false apart, so neither does this."""
    if isinstance(one, dict) and isinstance(other, dict):
        return any(differs(one.get(key), other.get(key)) for key in one | other)
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        return any(map(differs, one, other))
    return one != other and bool(one or other)


def outputs(state):
    """The attributes that have the same shape in Pulumi: plain values, and tags."""
    return {
        camel(name): _leaves(value, lambda x: UNKNOWN if isinstance(x, msgpack.ExtType) else x)
        for name, value in state.items()
        if name != "id" and value is not None
        if name in ("tags", "tags_all") or not isinstance(value, list | dict)
    }


def _leaves(value, change):
    if isinstance(value, dict):
        return {key: _leaves(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_leaves(item, change) for item in value]
    return change(value)
