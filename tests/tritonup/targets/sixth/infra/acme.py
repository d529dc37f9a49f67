"""The resources of the `acme` target: a VM with its watchdog, and Triton on it."""

import time

import pulumi
from pulumi import dynamic

from infra.deployment import Deployment
from infra.dynamic import Provider, plain_errors
from infra.host import TritonHost
from infra.keys import SshKeyPair
from provisioning import watchdog
from provisioning.connection import Access, connect
from tritonup.guard import plan
from tritonup.guard.ledger import Identity, new_id
from tritonup.targets.acme.api import HOURLY_USD, AcmeApi, labels


class Acme(Deployment):
    def __init__(self, name, *, settings, release, opts=None):
        identity = Identity(new_id(), pulumi.get_project(), pulumi.get_stack())
        limits = plan.limits_in(settings)
        ledger = plan.new_ledger(identity, limits, HOURLY_USD, HOURLY_USD, 120, time.time())
        super().__init__(name, opts)
        child = pulumi.ResourceOptions(parent=self)
        key = SshKeyPair(f"{name}-key", opts=child)
        order = {"publicKey": key.public_key, "labels": labels(ledger)}
        told = dict.fromkeys(("address", "hostKey", "deploymentId"))
        vm = AcmeVm(VmProvider(), f"{name}-vm", order | told, child)
        access = {"address": vm.address, "privateKey": key.private_key, "hostKeys": [vm.hostKey]}
        token = pulumi.Output.secret(settings.guard_token.get_secret_value())
        arming = {"access": access, "vmId": vm.id, "deploymentId": vm.deploymentId, "token": token}
        guard = AcmeGuard(GuardProvider(), f"{name}-guard", arming, child)
        host = TritonHost(
            name,
            settings=settings,
            release=release,
            access=access,
            machine_id=vm.id,
            rented=True,
            opts=pulumi.ResourceOptions(parent=self, depends_on=[guard]),
        )
        login = {"sshAddress": vm.address, "sshHostKey": vm.hostKey}
        rented = {"vmId": vm.id, "deploymentId": vm.deploymentId, "hourlyUsd": HOURLY_USD}
        self.publish(release, {**host.outputs, **login, **rented, "sshPrivateKey": key.private_key})


class AcmeVm(dynamic.Resource, module="tritonup", name="AcmeVm"):
    pass


class VmProvider(Provider):
    @plain_errors
    def create(self, props):
        vm = AcmeApi().call("POST", "/vms", {key: props[key] for key in ("publicKey", "labels")})
        told = {"address": vm["address"], "hostKey": vm["hostKey"]}
        deployment_id = props["labels"]["identity"]["deployment_id"]
        return dynamic.CreateResult(vm["id"], {**props, **told, "deploymentId": deployment_id})

    def diff(self, _id, _olds, _news):
        return dynamic.DiffResult(changes=False)

    @plain_errors
    def delete(self, id_, _props):
        AcmeApi().call("DELETE", f"/vms/{id_}")


class AcmeGuard(dynamic.Resource, module="tritonup", name="AcmeGuard"):
    pass


class GuardProvider(Provider):
    @plain_errors
    def create(self, props):
        with connect(Access.from_props(props["access"]), wait=60) as remote:
            watchdog.arm(
                remote,
                target="acme",
                server_id=props["vmId"],
                deployment_id=props["deploymentId"],
                token=props["token"],
                api_url=AcmeApi().url,
            )
        return dynamic.CreateResult(props["vmId"], props)
