"""Who is calling, and whether a policy lets them."""

import fnmatch
from dataclasses import dataclass

ACCOUNT = "123456789012"  # moto's.
REGION = "us-east-1"
DEPLOYER = "AKIADEPLOYER00000000"
AWS_ITSELF = "AKIASERVICE000000000"  # The stand-in and the tests.


class Failure(Exception):
    """An error response."""

    def __init__(self, code, message, status=400, **fields):
        super().__init__(message)
        self.code, self.status, self.fields = code, status, fields


@dataclass(frozen=True)
class Call:
    key: str
    region: str
    action: str
    resource: str | None  # None where the stand-in cannot tell.


def arn(service, resource, region=REGION):
    return f"arn:aws:{service}:{region}:{ACCOUNT}:{resource}"


def listed(value):
    return value if isinstance(value, list) else [value]


def allows(documents, action, resource):
    """Conditions are not judged. A `resource` of None matches any."""
    effects = {
        statement["Effect"]
        for document in documents
        for statement in listed(document["Statement"])
        if any(fnmatch.fnmatchcase(action.lower(), a.lower()) for a in listed(statement["Action"]))
        and any(
            resource is None or fnmatch.fnmatchcase(resource, pattern)
            for pattern in listed(statement.get("Resource", "*"))
        )
    }
    return effects == {"Allow"}


def admits(document, service, action):
    """Whether a trust or resource policy lets an AWS service in."""
    own = [
        statement
        for statement in listed(document["Statement"])
        if isinstance(principal := statement.get("Principal"), dict)
        and service in listed(principal.get("Service"))
    ]
    return allows([{"Statement": own}], action, None)


class Roles:
    def __init__(self, cloud):
        self._cloud = cloud
        self._sessions = {}

    def assume(self, role_arn, service):
        """The environment of a process that has the role."""
        iam = self._cloud.client("iam")
        try:
            trust = iam.get_role(RoleName=role_arn.split("/")[-1])["Role"][
                "AssumeRolePolicyDocument"
            ]
        except iam.exceptions.NoSuchEntityException:
            trust = {"Statement": []}
        if not admits(trust, service, "sts:AssumeRole"):
            raise Failure("ValidationException", f"Could not assume role {role_arn}.")
        key = f"ASIAROLE{len(self._sessions):012}"
        self._sessions[key] = role_arn
        return {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": "x", "AWS_SESSION_TOKEN": "x"}

    def may(self, role_arn, action, resource):
        iam, name = self._cloud.client("iam"), role_arn.split("/")[-1]
        try:
            documents = [
                iam.get_role_policy(RoleName=name, PolicyName=policy)["PolicyDocument"]
                for policy in iam.list_role_policies(RoleName=name)["PolicyNames"]
            ]
        except iam.exceptions.NoSuchEntityException:
            return False
        return allows(documents, action, resource)

    def permits(self, key, action, resource):
        if key in self._sessions:
            return self.may(self._sessions[key], action, resource or "*")
        return key == AWS_ITSELF or action not in self._cloud.denied
