"""Asks the cluster what each change would delete. This module changes nothing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

from talos_stack.clients.kubernetes import helm, helm_records
from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.kubernetes.helm_records import KEEP, deployed, reached
from talos_stack.clients.kubernetes.ownership import Standing, is_taken_by_flux, standing
from talos_stack.clients.kubernetes.stakes import Stakes, is_data
from talos_stack.common.documents import Document, dig
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import CRD, NEVER_PRUNED, Ref, drops_claims_when_scaled
from talos_stack.common.waiting import in_parallel
from talos_stack.lifecycle.platform.appliers import provider_of
from talos_stack.lifecycle.platform.changes import (
    Adopt,
    Change,
    Install,
    Prune,
    ScaleDown,
    Uninstall,
    Upgrade,
    as_last_known,
)
from talos_stack.lifecycle.platform.contents import EDIT, Release, replicas_in
from talos_stack.lifecycle.platform.findings import Finding


def observe(
    connect: Callable[[], KubernetesApi], changes: Sequence[Change]
) -> dict[Change, Finding]:
    """Returns a finding for each change. If the cluster does not answer, each finding says so."""
    try:
        api = connect()
        api.check_ready()
        return _Observer(api, changes).findings()
    except StackError as error:
        return dict.fromkeys(changes, Finding(f"the cluster could not be asked ({error})"))


class _Observer:
    def __init__(self, api: KubernetesApi, changes: Sequence[Change]) -> None:
        self._api, self._changes, self._stakes = api, changes, Stakes(api)
        self._revisions = cache(partial(helm_records.revisions, api))
        self._deleted = in_parallel(self._deleted_by, changes)

    def findings(self) -> dict[Change, Finding]:
        return in_parallel(self._finding, self._changes)

    def _deleted_by(self, change: Change) -> list[Document]:
        """The objects that a change deletes. Upgrades are left out, as they need the new chart."""
        if isinstance(change, Uninstall):
            # An uninstall goes by the annotation in Helm's record, and an upgrade by the live one.
            rendered = (
                document
                for last in self._revisions(change.release.path)[-1:]
                for document in last.objects
            )
            objects = (document for document in rendered if dig(document, KEEP) != "keep")
            return self._existing(objects, change.release)
        if not isinstance(change, Prune):
            return []
        existing = self._stakes.existing(change.objects.refs)
        if not change.objects.applied_as:
            return existing
        manager = provider_of(change.objects)[0].manager
        made = (live for live in existing if standing(live, manager, True) is Standing.MADE)
        return [live for live in made if live["kind"] not in NEVER_PRUNED]

    def _finding(self, change: Change) -> Finding:
        match change:
            case Install(release):
                return self._of_install(release)
            case Adopt():
                return self._of_adoption(change)
            case Upgrade():
                return self._of_upgrade(change)
            case ScaleDown(_, ref, replicas):
                return Finding(data=tuple(self._stakes.claims_beyond(ref, replicas)))
            case Prune(objects):
                going = self._deleted[change]
                staying = (
                    live for live in self._stakes.existing(objects.refs) if live not in going
                )
                return replace(self._of_deletion(going), staying=_refs(staying))
        return self._of_deletion(self._deleted[change])

    def _of_deletion(self, going: list[Document]) -> Finding:
        all_that_goes = (live for deleted in self._deleted.values() for live in deleted)
        return Finding(
            going=_refs(going),
            data=tuple(self._stakes.going_with(going, all_that_goes)),
            of_flux=_refs(filter(is_taken_by_flux, going)),
        )

    def _of_upgrade(self, upgrade: Upgrade) -> Finding:
        release, history = upgrade.release, self._revisions(upgrade.release.path)
        if not history:
            return Finding()
        running, last, objects = deployed(history), history[-1], reached(history)
        finding = Finding(
            running_version=running.chart_version if running else "",
            is_midway=last.status.startswith(("failed", "pending-")) and not last.is_handed_over,
            has_volumes=any(map(_uses_volumes, objects)),
            has_crds=last.has_crds_folder or any(document["kind"] == CRD for document in objects),
        )
        proven = self._existing(running.objects if running else (), release)
        deletable = [
            live
            for live in self._existing(objects, release)
            # A claim that only a failed upgrade has made, and that never got a volume, is empty.
            if dig(live, KEEP) != "keep"
            and (live in proven or dig(live, "status.phase") != "Pending")
        ]
        is_at_stake = bool(self._stakes.going_with(deletable))
        has_sets = any(dig(document, "spec.volumeClaimTemplates") for document in objects)
        if not (is_at_stake or has_sets or upgrade.changes_the_chart):
            return finding
        values = as_last_known(release.values, last.values)
        kinds = {f"{document['apiVersion']}/{document['kind']}" for document in objects}
        try:
            new = helm.render(self._api, release.path, release.chart, values, sorted(kinds))
        except StackError as error:
            is_at_stake = is_at_stake or any(map(drops_claims_when_scaled, objects))
            if (is_at_stake and not release.owner.destroy_data) or (
                upgrade.changes_the_chart and last.has_crds_folder
            ):
                return replace(finding, fault=f"the new chart could not be rendered ({error})")
            return replace(finding, unrendered=str(error))
        lost = self._lost(deletable, new.objects, release.namespace)
        return replace(
            finding,
            going=lost.going,
            data=lost.data,
            crds=tuple(new.crds) if upgrade.changes_the_chart else (),
            has_volumes=finding.has_volumes or any(map(_uses_volumes, new.objects)),
        )

    def _of_adoption(self, adoption: Adopt) -> Finding:
        """The provider's first step renders the chart as an install, which must change nothing."""
        finding, release = self._of_upgrade(adoption), adoption.release
        last = self._revisions(release.path)[-1]
        values = as_last_known(release.values, last.values)
        kinds = sorted({f"{each['apiVersion']}/{each['kind']}" for each in last.objects})
        render = partial(helm.render, self._api, release.path, release.chart, values, kinds)
        try:
            once, again, installed = (
                render(is_upgrade).objects for is_upgrade in (True, True, False)
            )
        except StackError as error:
            return replace(finding, fault=f"its chart could not be rendered ({error})")
        # An object that differs in every rendering holds random values, in any upgrade too.
        random = {Ref.of(document) for document in once if document not in again}
        odd = [document for document in installed if document not in once]
        odd += [document for document in once if document not in installed]
        refs = dict.fromkeys(ref for ref in map(Ref.of, odd) if ref not in random)
        return replace(finding, only_at_install=tuple(refs))

    def _lost(self, before: list[Document], rendered: list[Document], namespace: str) -> Finding:
        kept = {Ref.of(document).within(namespace).identity for document in rendered}
        lost = self._of_deletion(
            [live for live in before if Ref.of(live).within(namespace).identity not in kept]
        )
        sets = replicas_in(filter(drops_claims_when_scaled, rendered), namespace)
        scaled_away = (claim for size in sets for claim in self._stakes.claims_beyond(*size))
        return replace(lost, data=(*lost.data, *scaled_away))

    def _of_install(self, release: Release) -> Finding:
        """Without its records, Helm installs the release anew and takes in the objects it finds."""
        history = self._revisions(release.path)
        is_leaving = any(
            isinstance(change, Uninstall) and change.release.path == release.path
            for change in self._changes
        )
        if not history or is_leaving:
            return Finding()
        last = history[-1]
        if last.is_handed_over:
            return Finding(foreign=last)
        # Helm may have finished just after the engine was killed.
        if len(history) == 1 and (last.status != "deployed" or EDIT in last.description):
            return Finding(stale_records=_refs([last.secret]))
        return Finding(foreign=deployed(history))

    def _existing(self, objects: Iterable[Document], release: Release) -> list[Document]:
        return self._stakes.existing(
            Ref.of(document).within(release.namespace) for document in objects
        )


def _uses_volumes(document: Document) -> bool:
    volumes = dig(document, "spec.template.spec.volumes", ())
    mounts_a_claim = any("persistentVolumeClaim" in volume for volume in volumes)
    return is_data(document) or mounts_a_claim or bool(dig(document, "spec.volumeClaimTemplates"))


def _refs(objects: Iterable[Document]) -> tuple[Ref, ...]:
    return tuple(map(Ref.of, objects))
