"""A chart of the user's own choice."""

from talos_stack.addons.helm_release import ReleaseSettings
from talos_stack.addons.platform import Installation
from talos_stack.documents import merge, nest
from talos_stack.pins import Chart
from talos_stack.settings.releases import Release, keys_of


def install(settings: Release, addon: Installation) -> None:
    entry, secrets = settings.entry, addon.outside.secrets
    filled = (nest(keys_of(path), secrets[key]) for path, key in entry.secret_values.items())
    chart = Chart(entry.chart, entry.version, entry.repository)
    release = ReleaseSettings(
        chart, settings.namespace, None, entry.values, merge(*filled), entry.timeout
    )
    addon.helm(settings.name, release)
