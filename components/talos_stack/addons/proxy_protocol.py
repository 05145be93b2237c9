"""The PROXY protocol. A Gateway that expects its header refuses every connection without it."""

from collections.abc import Iterator

from talos_stack.addons.chart_values import is_true
from talos_stack.common.documents import Document, dig
from talos_stack.settings.addresses import INGRESS
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.stack import StackSettings

_CILIUM = "gatewayAPI.enableProxyProtocol"
_ISTIO = "meshConfig.defaultConfig.gatewayTopology.proxyProtocol"


def switch(stack: StackSettings) -> str | None:
    """The setting that has the Gateway expect the header, where the user has turned it on."""
    addon, path = ("istio", _ISTIO) if "istio" in stack.addons else ("cilium", _CILIUM)
    setting = f"addons.{addon}.values"
    value = dig(stack.given_values.get(addon, {}).get(setting), path)
    # Istio's switch is an empty mapping.
    return f"{setting}.{path}" if isinstance(value, dict) or is_true(value) else None


def request(stack: StackSettings, purpose: str) -> Document:
    """What the Gateway's Service needs, so that the site's load balancer sends the header."""
    if switch(stack) and purpose in stack.address_plan.delegated:
        return {"annotations": dict(stack.site.proxy_protocol_annotations)}
    return {}


def problems(stack: StackSettings) -> Iterator[Problem]:
    if not (setting := switch(stack)):
        return
    what = "has the Gateway refuse every connection that has no PROXY header"
    if "cloudflareTunnel" in stack.addons:
        what += ", and Cloudflare's tunnel sends none"
        yield Problem(setting, NO_VALUE, what, "remove it.")
    elif not request(stack, INGRESS):
        what += ", and no load balancer of the stack sends one"
        fix = "remove it, unless every client comes through a proxy of your own that does."
        yield Problem(setting, NO_VALUE, what, fix, warning=True)
