"""The one set of rules that hides secrets."""

import pytest

from talos_stack.clients.pulumi_errors import failure_of
from talos_stack.common.masking import masked, masked_refusal, may_hold_secret


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:pa/ss@example.com/a", "https://[secret]@example.com/a"),
        ("at me:hunter2@example.com", "at [secret]@example.com"),
        ('the line "user": "admin" of {}', "the line [secret] of {}"),
        ("ghcr.io/a/b:v1@sha256:0a1b", "ghcr.io/a/b:v1@sha256:0a1b"),
        ("git@example.com:a/b", "git@example.com:a/b"),
    ],
)
def test_a_text_loses_its_secrets_and_nothing_else(text, shown):
    assert masked(text, ['{\n  "user": "admin"\n}', ""]) == shown


@pytest.mark.parametrize(
    ("path", "text", "is_hidden"),
    [
        ("cluster.serviceAccount.key", "a", True),
        ("machine.env.ANYTHING", "a", True),
        ("machine.registries.mirrors.a.endpoints[]", "https://me:a@example.com", True),
        ("machine.kubelet.extraConfig.registerWithTaints[].key", "a", False),
        ("machine.install.image", "oci://example.com/a@sha256:0a1b", False),
    ],
)
def test_which_fields_of_talos_are_hidden(path, text, is_hidden):
    assert may_hold_secret(path, text) is is_hidden


def test_an_error_of_pulumi_shows_no_password_of_the_backend():
    failure = failure_of("error: cannot open postgres://me:hunter2@db/state\n")
    assert str(failure) == "error: cannot open postgres://[secret]@db/state"


@pytest.mark.parametrize(
    "said",
    [
        'parse "https://omni.example/?jointoken=hunter2secret\\n": net/url: invalid character',
        'netip.ParsePrefix("hunter2secret"): no slash',
    ],
)
def test_a_value_that_talos_quotes_from_a_patch_is_masked(said):
    patch = "kind: SideroLinkConfig\napiUrl: |\n  https://omni.example/?jointoken=hunter2secret\n"
    shown = masked_refusal(f'{said}, in "eth0"', [patch])
    assert ("hunter2" in shown, "[secret]" in shown, '"eth0"' in shown) == (False, True, True)
