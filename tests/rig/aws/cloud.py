"""The running stand-in, and the handles by which tests steer it."""

import os
import socket
import threading
from pathlib import Path

import boto3
from moto.moto_api._internal.models import moto_api_backend
from werkzeug.serving import WSGIRequestHandler, make_server

from tests.rig.aws import catalog
from tests.rig.aws.budgets import Budgets
from tests.rig.aws.endpoints import SageMaker
from tests.rig.aws.front import Front
from tests.rig.aws.functions import Functions
from tests.rig.aws.iam import ACCOUNT, AWS_ITSELF, DEPLOYER, REGION, Roles
from tests.rig.aws.parameters import Parameters
from tests.rig.aws.scaling import Scaling
from tests.rig.aws.terraform import download, process
from tests.rig.aws.terraform.enclosure import Enclosure
from tritonup.progress import silent
from tritonup.targets.local.interpreter import find_interpreter


class _Quiet(WSGIRequestHandler):
    def log_request(self, *arguments):
        pass


class _Server:
    def __init__(self, app, listener):
        address, port = listener.getsockname()
        self._server = make_server(
            address, port, app, threaded=True, request_handler=_Quiet, fd=listener.fileno()
        )
        threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class Cloud:
    def __init__(self, workdir: Path):
        moto_api_backend.reset()
        self.workdir = workdir
        workdir.mkdir(parents=True, exist_ok=True)
        self.calls = []  # All but those made with `client`.
        self.denied = set()  # Actions that the deployer may not do.
        self.closed_regions = set()  # Where the organisation's policy denies everything.
        self.prices = dict(catalog.PRICES)
        self.roles, self.sagemaker = Roles(self), SageMaker(self)
        self.functions, self.budgets, self.scaling = Functions(self), Budgets(), Scaling(self)
        self.parameters = Parameters()
        self.enclosure = None  # The real provider's network, if that provider is in use.
        self._clients, self._lock = {}, threading.Lock()
        self._session = boto3.Session(AWS_ITSELF, "x")
        with socket.create_server(("127.0.0.1", 0), backlog=128) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            self._server = self.serve(listener)
        self.env = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": DEPLOYER,
            "AWS_SECRET_ACCESS_KEY": "only-for-tests",
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "PIP_CONSTRAINT": str(Path(__file__).with_name("constraints.txt")),
        }

    @property
    def config(self):
        """The settings that tell a stack how the stand-in's image differs from AWS's."""
        return {"imagePython": find_interpreter(silent).version}

    def serve(self, listener, app=None):
        return _Server(app or Front(self), listener)

    def admit_real_provider(self):
        """Fetch it, give it a way here, and tell its plugin through `env`."""
        program, folder = download.program(), self.workdir / "provider"
        folder.mkdir()
        self.enclosure = Enclosure(self)
        self.env |= {
            process.PROGRAM: str(program),
            process.NETWORK: self.enclosure.path,
            process.FOLDER: str(folder),
        }

    def client(self, service, region=REGION):
        """A boto3 client that may do anything."""
        with self._lock:
            if (service, region) not in self._clients:
                made = self._session.client(service, region, endpoint_url=self.url)
                self._clients[service, region] = made
            return self._clients[service, region]

    def leftovers(self):
        """Everything in the usual region, as "kind name", but for parameters, which stay."""
        scaled = {"ServiceNamespace": "sagemaker"}
        listings = [
            ("sagemaker", "list_endpoints", {}, "Endpoints", "EndpointName"),
            ("sagemaker", "list_endpoint_configs", {}, "EndpointConfigs", "EndpointConfigName"),
            ("sagemaker", "list_models", {}, "Models", "ModelName"),
            ("s3", "list_buckets", {}, "Buckets", "Name"),
            ("iam", "list_roles", {}, "Roles", "RoleName"),
            ("logs", "describe_log_groups", {}, "logGroups", "logGroupName"),
            (
                "secretsmanager",
                "list_secrets",
                {"IncludePlannedDeletion": True},
                "SecretList",
                "Name",
            ),
            ("lambda", "list_functions", {}, "Functions", "FunctionName"),
            ("events", "list_rules", {}, "Rules", "Name"),
            ("sns", "list_topics", {}, "Topics", "TopicArn"),
            ("budgets", "describe_budgets", {"AccountId": ACCOUNT}, "Budgets", "BudgetName"),
            (
                "application-autoscaling",
                "describe_scalable_targets",
                scaled,
                "ScalableTargets",
                "ResourceId",
            ),
        ]
        return [
            f"{kind} {item[key]}"
            for service, operation, arguments, kind, key in listings
            for item in getattr(self.client(service), operation)(**arguments).get(kind, ())
        ]

    def close(self):
        self.functions.close()
        self.sagemaker.close()
        if self.enclosure:
            self.enclosure.close()
        self._server.stop()
