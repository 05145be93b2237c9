"""The Kubernetes API, on plain manifests of any kind."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

import httpx2

from talos_stack.clients.kubernetes.kubeconfig import server_and_tls
from talos_stack.common.documents import Document, dig, without_empty
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref
from talos_stack.common.waiting import NotYet


class Refused(StackError):
    """The API refuses the request, and waiting will not help."""


class NotFound(Refused):
    pass


class Conflict(Refused):
    """Someone else has changed the object, or manages one of the fields."""


class TryLater(Refused):
    """A webhook refuses for now. Longhorn's does so while it looks at a node's disks."""


class UnknownKind(NotYet):
    """The API does not serve the kind: its CRD is missing, or not yet established."""


class UntrustedServer(NotYet):
    """The kubeconfig's CA has not signed the server's certificate."""


class KubernetesApi:
    """A client that finds paths by the server's discovery. `connection` holds options for httpx."""

    def __init__(self, kubeconfig: str, **connection: Any) -> None:
        self.kubeconfig = kubeconfig
        server, tls = server_and_tls(kubeconfig)
        timeout = httpx2.Timeout(30, connect=5)
        self._http = httpx2.Client(base_url=server, verify=tls, timeout=timeout, **connection)
        self._resources: dict[tuple[str, str], Document] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def check_ready(self) -> None:
        self.request("GET", "/readyz")

    def check_serves(self, kinds: Iterable[Ref]) -> None:
        for ref in kinds:
            self.path(ref)

    def get(self, ref: Ref) -> Document | None:
        with suppress(NotFound):
            return dict(self.request("GET", self.path(ref)))
        return None

    def find(self, ref: Ref) -> Document | None:
        """As `get`, for a kind whose CRD may be missing."""
        with suppress(UnknownKind):
            return self.get(ref)
        return None

    def every(self, ref: Ref, **query: str) -> list[Document]:
        """As `list`, for a kind whose CRD may be missing."""
        with suppress(UnknownKind, NotFound):
            return self.list(ref, **query)
        return []

    def list(self, ref: Ref, **query: str) -> list[Document]:
        items = self.request("GET", self.path(ref), params=query)["items"]
        return [{"apiVersion": ref.api_version, "kind": ref.kind} | item for item in items]

    def apply(
        self, manifest: Document, manager: str, force: bool = True, dry_run: bool = False
    ) -> Document:
        query = {"fieldManager": manager, "force": force, "fieldValidation": "Strict"}
        query |= without_empty(dryRun="All" if dry_run else None)
        path = self.path(Ref.of(manifest))
        return dict(self.request("PATCH", path, manifest, "application/apply-patch+yaml", query))

    def patch(self, ref: Ref, changes: Document, subresource: str = "") -> None:
        path = f"{self.path(ref)}/{subresource}".rstrip("/")
        self.request("PATCH", path, changes, "application/merge-patch+json")

    def delete(self, ref: Ref, **query: object) -> None:
        with suppress(NotFound, UnknownKind):
            self.request("DELETE", self.path(ref), params=query)

    def path(self, ref: Ref) -> str:
        root = f"/api{'s' if '/' in ref.api_version else ''}/{ref.api_version}"
        if ref[:2] not in self._resources:
            self._discover(root, ref.api_version)
        if (resource := self._resources.get(ref[:2])) is None:
            raise UnknownKind(f'no matches for kind "{ref.kind}" in version "{ref.api_version}"')
        scope = f"/namespaces/{ref.namespace}" if resource["namespaced"] and ref.namespace else ""
        return f"{root}{scope}/{resource['name']}/{ref.name}".rstrip("/")

    def _discover(self, root: str, api_version: str) -> None:
        with suppress(NotFound):
            for resource in self.request("GET", root)["resources"]:
                if "/" not in resource["name"]:
                    self._resources[api_version, resource["kind"]] = resource

    def request(
        self,
        method: str,
        path: str,
        body: Document | None = None,
        content_type: str = "application/json",
        params: Any = None,
        accept: str = "*/*",
    ) -> Any:
        content = None if body is None else json.dumps(body, default=str)
        headers = {"Content-Type": content_type, "Accept": accept}
        try:
            answer = self._http.request(
                method, path, content=content, headers=headers, params=params
            )
        except httpx2.TransportError as error:
            kind = UntrustedServer if "CERTIFICATE_VERIFY_FAILED" in str(error) else NotYet
            raise kind(f"{self._http.base_url} does not answer ({error})") from None
        is_json = answer.headers.get("Content-Type", "").startswith("application/json")
        decoded = answer.json() if is_json else answer.text
        if answer.is_success:
            return decoded
        message = dig(decoded, "message", f"{path} answered {answer.status_code}")
        # The API answers with a server error if an apply has a field that the kind lacks.
        is_misfit = "failed to create typed patch object" in message
        if (answer.status_code >= 500 and not is_misfit) or answer.status_code == 429:
            raise NotYet(message)
        refusal = TryLater if "retry later" in message else Refused
        raise {404: NotFound, 409: Conflict}.get(answer.status_code, refusal)(message)
