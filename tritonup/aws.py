"""What the targets that use boto3 share: its sessions, and uploads to S3-compatible storage."""

from typing import Any

import boto3
import botocore.loaders
import botocore.session
from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError

from tritonup.archive import Archive
from tritonup.progress import OnProgress

# Each session would parse the services' descriptions anew, which are megabytes of JSON.
_DESCRIPTIONS = botocore.loaders.create_loader()
_PART_BYTES = 16 << 20
_MOST_PARTS = 9000  # S3 takes 10,000, and a tar file is larger than its content.
_PARTS_AT_ONCE = 4


def new_session(region: str | None, profile: str | None) -> Any:
    """A boto3 session, for one thread."""
    core = botocore.session.get_session()
    core.register_component("data_loader", _DESCRIPTIONS)
    return boto3.Session(botocore_session=core, region_name=region, profile_name=profile)


def error_code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


def put_archive(
    s3: Any, bucket: str, key: str, archive: Archive, report: OnProgress, *, name: str
) -> None:
    """Upload as a stream, with a few parts in memory at most."""
    transfer = TransferConfig(
        multipart_chunksize=max(_PART_BYTES, archive.size // _MOST_PARTS),
        max_concurrency=_PARTS_AT_ONCE,
        # On some EC2 machines boto3 would choose awscrt's, which ignores these limits.
        preferred_transfer_client="classic",
    )
    transfer.max_in_memory_upload_chunks = _PARTS_AT_ONCE
    report(f"Uploading {name}: {max(archive.size / 1e6, 0.1):,.1f} MB before compression")
    with archive.open() as stream:
        s3.upload_fileobj(stream, bucket, key, object_arguments(archive), Config=transfer)


def object_arguments(archive: Archive) -> dict[str, Any]:
    return {"Metadata": {"content": archive.digest}, "ContentType": "application/gzip"}
