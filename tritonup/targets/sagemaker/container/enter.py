"""Print the shell lines that give a model's process its bundled packages and its secrets.

This runs on the image's Python, 3.10 or later, before each process of a model starts.
"""

import importlib.util
import json
import os
import shlex
import site
import sys
import tempfile
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
NEVER_REPLACED = ("numpy", "torch", "vllm")


def secrets() -> dict[str, str]:
    """The stack's secret variables, fetched with the endpoint's role."""
    arn = os.environ["TRITONUP_SECRET_ARN"]
    sys.path.insert(0, str(HERE / "aws"))
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session

    config = Config(connect_timeout=5, read_timeout=15, retries={"mode": "standard"})
    try:
        client = Session().create_client("secretsmanager", arn.split(":")[3], config=config)
        found = client.get_secret_value(
            SecretId=arn, VersionId=os.environ["TRITONUP_SECRET_VERSION"]
        )
    except (BotoCoreError, ClientError) as error:
        sys.exit(f"tritonup: could not read the secrets of `env` from Secrets Manager: {error}")
    return dict(json.loads(found["SecretString"]))


def environment() -> Path:
    """A new virtual environment with the bundle and the image's packages.

    The backend may ignore PYTHONPATH, but it follows the first python3 on the PATH.
    """
    running, wanted = "{}.{}".format(*sys.version_info), (HERE / "python-version").read_text()
    if running != wanted:
        sys.exit(
            f"tritonup: the requirements were bundled for Python {wanted}, and the image has "
            f"{running}. Run `pulumi config set imagePython {running}`."
        )
    bundle, image = HERE / "packages", site.getsitepackages()
    doubled = [n for n in NEVER_REPLACED if (bundle / n).exists() and importlib.util.find_spec(n)]
    if doubled:
        print(
            f"tritonup: the image has its own {', '.join(doubled)}, so its packages come first. "
            "List them in `imagePackages` to keep them out of the archive.",
            file=sys.stderr,
        )
    folders = [*image, str(bundle)] if doubled else [str(bundle), *image]
    root = Path(tempfile.mkdtemp(prefix="tritonup-"))
    venv.create(root, symlinks=True)
    lines = [f"import site; site.addsitedir({folder!a})\n" for folder in folders]
    (root / f"lib/python{running}/site-packages/tritonup.pth").write_text("".join(lines))
    return root


def main() -> None:
    programs = f"{environment()}/bin:" if (HERE / "packages").is_dir() else ""
    exports = secrets() if (HERE / "aws").is_dir() else {}
    exports["PATH"] = programs + exports.get("PATH", os.environ["PATH"])
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in exports.items()]
    sys.stdout.buffer.write("".join(lines).encode())


if __name__ == "__main__":
    main()
