"""Random releases, entries, claims, failures and reverts, against the real plan and applier."""

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import count
from random import Random

import pytest

from support.own_things import claim, config_map, definition
from support.platform_model import CLAIM, Api, Helm
from talos_stack.clients.kubernetes import helm
from talos_stack.common.manifests import Ref, manifest
from talos_stack.lifecycle.platform.changes import as_last_known, changes
from talos_stack.lifecycle.platform.contents import Contents, Objects, Owner, Release
from talos_stack.lifecycle.platform.plan import plan
from talos_stack.lifecycle.stack_plan import findings_of
from talos_stack.references import Pending, secret_of
from talos_stack.runtime.user_manifests import ManifestsProvider
from talos_stack.settings.pins import Chart

SEQUENCES, EDITS = 200, 12
NAMESPACES = ("a", "b")
THEIRS = [config_map(f"for-part{n}", namespace) for n in range(EDITS) for namespace in NAMESPACES]


def widget(name, namespace=""):
    return Ref(f"{name}.example.com/v1", f"Widget{name}", "theirs", namespace)


def stateful(name, policy):
    spec = {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}
    spec["persistentVolumeClaimRetentionPolicy"] = {"whenDeleted": policy}
    return manifest(Ref("apps/v1", "StatefulSet", f"{name}-{policy.lower()}"), spec=spec)


THINGS = {
    "settings": lambda name: manifest(config_map(name)),
    "claim": lambda name: manifest(claim(name)),
    "kept": lambda name: manifest(
        claim(f"{name}-2"), annotations={"helm.sh/resource-policy": "keep"}
    ),
    "database": lambda name: manifest(Ref("example.com/v1", "Database", name)),
    "retaining": lambda name: stateful(name, "Retain"),
    "deleting": lambda name: stateful(name, "Delete"),
    "crd": lambda name: definition(widget(name)),
    "namespace": lambda name: manifest(Ref("v1", "Namespace", f"{name}-home")),
    "amendment": lambda name: manifest(config_map(f"for-{name}"), data={"added": "1"}),
}


def rendered(name, things):
    return [THINGS[thing](name) for thing in things]


@dataclass(frozen=True)
class Part:
    """A release, or a manifests entry."""

    name: str
    is_release: bool
    namespace: str
    things: tuple
    destroy_data: bool = False


def contents(parts):
    releases, objects = [], []
    for part in parts.values():
        owner = Owner(part.name, part.destroy_data)
        if part.is_release:
            chart, values = Chart("chart", "1.0.0"), {"things": list(part.things)}
            releases.append(Release(owner, part.namespace, part.name, chart, values=values))
        else:
            objects.append(Objects(owner, refs_of(part), f"Manifests {part.name}"))
    return Contents(tuple(releases), tuple(objects))


def refs_of(part):
    documents = rendered(part.name, part.things)
    return tuple(Api().path(Ref.of(document).within(part.namespace)) for document in documents)


def carry_out(api, old, new):
    """What Pulumi does for one part."""
    part = new or old
    if part.is_release:
        if old and (not new or new.namespace != old.namespace):
            Helm(api).uninstall(old.namespace, old.name)
        if new:
            values = {"things": list(new.things)}
            Helm(api).upgrade(new.namespace, new.name, rendered(new.name, new.things), values)
        return
    applier, earlier = ManifestsProvider().applier(api, part.name, 0), refs_of(old) if old else ()
    applied = applier.apply(rendered(new.name, new.things), new.namespace, earlier) if new else []
    applier.prune(earlier, applied)


def data_in(api):
    is_data = lambda ref: ref.kind == CLAIM or ref.kind.startswith("Widget")  # noqa: E731
    return {live["metadata"]["uid"] for ref, live in api.objects.items() if is_data(ref)}


class Stack:
    def __init__(self, random, seen):
        self.random, self.seen, self.api, self.numbers = random, seen, Api(), count()
        self.file, self.state = {}, {}
        for ref in THEIRS:
            self.api.apply(manifest(ref), "someone")

    def edit(self):
        random, file = self.random, dict(self.file)
        kind = random.choice(["add", "remove", "rename", "move", "things", "things", "consent"])
        name = f"part{next(self.numbers)}"
        if kind == "add" or not file:
            is_release = random.random() < 0.5
            file[name] = Part(name, is_release, "a", self._things(is_release))
            return file
        part = file.pop(random.choice(list(file)))
        edited = {
            "rename": replace(part, name=name),
            "move": replace(part, namespace=random.choice(NAMESPACES)),
            "things": replace(part, things=self._things(part.is_release)),
            "consent": replace(part, destroy_data=not part.destroy_data),
        }.get(kind)
        return file | ({edited.name: edited} if edited else {})

    def _things(self, is_release):
        # Helm refuses to install an object that exists.
        choices = [thing for thing in THINGS if not (is_release and thing == "amendment")]
        return tuple(self.random.sample(choices, self.random.randint(1, 3)))

    def let_others_work(self):
        """They make objects of the stack's CRDs, and claims in its namespaces."""
        for ref in list(self.api.objects):
            if self.random.random() < 0.3 and ref.kind == "CustomResourceDefinition":
                self.api.apply(manifest(widget(ref.name.split(".")[1], "b")), "someone")
            elif self.random.random() < 0.3 and ref.kind == "Namespace":
                self.api.apply(manifest(claim("theirs", ref.name)), "someone")

    def up(self, may_fail=False):
        found = changes(contents(self.state), contents(self.file))
        planned = plan(findings_of(found, lambda: self.api))
        steps = [
            (self.state.get(name), self.file.get(name))
            for name in sorted({*self.state, *self.file})
            if self.state.get(name) != self.file.get(name)
        ]
        if refusals := [*planned.refusals, *planned.unchecked]:
            assert all("Fix: " in refusal for refusal in refusals)
            if self.api.is_up:
                trial = deepcopy(self.api)
                assert any(self._loses_data(trial, *step) for step in steps), refusals
            return "refused" if self.api.is_up else "refused blindly"
        for old, new in steps:
            if may_fail and self.random.random() < 0.3:
                return "failed"
            if self._loses_data(self.api, old, new):
                assert (new or old).destroy_data, (old, new)
                assert any("DESTROY" in line or "whatever data" in line for line in planned.lines)
                self.seen["destroyed with consent"] += 1
            self.state.pop((new or old).name, None)
            self.state |= {new.name: new} if new else {}
        return "done"

    def _loses_data(self, api, old, new):
        before = data_in(api)
        carry_out(api, old, new)
        return not before <= data_in(api)


@pytest.fixture
def helm_of_the_model(monkeypatch):
    def render(api, path, chart, values, kinds, is_upgrade=True):
        return helm.Rendered(rendered(path.partition("/")[2], values["things"]), [])

    monkeypatch.setattr(helm, "render", render)


def test_no_data_goes_without_consent_and_nothing_that_the_stack_did_not_make(helm_of_the_model):
    seen = Counter()
    for seed in range(SEQUENCES):
        stack = Stack(random := Random(seed), seen)
        theirs = [stack.api.find(ref)["metadata"]["uid"] for ref in THEIRS]
        for _ in range(EDITS):
            before, stack.file = stack.file, stack.edit()
            stack.api.is_up = random.random() < 0.9
            seen[outcome := stack.up(may_fail=True)] += 1
            stack.api.is_up = True
            if outcome.startswith("refused") or (outcome == "failed" and random.random() < 0.5):
                stack.file = before
            # Taking back a run that failed halfway may itself cost data that the run has made.
            if stack.up() == "done":
                assert changes(contents(stack.state), contents(stack.file)) == [], seed
            else:
                stack.file = dict(stack.state)
            assert [stack.api.find(ref)["metadata"]["uid"] for ref in THEIRS] == theirs, seed
            stack.let_others_work()
    outcomes = "done", "failed", "refused", "refused blindly", "destroyed with consent"
    assert min(seen[outcome] for outcome in outcomes) > 10, seen


def test_an_edit_of_the_text_around_a_secret_is_an_upgrade():
    def having(text):
        return Contents((Release(Owner("db"), "a", "db", Chart("db", "1"), values={"more": text}),))

    recorded = having("claim: data, password: s3cret")
    assert changes(recorded, having(Pending("claim: data, password: ", secret_of("a")))) == []
    (upgrade,) = changes(recorded, having(Pending("password: ", secret_of("a"))))
    assert as_last_known(upgrade.release.values, upgrade.before.values) == {
        "more": "password: placeholder-a"
    }
