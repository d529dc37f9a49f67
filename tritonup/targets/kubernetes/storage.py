"""A deployment's own folder in a bucket of the user's, on any S3-compatible storage."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tritonup.archive import Archive
from tritonup.aws import error_code, new_session, put_archive
from tritonup.errors import DeployError
from tritonup.progress import OnProgress

if TYPE_CHECKING:
    from tritonup.targets.kubernetes.settings import KubernetesSettings

_ANY_REGION = "us-east-1"  # What storage without regions expects in a signature.
_CONFIG = Config(
    connect_timeout=10,
    read_timeout=60,
    retries={"mode": "standard", "max_attempts": 4},
    # Many other makers' servers refuse AWS's newer checksums. The pods verify the content.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


@dataclass(frozen=True)
class Storage:
    bucket: str
    folder: str = ""
    url: str | None = None
    region: str | None = None
    profile: str | None = None
    key_id: str | None = None
    secret: str | None = field(default=None, repr=False)

    @classmethod
    def of(cls, settings: KubernetesSettings) -> Storage:
        secret = settings.storage_secret and settings.storage_secret.get_secret_value().strip()
        return cls(
            settings.bucket,
            url=settings.storage_url,
            region=settings.region,
            profile=settings.upload_profile,
            key_id=settings.storage_key_id,
            secret=secret or None,
        )

    def find_region(self) -> str:
        """Also shows that the bucket exists, and that this computer may list it."""
        with self._explained("use"):
            headers = self._s3.head_bucket(Bucket=self.bucket)["ResponseMetadata"]["HTTPHeaders"]
        return self.region or headers.get("x-amz-bucket-region") or _ANY_REGION

    def key_of(self, digest: str) -> str:
        return f"{self.folder}/{digest}.tar.gz"

    def address(self, digest: str, url: str | None = None) -> str:
        """Of an archive, for the pods. It holds no signature, so it never expires."""
        scheme, _, host = (url or self._s3.meta.endpoint_url).rstrip("/").partition("://")
        # AWS's certificates do not cover a bucket with a dot in its name.
        if not (url or self.url) and ".amazonaws.com" in host and "." not in self.bucket:
            return f"{scheme}://{self.bucket}.{host}/{self.key_of(digest)}"
        return f"{scheme}://{host}/{self.bucket}/{self.key_of(digest)}"

    def holds(self, digest: str) -> bool:
        with self._explained("list"):
            return self.key_of(digest) in self._keys()

    def upload(self, archive: Archive, report: OnProgress) -> None:
        if not self.holds(archive.digest):
            with self._explained("upload the release to"):
                key = self.key_of(archive.digest)
                put_archive(self._s3, self.bucket, key, archive, report, name="the release")

    def prune(self, keep: str | None = None) -> None:
        """Delete all archives but that of the digest `keep`, and what uploads left unfinished."""
        s3, where = self._s3, {"Bucket": self.bucket}
        with self._explained("delete old releases from"):
            try:
                for key in set(self._keys()) - {keep and self.key_of(keep)}:
                    s3.delete_object(**where, Key=key)
                unfinished = s3.list_multipart_uploads(**where, Prefix=f"{self.folder}/")
            except s3.exceptions.NoSuchBucket:
                return
            # The bucket is not ours, and some servers ignore the prefix here.
            for one in unfinished.get("Uploads", ()):
                if one["Key"].startswith(f"{self.folder}/"):
                    s3.abort_multipart_upload(**where, Key=one["Key"], UploadId=one["UploadId"])

    def _keys(self) -> list[str]:
        listing = self._s3.get_paginator("list_objects_v2")
        pages = listing.paginate(Bucket=self.bucket, Prefix=f"{self.folder}/")
        return [item["Key"] for page in pages for item in page.get("Contents", ())]

    @cached_property
    def _s3(self) -> Any:
        key = {"aws_access_key_id": self.key_id, "aws_secret_access_key": self.secret}
        login = {} if self.profile else key
        with self._explained("use"):
            session = new_session(self.region or _ANY_REGION, self.profile)
            return session.client("s3", endpoint_url=self.url, config=_CONFIG, **login)

    @contextmanager
    def _explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError) as error:
            code = error_code(error) if isinstance(error, ClientError) else ""
            if code in ("404", "NoSuchBucket"):
                advice = "Create the bucket, or correct `bucket` and `storageUrl`."
                # As a console shows a bucket's address.
                if f"//{self.bucket}." in (self.url or ""):
                    advice += " The latter must not start with the bucket's name."
            elif code or "redential" in str(error) or "profile" in str(error):
                advice = f"{self._signer} must be valid, and may need to list, write and delete."
            else:
                advice = "Check `storageUrl`."
            place = f"the bucket `{self.bucket}` at {self.url or 'AWS'}"
            raise DeployError(
                f"Could not {doing} {place}. {str(error).rstrip('.')}. {advice}"
            ) from None

    @property
    def _signer(self) -> str:
        if self.profile:
            return "The profile in `uploadProfile`"
        return "The key in `storageKeyId` and `storageSecret`" if self.key_id else "Your AWS login"
