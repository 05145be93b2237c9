"""The cluster's secrets, with the keys that the state and the provider's functions use.

The SDK passes a resource's outputs to a function with snake_case keys, and the provider takes
each such key for missing. These copies are in camelCase.
"""

import re
from typing import Any

import pulumi
import pulumiverse_talos as talos


def machine_secrets(secrets: talos.machine.Secrets) -> pulumi.Output[Any]:
    def copy(bundle: Any) -> Any:
        if bundle.secrets.aescbc_encryption_secret:
            raise pulumi.RunError(
                "cluster.importSecrets: holds an aescbcEncryptionSecret, which this configuration "
                "would drop.\n    Fix: move the cluster to secretbox, and remove it from the file."
            )
        return _camel_case(bundle)

    return pulumi.Output.secret(secrets.machine_secrets.apply(copy))


def client_configuration(secrets: talos.machine.Secrets) -> pulumi.Output[Any]:
    return pulumi.Output.secret(secrets.client_configuration.apply(_camel_case))


def _camel_case(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        re.sub(r"_(.)", lambda letter: letter[1].upper(), key): _camel_case(inner)
        for key, inner in value.items()
        if inner
    }
