"""From a stack's configuration to settings, with every problem found on the way."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from types import GenericAlias
from typing import Any

from pydantic import Field, ValidationError, create_model
from pydantic.alias_generators import to_snake

from talos_stack.common.documents import dig
from talos_stack.settings.base import SALVAGE, Secret, Settings, while_valid
from talos_stack.settings.dns import DnsSettings
from talos_stack.settings.explain import explain
from talos_stack.settings.problems import NO_VALUE, Problem, SettingsError, nearest, suggest
from talos_stack.settings.registry import ADDONS, DNS_PROVIDERS, ENTRIES, SITES
from talos_stack.settings.rules import broken_rules
from talos_stack.settings.rules.nodes import too_many_nodes
from talos_stack.settings.site import SiteSettings
from talos_stack.settings.stack import NAMESPACE, Addons, StackSettings, full_key, short_key
from talos_stack.settings.values import Name
from talos_stack.settings.values_files import unread_documents
from talos_stack.settings.written import as_written

_PROVIDERS = {"site": SITES, "dns": DNS_PROVIDERS}


@dataclass(frozen=True)
class StackConfig:
    """A stack's configuration, whether it came from its file or from Pulumi."""

    stack: str
    values: Mapping[str, Any]
    """The values that are stored in clear text, by full key."""
    secret_keys: frozenset[str] = frozenset()
    """The full keys that are, or that contain, an encrypted value."""
    has_file: bool = True
    is_recorded: bool = False
    """Whether it comes from the state, where a settings object's keys may be in snake_case."""

    @property
    def file_name(self) -> str:
        return f"Pulumi.{self.stack}.yaml" if self.has_file else f"The stack {self.stack}"


@dataclass
class Reading:
    source: str
    problems: list[Problem] = field(default_factory=list)
    partial: StackSettings | None = None
    """The valid part of the settings. Reading an invalid field raises `Unreadable`."""

    def add(self, problems: Iterable[Problem]) -> None:
        """Adds each problem only once, since a pool's mistake is found for each of its nodes."""
        self.problems = list(
            {str(problem): problem for problem in (*self.problems, *problems)}.values()
        )

    @property
    def is_valid(self) -> bool:
        return all(problem.warning for problem in self.problems)

    @property
    def settings(self) -> StackSettings:
        if self.partial is None or not self.is_valid:
            raise SettingsError(
                self.source, sorted(self.problems, key=lambda problem: problem.warning)
            )
        return self.partial


def read(config: StackConfig) -> Reading:
    sections = {
        name: value
        for name in StackSettings.fields_by_key()
        if (value := config.values.get(full_key(name))) not in (None, "")
    }
    given = dict(sections)
    if problem := too_many_nodes(sections.get("pools")):
        return Reading(config.file_name, [problem])
    if _setting(sections, "cluster", "name") is None:
        name = {"name": config.stack.lower().replace("_", "-").replace(".", "-")}
        if isinstance(cluster := sections.get("cluster"), dict):
            sections["cluster"] = cluster | name
        elif isinstance(cluster, Settings):
            sections["cluster"] = cluster.model_copy(update=name)

    site, dns = (_provider(sections, section) for section in _PROVIDERS)
    model = stack_model(SITES.get(site), DNS_PROVIDERS.get(dns))
    problems = list(_unknown_providers(sections))
    reported = {problem.key for problem in problems}
    reported |= {
        key for key in StackSettings.fields_by_key() if full_key(key) in config.secret_keys
    }
    try:
        stack = model.model_validate(sections, by_name=config.is_recorded)
    except ValidationError as failure:
        problems += [problem for problem in explain(model, failure) if problem.key not in reported]
        stack = model.model_validate(sections, by_name=False, context=SALVAGE)
    for section, provider in {"site": site, "pools": site, "dns": dns}.items():
        if not provider and (section in sections or section != "dns"):
            stack.__dict__.pop(section, None)
    problems += [*_top_level_problems(config, stack.secrets()), *broken_rules(stack)]
    problems += while_valid(_needed_addons_turned_off, sections, stack)
    problems += unread_documents(sections)
    if not config.has_file:
        stack = stack.with_written(as_written(given))
    return Reading(
        config.file_name, problems, stack.with_secrets(map(short_key, config.secret_keys))
    )


@cache
def addons_model() -> type[Addons]:
    """The model of `addons`, with a field for each add-on of the registry."""
    fields: dict[str, Any] = {
        to_snake(key): (kind | None, Field(None, alias=key))
        for key, kind in ADDONS.items()
        if kind.has_settings
    }
    return create_model("Addons", __base__=Addons, __doc__=Addons.__doc__, **fields)


@cache
def stack_model(site: type[SiteSettings] | None, dns: type[DnsSettings] | None) -> type[Any]:
    """The model of a stack with these providers. An unknown provider's sections are not read."""
    types: dict[str, Any] = {
        "site": site or Any,
        "pools": dict[Name, site.pool_model] if site else Any,  # type: ignore[name-defined]
        "dns": dns or Any,
        **{
            key: GenericAlias(dict, (Name, resolve_name(target))) for key, target in ENTRIES.items()
        },
    }
    fields: dict[str, Any] = {
        name: (annotation, StackSettings.model_fields[name]) for name, annotation in types.items()
    }
    fields["addons"] = addons_model(), Field(default_factory=addons_model())
    return create_model("Stack", __base__=StackSettings, **fields)


def _setting(sections: Mapping[str, Any], section: str, key: str) -> Any:
    """In a stack that was built in Python, a section may be a model already."""
    given = sections.get(section)
    return getattr(given, key, None) if isinstance(given, Settings) else dig(given, key)


def _provider(sections: Mapping[str, Any], section: str) -> str:
    """The provider named or, so that the rest is still checked, the one probably meant."""
    return nearest(str(_setting(sections, section, "provider")), _PROVIDERS[section], 0.6) or ""


def _unknown_providers(sections: Mapping[str, Any]) -> Iterator[Problem]:
    for section, providers in _PROVIDERS.items():
        key, provider = f"{section}.provider", _setting(sections, section, "provider")
        if section in sections and provider is None:
            yield Problem(key, NO_VALUE, "is missing", f"add one of: {', '.join(providers)}.")
        elif section in sections and str(provider) not in providers:
            yield Problem(key, provider, "is not a provider", suggest(str(provider), providers))


def _needed_addons_turned_off(
    sections: Mapping[str, Any], stack: StackSettings
) -> Iterator[Problem]:
    for key in stack.platform:
        if dig(sections, ("addons", key)) is False and key in stack.addons.fields_by_key():
            fix = "remove this line, or remove what needs it. For a pod network, set cluster.cni."
            yield Problem(
                f"addons.{key}", False, "cannot be turned off, since the stack needs it", fix
            )


def _top_level_problems(config: StackConfig, secrets: Mapping[str, Secret]) -> Iterator[Problem]:
    sections = [full_key(name) for name in StackSettings.fields_by_key()]
    given = sorted({*config.values, *config.secret_keys})
    unset = [key for key in [*sections, *secrets] if key not in given]
    for key in given:
        namespace, _, name = key.partition(":")
        encrypted = key in config.secret_keys
        if key in sections and encrypted:
            what = "contains an encrypted value, which would reach the program unmarked"
            fix = (
                f"run `{set_command(config, full_key('NAME'))}`, and write ${{secret:NAME}} in a "
                "patch, in values or in a manifest."
            )
            yield Problem(key, NO_VALUE, what, fix)
        elif key in secrets and not encrypted:
            fix = f"run `{set_command(config, key)}`, and replace the secret if it was committed."
            yield Problem(key, NO_VALUE, "is a secret in clear text", fix)
        elif key in sections or key in secrets:
            continue
        elif namespace == NAMESPACE:
            meant = nearest(name, (unset_key.partition(":")[2] for unset_key in unset), cutoff=0.75)
            foreign = nearest(
                name, (unset_key for unset_key in unset if not unset_key.startswith(NAMESPACE))
            )
            if foreign and not meant:
                fix = f"did you mean `{foreign}`? Run `{set_command(config, foreign)}`."
                yield Problem(key, NO_VALUE, "is not a setting", fix)
            elif encrypted:
                fix = f"run `pulumi config rm {key} -s {config.stack}`."
                fix = fix if config.has_file else "leave it out of `secrets`."
                fix = f"did you mean `{meant}`? If not, {fix}" if meant else fix
                # Only a typo is an error. A name that is merely similar may be left from an old
                # patch.
                is_typo = bool(meant and nearest(name, [meant], cutoff=0.88))
                yield Problem(key, NO_VALUE, "is a secret that nothing uses", fix, not is_typo)
            else:
                fix = suggest(name, [meant] if meant else StackSettings.fields_by_key())
                # Text at this level is most likely a secret.
                value = config.values.get(key)
                shown = value if isinstance(value, dict) else NO_VALUE
                yield Problem(key, shown, "is not a setting", fix)
        elif nearest(namespace, [NAMESPACE], cutoff=0.8):
            fix = f"did you mean `{NAMESPACE}:{name}`?"
            yield Problem(key, NO_VALUE, "is in an unknown namespace", fix)


def secret_problems(
    config: StackConfig, stack: StackSettings, decrypted: Mapping[str, str]
) -> Iterator[Problem]:
    for key, secret in stack.secrets().items():
        fix = f"run `{set_command(config, key)}`."
        if not config.has_file:
            fix = f"give it as `{secret.key}` in `secrets`."
        if key in decrypted and not secret.fits(decrypted[key]):
            yield Problem(key, NO_VALUE, f"is not {secret.purpose}", fix)
        elif secret.required and key not in config.secret_keys and key not in config.values:
            yield Problem(key, NO_VALUE, f"is missing ({secret.purpose})", fix)


def set_command(config: StackConfig, key: str) -> str:
    # With no value on the command line, Pulumi asks for it and the shell's history stays clean.
    return f"pulumi config set --secret {key} -s {config.stack}"
