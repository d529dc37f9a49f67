"""What the real provider does to an object's field managers before each update."""

# The start of a manager's name, and its operation.
_TAKEN = (("kubectl", "Apply"), ("kubectl", "Update"), ("before-first-apply", "Update"))


def taken_over(entries, manager):
    """`managedFields`, with what kubectl owned given to `manager`, whose next apply drops it."""
    own = next((e for e in entries if (e["manager"], e["operation"]) == (manager, "Apply")), None)
    taken = [entry for entry in entries if _is_taken(entry)]
    if not taken:
        return entries
    heir = (own or taken[0]) | {"manager": manager, "operation": "Apply"}
    for entry in taken:
        heir["fieldsV1"] = _union(heir["fieldsV1"], entry["fieldsV1"])
    return [heir, *(entry for entry in entries if entry is not own and entry not in taken)]


def _is_taken(entry):
    """Not what `kubectl scale` set, which goes through a subresource."""
    return not entry.get("subresource") and any(
        entry["manager"].startswith(name) and entry["operation"] == operation
        for name, operation in _TAKEN
    )


def _union(one, other):
    """Of two sets of fields. A field without children is a member, as is one with the key `.`."""
    if bool(one) != bool(other):
        return {".": {}} | one | other
    shared = one.keys() & other.keys()
    return one | other | {key: _union(one[key], other[key]) for key in shared}
