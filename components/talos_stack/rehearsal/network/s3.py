"""The S3 protocol, as far as backups use it: signatures, errors and listings."""

import hashlib
import hmac
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import format_datetime
from urllib.parse import quote
from xml.sax.saxutils import escape

from talos_stack.rehearsal.network.web import Answer, Raw, Request

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(?P<key>[^/]+)/(?P<scope>\d{8}/(?P<region>[^/]+)/s3/aws4_request)"
    r", ?SignedHeaders=(?P<headers>[^,]+), ?Signature=(?P<signature>[0-9a-f]+)"
)
_PAGE = 1000


class S3Error(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.answer = _xml(status, "Error", _tags(Code=code, Message=message))


@dataclass
class Stored:
    content: bytes
    written: datetime = field(default_factory=lambda: datetime.now(UTC))


def authenticate(request: Request, key_id: str, secret_key: str, region: str) -> None:
    """Checks the request's AWS Signature Version 4."""
    if not (given := _AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))):
        raise S3Error(403, "AccessDenied", "Access Denied")
    if given["key"] != key_id:
        raise S3Error(403, "InvalidAccessKeyId", "The access key does not exist in our records.")
    if given["region"] != region:
        message = f"The region '{given['region']}' is wrong; expecting '{region}'"
        raise S3Error(400, "AuthorizationHeaderMalformed", message)
    payload = request.headers.get("x-amz-content-sha256", "")
    if payload not in ("UNSIGNED-PAYLOAD", hashlib.sha256(request.body).hexdigest()):
        raise S3Error(400, "XAmzContentSHA256Mismatch", "The content does not match its hash.")
    query = sorted((quote(name, ""), quote(value, "")) for name, value in request.query.items())
    canonical = (
        *(request.method, quote(request.path), "&".join(map("=".join, query))),
        *(f"{name}:{request.headers.get(name, '')}" for name in given["headers"].split(";")),
        *("", given["headers"], payload),
    )
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    text = f"AWS4-HMAC-SHA256\n{request.headers.get('x-amz-date')}\n{given['scope']}\n{digest}"
    signature = f"AWS4{secret_key}".encode()
    for part in (*given["scope"].split("/"), text):
        signature = hmac.digest(signature, part.encode(), "sha256")
    if signature.hex() != given["signature"]:
        raise S3Error(403, "SignatureDoesNotMatch", "The request's signature does not match.")


def download(stored: Stored | None) -> Answer:
    if stored is None:
        raise S3Error(404, "NoSuchKey", "The specified key does not exist.")
    written = format_datetime(stored.written.astimezone(UTC), usegmt=True)
    return 200, Raw(stored.content, {"Last-Modified": written, "ETag": etag(stored.content)})


def listing(bucket: str, objects: Mapping[str, Stored], query: Mapping[str, str]) -> Answer:
    """One page of ListObjectsV2."""
    prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
    entries: dict[str, str] = {}
    for key, stored in objects.items():
        if not key.startswith(prefix):
            continue
        if delimiter and delimiter in key[len(prefix) :]:
            folder = key[: key.index(delimiter, len(prefix))] + delimiter
            entries[folder] = f"<CommonPrefixes>{_tags(Prefix=folder)}</CommonPrefixes>"
        else:
            written = f"{stored.written.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"
            tags = _tags(Key=key, LastModified=written, Size=len(stored.content))
            entries[key] = f"<Contents>{tags}</Contents>"
    rest = sorted(key for key in entries if key > query.get("continuation-token", ""))
    page = rest[:_PAGE]
    head = _tags(Name=bucket, Prefix=prefix, IsTruncated=str(page != rest).lower())
    if page != rest:
        head += _tags(NextContinuationToken=page[-1])
    return _xml(200, "ListBucketResult", head + "".join(entries[key] for key in page))


def result(kind: str, **fields: object) -> Answer:
    return _xml(200, kind, _tags(**fields))


def etag(content: bytes) -> str:
    return f'"{hashlib.md5(content, usedforsecurity=False).hexdigest()}"'


def _tags(**fields: object) -> str:
    return "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in fields.items())


def _xml(status: int, root: str, inner: str) -> Answer:
    return status, Raw(f"<{root}>{inner}</{root}>".encode(), {"Content-Type": "application/xml"})
