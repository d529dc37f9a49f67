"""What the resources of the stand-in provider share."""

import json
import os
import threading

import boto3
from botocore.exceptions import ClientError

from tests.rig.plugin import Refused, Resource

_GONE = ("NoSuch", "NotFound", "Could not find", "(404)", "No scalable target", "NotFoundException")


class Clients:
    """`clients("s3")` is a boto3 client with the provider's configuration."""

    def __init__(self, config):
        if not os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://127.0.0.1:"):
            raise Refused("the stand-in provider talks only to a stand-in on loopback")
        self._session = boto3.Session(
            region_name=config.get("region"), profile_name=config.get("profile")
        )
        self._made, self._lock = {}, threading.Lock()
        if allowed := config.get("allowedAccountIds"):
            account = self("sts").get_caller_identity()["Account"]
            if account not in allowed:
                raise Refused(f"AWS account ID not allowed: {account}")

    def __call__(self, service):
        with self._lock:
            if service not in self._made:
                self._made[service] = self._session.client(service)
            return self._made[service]


def resource(inputs, *, create, read, delete, update=None, fixed=None, **options):
    """A resource for which what is not found is gone. `inputs` are names; `*` marks the required.

    Changing an input that is `fixed` replaces it. `read` may return anything but None.
    """
    names = [name.removesuffix("*") for name in inputs.split()]

    def reading(aws, identifier, state):
        found = unless_gone(read, aws, identifier, state)
        return found if found is None or isinstance(found, Drift) else {}

    return Resource(
        inputs=names,
        required=[name[:-1] for name in inputs.split() if name.endswith("*")],
        replace_on=fixed.split() if fixed else (),
        create=create,
        read=reading,
        update=update,
        delete=lambda aws, identifier, state: unless_gone(delete, aws, identifier, state),
        **options,
    )


class Drift(dict):
    """What a `read` lays over the state."""


def unless_gone(call, *arguments, **keywords):
    try:
        return call(*arguments, **keywords)
    except ClientError as error:
        if any(sign in str(error) for sign in _GONE):
            return None
        raise


def in_place(put):
    """The `update` of a resource whose `create` can be repeated."""
    return lambda aws, identifier, state, inputs: put(aws, inputs)[1]


def api(value, verbatim=("environment", "variables")):
    """Nested inputs, with the API's names. boto3 refuses those that the API does not have."""
    if isinstance(value, list):
        return [api(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {k[0].upper() + k[1:]: v if k in verbatim else api(v) for k, v in value.items()}


def tag_list(inputs):
    return [{"Key": key, "Value": value} for key, value in inputs.get("tags", {}).items()]


def is_json(*keys):
    def validate(inputs):
        try:
            for key in keys:
                json.loads(inputs.get(key, "{}"))
        except (TypeError, ValueError):
            return {key: "contains an invalid JSON policy"}
        return {}

    return validate
