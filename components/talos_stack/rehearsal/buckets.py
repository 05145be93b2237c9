"""The buckets that the stack file names, at whichever endpoint it names. They live in memory."""

import re
import secrets
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple
from urllib.parse import urlsplit

from talos_stack.addons.etcd_backup import EtcdBackup
from talos_stack.addons.longhorn import Longhorn
from talos_stack.rehearsal.certificates import KeyPair
from talos_stack.rehearsal.network import s3
from talos_stack.rehearsal.network.background import Server
from talos_stack.rehearsal.network.proxy import Route
from talos_stack.rehearsal.network.web import Answer, Raw, Request, handler_for
from talos_stack.rehearsal.steps import Refusal, Steps
from talos_stack.settings.stack import StackSettings

KEYS = ("talos-stack:backupAccessKeyId", "talos-stack:backupSecretAccessKey")
KEYS_URL = "http://keys.lab.invalid"
"""A request to this URL makes the lab set the bucket keys, if the stack now needs them."""
_AMAZON = re.compile(r"s3([.-][a-z0-9-]+)*\.amazonaws\.com")


class _Place(NamedTuple):
    bucket: str
    region: str
    host: str
    port: int
    is_secure: bool

    def is_named_by(self, host: str) -> bool:
        """Whether the host is the server's, with no bucket in it."""
        return bool(host == self.host or (_AMAZON.fullmatch(self.host) and _AMAZON.fullmatch(host)))

    def is_at(self, host: str) -> bool:
        return self.is_named_by(host) or self.is_named_by(host.removeprefix(f"{self.bucket}."))


class Buckets:
    """A test names an object by its path, `bucket/key`, with or without `s3://` in front."""

    def __init__(
        self,
        stack: Callable[[], StackSettings],
        secret: Callable[[str], str],
        authority: KeyPair,
        steps: Steps,
    ) -> None:
        self._stack, self._secret, self._steps = stack, secret, steps
        self._objects: dict[str, s3.Stored] = {}
        self._uploads: dict[str, dict[int, bytes]] = {}
        self._context = cache(lambda host: authority.issue("s3", hosts=[host]).server_context())
        self._server: Server | None = None
        self._starting = threading.Lock()

    def paths(self, prefix: str = "") -> list[str]:
        return sorted(
            path for path in list(self._objects) if path.startswith(_without_scheme(prefix))
        )

    def read(self, path: str) -> bytes:
        return self._objects[_without_scheme(path)].content

    def write(self, path: str, content: bytes, at: datetime | None = None) -> None:
        self._objects[_without_scheme(path)] = s3.Stored(content, at or datetime.now(UTC))

    def set_time(self, path: str, at: datetime) -> None:
        self._objects[_without_scheme(path)].written = at

    def delete(self, path: str) -> None:
        del self._objects[_without_scheme(path)]

    def is_reachable(self, bucket: str) -> bool:
        """False while the step `bucket` is made to fail, for this bucket or for all."""
        return not self._steps.is_failing("bucket", bucket)

    @property
    def are_wanted(self) -> bool:
        return any(self._places())

    def route(self, host: str, port: int) -> Route | None:
        here = [place for place in self._places() if place.port == port and place.is_at(host)]
        if not here:
            return None
        with self._starting:
            self._server = self._server or Server(handler_for(defaultdict(lambda: self._answer)))
        return Route(self._server.port, self._context(host) if here[0].is_secure else None)

    def close(self) -> None:
        if self._server:
            self._server.close()

    def _places(self) -> Iterator[_Place]:
        stack = self._stack()
        longhorn = stack.addon(Longhorn)
        for settings in (stack.addon(EtcdBackup), longhorn.backup if longhorn else None):
            if settings:
                url = urlsplit(settings.endpoint or "https://s3.amazonaws.com")
                is_secure = url.scheme == "https"
                port = url.port or (443 if is_secure else 80)
                yield _Place(settings.bucket, settings.region, url.hostname or "", port, is_secure)

    def _answer(self, request: Request) -> Answer:
        here = [place for place in self._places() if place.is_at(request.host)]
        hosted = [place.bucket for place in here if not place.is_named_by(request.host)]
        bucket, _, key = "".join([*hosted[:1], request.path]).lstrip("/").partition("/")
        try:
            self._steps.attempt("bucket", bucket)
            place = next((place for place in here if place.bucket == bucket), None)
            if place is None:
                raise s3.S3Error(404, "NoSuchBucket", "The specified bucket does not exist.")
            key_id, secret_key = map(self._secret, KEYS)
            s3.authenticate(request, key_id, secret_key, place.region)
            return self._serve(request, bucket, key)
        except Refusal as refusal:
            return s3.S3Error(503, "ServiceUnavailable", str(refusal)).answer
        except s3.S3Error as error:
            return error.answer

    def _serve(self, request: Request, bucket: str, key: str) -> Answer:
        path, query = f"{bucket}/{key}", request.query
        parts = self._uploads.get(query.get("uploadId", ""))
        match request.method:
            case "GET" if not key and query.get("list-type") == "2":
                paths = self.paths(path)
                objects = {
                    full_path.removeprefix(path): self._objects[full_path] for full_path in paths
                }
                return s3.listing(bucket, objects, query)
            case "GET" | "HEAD" if key:
                return s3.download(self._objects.get(path))
            case "PUT" if key and not query:
                self._store(path, request.body)
                return 200, Raw(b"", {"ETag": s3.etag(request.body)})
            case "POST" if "uploads" in query:
                self._uploads[upload := secrets.token_hex()] = {}
                return s3.result("InitiateMultipartUploadResult", UploadId=upload)
            case "PUT" if parts is not None:
                parts[int(query["partNumber"])] = request.body
                return 200, Raw(b"", {"ETag": s3.etag(request.body)})
            case "POST" if parts is not None:
                del self._uploads[query["uploadId"]]
                self._store(path, b"".join(parts[number] for number in sorted(parts)))
                return s3.result("CompleteMultipartUploadResult", Bucket=bucket, Key=key)
            case "DELETE" if parts is not None:
                del self._uploads[query["uploadId"]]
                return 204, ""
            case "DELETE" if key and not query:
                self._objects.pop(path, None)
                return 204, ""
        raise s3.S3Error(501, "NotImplemented", "The lab's bucket does not know this request.")

    def _store(self, path: str, content: bytes) -> None:
        self.write(path, content)
        self._steps.record("bucket", path)


def _without_scheme(path: str) -> str:
    return path.removeprefix("s3://")
