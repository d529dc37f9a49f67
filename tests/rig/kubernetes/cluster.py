"""A cluster of one node, with S3 storage beside it. Every program in it is the real one."""

import ipaddress
import json
import secrets
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import boto3
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.rig.cache import put, put_template, sh
from tests.rig.kubernetes import node

NAMESPACE, BUCKET, CONTEXT = "serving", "models", "rig"
GPUS = 4
_KINDS = "deployments,replicasets,pods,services,secrets,configmaps,pdb,hpa"
_ALWAYS_THERE = "configmap/kube-root-ca.crt"


class Cluster:
    """It starts at `start`, or when a client first signs in with `kubeconfig`."""

    def __init__(self, folder: Path, address: str, new_host):
        self._folder, self._new_host, self.address = folder, new_host, address
        self._lock, self._closed = threading.Lock(), threading.Event()
        self.host = None
        self.storage_url = f"http://{address}:8333"
        # Each key's id and secret. The `reader` may only read.
        self.keys = {name: (name, secrets.token_hex(20)) for name in ("writer", "reader")}
        self._tokens = {name: secrets.token_hex(16) for name in ("admin", "deployer")}
        folder.mkdir(mode=0o700, parents=True)
        _certify(folder, address)
        version = {"apiVersion": "client.authentication.k8s.io/v1"}
        credential = {"kind": "ExecCredential", "status": {"token": self._tokens["deployer"]}}
        put(folder / "credential.json", json.dumps(version | credential))
        put_template(folder / "sign-in.sh", "node/sign-in.sh")
        plugin = version | {"command": str(folder / "sign-in.sh"), "interactiveMode": "Never"}
        self.kubeconfig = put(folder / "deployer.yaml", self._config({"exec": plugin}))
        put(folder / "admin.yaml", self._config({"token": self._tokens["admin"]}))
        threading.Thread(target=self._start_when_wanted, daemon=True).start()

    def _config(self, user: dict) -> str:
        server = {"server": f"https://{self.address}:6443", "certificate-authority": "ca.crt"}
        context = {"cluster": CONTEXT, "user": CONTEXT, "namespace": NAMESPACE}
        parts = {"cluster": server, "user": user, "context": context}
        config = {f"{part}s": [{"name": CONTEXT, part: value}] for part, value in parts.items()}
        return yaml.safe_dump(
            {"apiVersion": "v1", "kind": "Config", "current-context": CONTEXT} | config
        )

    @property
    def settings(self) -> dict:
        """What a stack needs, to use the storage."""
        key_id, secret = self.keys["writer"]
        storage = {"storageUrl": self.storage_url, "storageKeyId": key_id, "storageSecret": secret}
        return {"target": "kubernetes", "bucket": BUCKET, **storage}

    def _start_when_wanted(self):
        while not (self._folder / "wanted").exists():
            if self._closed.wait(0.2):
                return
        try:
            self.start()
        except Exception as error:
            put(self._folder / "failed", f"rig: the cluster did not start: {error}\n")

    def start(self) -> None:
        with self._lock:
            if self.host:
                return
            host = self._new_host(flavour=node.layers, driver=None, address=self.address)
            host.start()
            actions = {"writer": ["Read", "List", "Write"], "reader": ["Read"]}
            identities = [
                {
                    "name": name,
                    "credentials": [{"accessKey": key_id, "secretKey": secret}],
                    "actions": actions[name],
                }
                for name, (key_id, secret) in self.keys.items()
            ]
            admin, deployer = self._tokens.values()
            files = {
                "storage.json": json.dumps({"identities": identities}),
                "tokens.csv": f"{admin},admin,1,system:masters\n{deployer},deployer,2\n",
                "admin.token": admin,
            }
            for name in ("ca.crt", "server.pem", "admin.yaml"):
                files[name] = (self._folder / name).read_text()
            for name, text in files.items():
                put(host.path(f"/etc/node/{name}"), text, 0o600)
            host.run(f"/etc/node/start.sh {self.address} {GPUS}", timeout=600)
            self.host = host
            put(self._folder / "ready", "")

    def close(self) -> None:
        self._closed.set()
        with self._lock:  # So that no host boots after the rig has ended its hosts.
            pass

    def kubectl(self, *arguments, **options) -> str:
        """As the cluster's administrator."""
        program = node.programs() / "usr/local/bin/kubectl"
        own = ("--kubeconfig", self._folder / "admin.yaml", "--cache-dir", self._folder / "cache")
        return sh(program, *own, *arguments, **options)

    def get(self, *arguments):
        """An object, or a list of them, as the API server has stored it."""
        found = json.loads(self.kubectl("get", *arguments, "--output", "json"))
        return found.get("items", found)

    def storage(self):
        key_id, secret = self.keys["writer"]
        session = boto3.Session(key_id, secret, region_name="us-east-1")
        return session.client("s3", endpoint_url=self.storage_url)

    def stored(self) -> list[str]:
        """The keys in the bucket, and of unfinished uploads."""
        s3 = self.storage()
        whole = s3.list_objects_v2(Bucket=BUCKET).get("Contents", [])
        parts = s3.list_multipart_uploads(Bucket=BUCKET).get("Uploads", [])
        return [item["Key"] for item in whole + parts]

    def leftovers(self) -> list[str]:
        """Everything in the namespace and in the bucket."""
        names = self.kubectl("get", _KINDS, "--output", "name").split()
        return [name for name in names if name != _ALWAYS_THERE] + self.stored()


def _certify(folder: Path, address: str) -> None:
    """Write a certificate that is its own authority, and `server.pem` with its key too."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, pem = x509.Name.from_rfc4514_string("CN=rig cluster"), serialization.Encoding.PEM
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    span = (now - timedelta(days=1), now + timedelta(days=30))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *span)
        .add_extension(host, critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(pem)
    )
    plain = (serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    put(folder / "ca.crt", certificate)
    put(folder / "server.pem", certificate + key.private_bytes(pem, *plain), 0o600)
