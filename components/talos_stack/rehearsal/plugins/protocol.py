"""Pulumi's provider protocol, served for one stand-in plugin."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import grpc
from google.protobuf import empty_pb2, json_format
from pulumi.runtime import rpc
from pulumi.runtime.proto import plugin_pb2, provider_pb2, provider_pb2_grpc

from talos_stack.common.documents import Document, dig
from talos_stack.common.errors import StackError
from talos_stack.rehearsal.plugins.model import Plugin, Resource, misfits, revealed, token_of
from talos_stack.rehearsal.steps import Refusal

Call = Callable[["Servicer", Any], Any]


def _call(method: Call) -> Callable[["Servicer", Any, Any], Any]:
    @wraps(method)
    def handle(self: "Servicer", request: Any, context: Any) -> Any:
        try:
            return method(self, request)
        except StackError as error:
            context.abort(grpc.StatusCode.UNKNOWN, str(error))

    return handle


def _read(struct: Any) -> Document:
    return dict(revealed(json_format.MessageToDict(struct)))


def _diff(changed: list[str], replaces: list[str], delete_first: bool = False) -> Any:
    verdict = provider_pb2.DiffResponse
    return verdict(
        changes=verdict.DIFF_SOME if changed else verdict.DIFF_NONE,
        diffs=changed,
        replaces=replaces,
        deleteBeforeReplace=delete_first,
    )


def _changed(olds: Document, news: Document) -> list[str]:
    return sorted(key for key in olds.keys() | news.keys() if olds.get(key) != news.get(key))


class Servicer(provider_pb2_grpc.ResourceProviderServicer):
    def __init__(self, plugin: Plugin, version: str) -> None:
        self._plugin, self._version = plugin, version

    def _resource(self, urn: str) -> Resource:
        token = token_of(urn)
        if resource := self._plugin.resource(token):
            return resource
        raise Refusal(f"the lab has no stand-in for {token}")

    def Handshake(self, request: Any, context: Any) -> Any:
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "newer engines go on without it")

    @_call
    def GetPluginInfo(self, request: Any) -> Any:
        return plugin_pb2.PluginInfo(version=self._version)

    @_call
    def Cancel(self, request: Any) -> Any:
        return empty_pb2.Empty()

    @_call
    def CheckConfig(self, request: Any) -> Any:
        return provider_pb2.CheckResponse(inputs=request.news)

    @_call
    def DiffConfig(self, request: Any) -> Any:
        olds, news = _read(request.old_inputs), _read(request.news)
        olds.pop("__internal", None)
        news.pop("__internal", None)
        return _diff(_changed(olds, news), self._plugin.replaced_by(olds, news))

    @_call
    def Configure(self, request: Any) -> Any:
        self._plugin.configure(_read(request.args))
        # Without `acceptSecrets`, the engine keeps an input's secrecy on the output of that name.
        return provider_pb2.ConfigureResponse(supportsPreview=True)

    @_call
    def Invoke(self, request: Any) -> Any:
        function, arguments = self._plugin.functions.get(request.tok), _read(request.args)
        if function is None:
            raise Refusal(f"the lab has no stand-in for {request.tok}")
        if problems := list(misfits(arguments, function.arguments)):
            raise Refusal("; ".join(problems))
        answer: Any = {"return": function.call(arguments)}
        return provider_pb2.InvokeResponse(**answer)

    @_call
    def Check(self, request: Any) -> Any:
        if self._plugin.skips_everything:
            return provider_pb2.CheckResponse(inputs=request.olds)
        problems = misfits(_read(request.news), self._resource(request.urn).inputs)
        failures = [provider_pb2.CheckFailure(reason=problem) for problem in problems]
        return provider_pb2.CheckResponse(inputs=request.news, failures=failures)

    @_call
    def Diff(self, request: Any) -> Any:
        resource = self._resource(request.urn)
        olds, news = _read(request.old_inputs), _read(request.news)
        replaces = [
            path.partition(".")[0]
            for path in resource.replaced_by
            if dig(olds, path) != dig(news, path)
        ]
        due = list(resource.recomputed) if resource.is_due(_read(request.olds)) else []
        return _diff(_changed(olds, news) + due, replaces, resource.delete_first)

    @_call
    def Create(self, request: Any) -> Any:
        inputs: Any = _read(request.properties)
        if request.preview:
            return provider_pb2.CreateResponse(properties=inputs)
        identity, outputs = self._resource(request.urn).create(inputs)
        return provider_pb2.CreateResponse(id=identity, properties=inputs | outputs)

    @_call
    def Update(self, request: Any) -> Any:
        resource, olds, news = self._resource(request.urn), _read(request.olds), _read(request.news)
        # The outputs are kept in their raw form, so that secret ones stay secret.
        kept: Any = json_format.MessageToDict(request.olds)
        for key in _read(request.old_inputs):
            kept.pop(key, None)
        if request.preview:
            changes = resource.previewed(olds) | dict.fromkeys(
                resource.recomputed if resource.is_due(olds) else (), rpc.UNKNOWN
            )
        else:
            changes = resource.update(request.id, olds, news)
        return provider_pb2.UpdateResponse(properties=kept | news | changes)

    @_call
    def Read(self, request: Any) -> Any:
        resource, outputs = self._resource(request.urn), _read(request.properties)
        if not outputs and resource.imported:
            imported: Any = resource.imported(request.id)
            return provider_pb2.ReadResponse(
                id=imported[0], inputs=imported[1], properties=imported[2]
            )
        if self._plugin.skips_everything:
            return provider_pb2.ReadResponse(
                id=request.id, properties=request.properties, inputs=request.inputs
            )
        if not resource.exists(request.id, outputs):
            return provider_pb2.ReadResponse()
        sent, kept = map(json_format.MessageToDict, (request.inputs, request.properties))
        inputs: Any = resource.reread(sent)
        changed = {key: value for key, value in inputs.items() if value != sent[key]}
        return provider_pb2.ReadResponse(id=request.id, properties=kept | changed, inputs=inputs)

    @_call
    def Delete(self, request: Any) -> Any:
        self._resource(request.urn).delete(request.id, _read(request.properties))
        return empty_pb2.Empty()
