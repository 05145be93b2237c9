"""The bucket that holds a stack's snapshots."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from minio import Minio
from minio.error import MinioException, S3Error

from talos_stack.addons.buckets import KEYS
from talos_stack.addons.etcd_backup import EtcdBackup
from talos_stack.cli.operations.live import LiveStack
from talos_stack.common.errors import StackError

_KEYS_FIX = "Set {} and {} with `pulumi config set --secret`".format(*KEYS.values())
# The fix to suggest for each S3 error code.
_FIXES = {
    "NoSuchBucket": "Create it, or correct addons.etcdBackup.bucket",
    "NoSuchKey": "Check the snapshot's name, or leave it out to take the newest",
    "InvalidAccessKeyId": _KEYS_FIX,
    "SignatureDoesNotMatch": _KEYS_FIX,
    "AccessDenied": "Allow its keys to list, read and write it",
    "AuthorizationHeaderMalformed": "Correct addons.etcdBackup.region",
    "PermanentRedirect": "Correct addons.etcdBackup.region",
}
_REACH_FIX = "Check addons.etcdBackup.endpoint, and that this machine can reach it"
# talos-backup adds `.zst` where it compresses, and `.age` where it encrypts.
_ENDINGS = (".age", ".snap", ".snap.zst")


class Bucket:
    def __init__(self, settings: EtcdBackup, live: LiveStack, is_brief: bool = False) -> None:
        """With `is_brief`, a server that does not answer is given up on after a few seconds."""
        self._name, self._folder = settings.bucket, settings.folder(live.settings)
        server = urlsplit(settings.endpoint or "https://s3.amazonaws.com")
        self._server = server.netloc
        proxy = None if proxy_bypass(server.netloc) else getproxies().get(server.scheme)
        access_key, secret_key = map(live.secret, KEYS.values())
        limits: dict[str, Any] = {"timeout": 5, "retries": False} if is_brief else {"timeout": 300}
        direct = urllib3.PoolManager(**limits) if is_brief else None
        self._client = Minio(
            endpoint=server.netloc,
            access_key=access_key,
            secret_key=secret_key,
            secure=server.scheme == "https",
            region=settings.region,
            http_client=urllib3.ProxyManager(proxy, **limits) if proxy else direct,
        )

    def put(self, name: str, content: bytes) -> str:
        key = f"{self._folder}/{name}"
        with self._plain_errors():
            self._client.put_object(
                bucket_name=self._name,
                object_name=key,
                data=io.BytesIO(content),
                length=len(content),
            )
        return f"s3://{self._name}/{key}"

    def get(self, name: str) -> bytes:
        key = f"{self._folder}/{name.rpartition('/')[2]}"
        with self._plain_errors():
            return self._client.get_object(bucket_name=self._name, object_name=key).data

    def snapshots(self) -> list[tuple[datetime, str]]:
        """The time at which each snapshot was written, and its name."""
        with self._plain_errors():
            listed = self._client.list_objects(bucket_name=self._name, prefix=f"{self._folder}/")
            objects = [(entry.last_modified, str(entry.object_name)) for entry in listed]
        return [
            (written, key.rpartition("/")[2])
            for written, key in objects
            if written and key.endswith(_ENDINGS)
        ]

    def newest(self) -> str:
        if not (snapshots := self.snapshots()):
            fix = "Take one with `talos-stack backup`, or check addons.etcdBackup.prefix."
            raise StackError(f"s3://{self._name}/{self._folder}/ holds no snapshot. {fix}")
        return max(snapshots)[1]

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except S3Error as error:
            what = f"answers {error.code} ({(error.message or 'no reason given').rstrip('.')})"
            raise self._fault(what, _FIXES.get(error.code or "", _REACH_FIX)) from None
        except (MinioException, urllib3.exceptions.HTTPError) as error:
            # With retries, the cause lies inside an error that repeats the whole request.
            cause = " ".join(str(getattr(error, "reason", None) or error).split())[:200]
            raise self._fault(f"is out of reach ({cause})", _REACH_FIX) from None

    def _fault(self, what: str, fix: str) -> StackError:
        return StackError(f"The bucket {self._name} at {self._server} {what}. {fix}.")
