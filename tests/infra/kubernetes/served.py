"""A project that is deployed to the rig's cluster, and the ways in which tests look at it."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from tests.support.starting_files import StartingFiles
from tests.support.triton import wait_for, write_scale_model
from tritonup.repository import build_release
from tritonup.targets.kubernetes import pods
from tritonup.targets.kubernetes.api import Cluster
from tritonup.targets.kubernetes.rollout import Rollout
from tritonup.targets.kubernetes.site import OWNER, ClusterDeployment

STACK, NAME = "kubernetes", "moody"
TOKEN = "hf_only_for_this_test"
NOT_OURS = "tritonup/not-ours"  # A key in the bucket, which must outlast the stack.
HERE = Path(__file__).parent


class Served:
    def __init__(self, rig):
        self.cluster = rig.cluster
        # The server spells these sizes otherwise, which must not count as a change.
        config = {"cpu": "0.05", "memory": "1.5Gi", "sharedMemory": "0.5Gi"}
        config["env"] = {"OFFSET": "0", "EMPTY": ""}
        self.project = rig.project(STACK, config=config | {"models": ["scale"], "name": NAME})
        self.project.set_secret(STACK, "env.HF_TOKEN", TOKEN)
        self.write(2)
        self._start = StartingFiles(self.project, STACK)

    def vacate(self):
        """Back to the files of the start, with nothing deployed."""
        self._start.restore()
        if self.cluster.leftovers() != [NOT_OURS]:
            self.project.destroy(STACK)

    def ensure_serving(self):
        """Back to the files of the start, which two pods serve."""
        if self._start.restore() or len(self.ready()) != 2:
            self.up()
            wait_for(lambda: len(self.cluster.get("pods")) == len(self.ready()) == 2)

    def write(self, factor):
        folder = write_scale_model(self.project.models, factor=factor)
        shutil.copyfile(HERE / "moody_model.py", folder / "1/model.py")
        return folder

    def configure(self, **settings):
        self.project.configure(STACK, **settings)

    def set_offset(self, offset):
        self.project.pulumi("config", "set", "--path", "env.OFFSET", str(offset))

    def let_the_pods_only_read(self):
        writer, reader = self.cluster.keys.values()
        profiles = self.project.workdir / "credentials"
        profiles.write_text("[up]\naws_access_key_id={}\naws_secret_access_key={}".format(*writer))
        self.project.env["AWS_SHARED_CREDENTIALS_FILE"] = str(profiles)
        self.configure(uploadProfile="up", storageKeyId=reader[0], storageSecret=reader[1])

    def up(self):
        self.project.up(STACK)

    def failed_up(self):
        result = self.project.up(STACK, check=False)
        assert result.code and "Traceback" not in result.output, result.output
        return " ".join(result.output.split())

    def infer(self, model="scale", value="1"):
        answer = self.project.tritonup("infer", model, value, "--json").stdout
        return json.loads(answer)

    def deployment(self):
        return self.cluster.get("deployment", NAME)

    def pods(self):
        """Those that are not ending, by name."""
        found = self.cluster.get("pods")
        return {pod["metadata"]["name"]: pod for pod in found if not pods.is_ending(pod)}

    def ready(self):
        return {name for name, pod in self.pods().items() if pods.serves(pod)}

    @property
    def address(self):
        """The Service's, which only the cluster can reach."""
        return self.cluster.get("service", NAME)["spec"]["clusterIP"]

    def rehearse(self, template, *, spare_pod):
        """The step of `up` that comes before the Deployment changes, without Pulumi's start-up."""
        labels = self.deployment()["metadata"]["labels"]
        with patch.dict(os.environ, KUBECONFIG=str(self.cluster.kubeconfig), no_proxy="*"):
            site = ClusterDeployment(Cluster(), NAME, labels[OWNER])
        rollout = Rollout(site, build_release(self.project.models), 2, 60, print)
        rollout.rehearse(template, spare_pod=spare_pod)

    def replace_pod(self, name):
        self.cluster.kubectl("delete", "pod", name, "--wait=false")
        wait_for(lambda: len(self.ready() - {name}) == 2)

    def kill_a_models_process(self):
        """Returns the name of its pod."""
        name = min(self.ready())
        script = "kill -9 $(grep -l triton_python_b /proc/[0-9]*/comm | cut -d / -f 3)"
        self.cluster.kubectl("exec", name, "--", "sh", "-c", script)
        return name

    @contextmanager
    def under_load(self, address=None):
        """A client in the cluster. Afterwards, the list has each of its answers and failures."""
        host, answers = self.cluster.host, []
        command = f"python3 - http://{address or self.address}:8000 /run/stop"
        with ThreadPoolExecutor(1) as pool:
            script = (HERE / "service_client.py").read_text()
            client = pool.submit(host.run, command, input=script, timeout=900)
            try:
                yield answers
            finally:
                host.path("/run/stop").touch()
            answers += client.result().stdout.splitlines()
