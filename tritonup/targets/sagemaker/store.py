"""The archives in a deployment's bucket, each release under the hash of its content."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass

from tritonup.archive import Archive
from tritonup.aws import object_arguments, put_archive
from tritonup.progress import OnProgress
from tritonup.targets.sagemaker.account import Account, explained

ROOT = "releases/"


@dataclass(frozen=True)
class Store:
    account: Account
    bucket: str

    def upload(self, archives: Mapping[str, Archive], report: OnProgress) -> list[str]:
        """Put the archives, by file name, into one folder, and return their keys."""
        digests = sorted((name, archive.digest) for name, archive in archives.items())
        folder = ROOT + hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:32]
        keys = {f"{folder}/{name}": archive for name, archive in sorted(archives.items())}
        with explained(f"upload the models to s3://{self.bucket}"):
            stored = self.keys()
            for key, archive in keys.items():
                if key not in stored:
                    self._put(key, archive, stored, report)
        return list(keys)

    def keys(self) -> list[str]:
        with explained(f"list s3://{self.bucket}"):
            s3 = self.account.client("s3")
            pages = s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=ROOT)
            try:
                return [item["Key"] for page in pages for item in page.get("Contents", ())]
            except s3.exceptions.NoSuchBucket:
                return []

    def prune(self, keep: list[str]) -> None:
        """Delete all other archives, and the parts that an interrupted upload left."""
        s3 = self.account.client("s3")
        with explained(f"delete old archives from s3://{self.bucket}"):
            for key in set(self.keys()) - set(keep):
                s3.delete_object(Bucket=self.bucket, Key=key)
            for upload in s3.list_multipart_uploads(Bucket=self.bucket).get("Uploads", ()):
                s3.abort_multipart_upload(
                    Bucket=self.bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                )

    def _put(self, key: str, archive: Archive, stored: list[str], report: OnProgress) -> None:
        s3, name = self.account.client("s3"), key.rpartition("/")[2]
        extra = object_arguments(archive)
        # When one of several models changes, the others only move to the new folder.
        for old in (old for old in stored if old.endswith(f"/{name}")):
            if s3.head_object(Bucket=self.bucket, Key=old)["Metadata"] == extra["Metadata"]:
                source = {"Bucket": self.bucket, "Key": old}
                s3.copy(source, self.bucket, key, extra | {"MetadataDirective": "REPLACE"})
                return
        put_archive(s3, self.bucket, key, archive, report, name=name)
