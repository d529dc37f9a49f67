"""The part of Terraform's plugin protocol 5 that the bridge speaks, as protobuf classes."""

import types

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

ERROR = 1  # A diagnostic's severity.
SINGLE, LIST, SET = 1, 2, 3  # How a block is nested.

# A field is "name number type", and `*` marks a repeated one. What the bridge only hands back
# is `bytes`. A map is a list of its entries, as on the wire.
_MESSAGES = {
    "Value": "msgpack 1 bytes",
    "Step": "attribute 1 string",
    "Path": "steps 1 Step*",
    "Diagnostic": "severity 1 int32, summary 2 string, detail 3 string, path 4 Path",
    "Attribute": "name 1 string, computed 6 bool",
    "Nested": "name 1 string, block 2 Block, nesting 3 int32",
    "Block": "attributes 2 Attribute*, nested 3 Nested*",
    "Schema": "block 2 Block",
    "SchemaEntry": "name 1 string, schema 2 bytes",
    "GetSchemaRequest": "",
    "GetSchemaResponse": "provider 1 Schema, resources 2 SchemaEntry*, diagnostics 4 Diagnostic*",
    "ConfigureRequest": "terraform_version 1 string, config 2 Value",
    "ConfigureResponse": "diagnostics 1 Diagnostic*",
    "ValidateResourceTypeConfigRequest": "type 1 string, config 2 Value",
    "ValidateResourceTypeConfigResponse": "diagnostics 1 Diagnostic*",
    "ReadResourceRequest": "type 1 string, prior 2 Value, private 3 bytes, identity 6 bytes",
    "ReadResourceResponse": (
        "state 1 Value, diagnostics 2 Diagnostic*, private 3 bytes, identity 5 bytes"
    ),
    "PlanResourceChangeRequest": (
        "type 1 string, prior 2 Value, proposed 3 Value, config 4 Value, private 5 bytes, "
        "identity 8 bytes"
    ),
    "PlanResourceChangeResponse": (
        "state 1 Value, replaces 2 Path*, private 3 bytes, diagnostics 4 Diagnostic*, "
        "identity 7 bytes"
    ),
    "ApplyResourceChangeRequest": (
        "type 1 string, prior 2 Value, planned 3 Value, config 4 Value, private 5 bytes, "
        "identity 7 bytes"
    ),
    "ApplyResourceChangeResponse": (
        "state 1 Value, private 2 bytes, diagnostics 3 Diagnostic*, identity 5 bytes"
    ),
}


def _classes():
    file = descriptor_pb2.FileDescriptorProto(name="tf.proto", package="tf", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for text in filter(None, fields.split(", ")):
            field_name, number, kind = text.removesuffix("*").split()
            label = "LABEL_REPEATED" if text.endswith("*") else "LABEL_OPTIONAL"
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field_name, number=int(number), label=label, **typed)
    made = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return types.SimpleNamespace(**{name: made[f"tf.{name}"] for name in _MESSAGES})


messages = _classes()
