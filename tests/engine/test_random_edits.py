"""Random edits, failures and reverts of releases and manifests, on the real engine and Helm."""

from random import Random

import pytest

from support.labs import DrivenLab
from support.own_things import VOLUME, bare, chart, claim, config_map, exists, unless, write
from support.stacks import lean
from talos_stack.common.documents import dig, dump
from talos_stack.common.manifests import Ref, manifest

pytestmark = pytest.mark.long

SEED, EDITS = 40, 14
THEIRS = config_map("theirs", "default")
CLAIMS, CONFIG_MAPS = Ref("v1", "PersistentVolumeClaim"), Ref("v1", "ConfigMap")
TEMPLATES = (
    unless("inMemory", bare(claim("{{ .Release.Name }}"), spec=VOLUME)),
    bare(config_map("{{ .Release.Name }}"), data={"edit": "n{{ .Values.edit }}"}),
    # Helm applies it last, and the API refuses it.
    "{{ if .Values.broken }}{apiVersion: v1, kind: Service, metadata: {name: bad}}{{ end }}",
)


def edited(random, parts, number):
    name = random.choice(["db", "web", "entry"])
    if name not in parts:
        return parts | {name: {"namespace": "a", "edit": number, "inMemory": name == "web"}}
    change = random.choice(
        [
            None,
            {"namespace": "b" if parts[name]["namespace"] == "a" else "a"},
            {"inMemory": not parts[name]["inMemory"]},
            {"edit": number, "broken": True},
            {"destroyData": True},
        ]
    )
    others = {key: part for key, part in parts.items() if key != name}
    return others | ({name: parts[name] | change} if change else {})


def save(lab, parts):
    sections = {"releases": {}, "manifests": {}}
    for name, part in parts.items():
        common = {key: part[key] for key in ("namespace", "destroyData") if key in part}
        if name != "entry":
            sections["releases"][name] = common | {"chart": "./chart", "values": part}
            continue
        data = {"edit": f"n{part['edit']}"}
        objects = [manifest(config_map(name), data=data), manifest(THEIRS, data=data)]
        objects += [manifest(config_map("bad"), date={})] if part.get("broken") else []
        write(lab.project.folder, {"entry.yaml": dump(*objects)})
        sections["manifests"][name] = common | {"path": "entry.yaml"}
    lab.edit(sections)


def claims(lab):
    found = (live for live in lab.cluster.api.every(CLAIMS) if exists(lab, Ref.of(live)))
    return {live["metadata"]["uid"]: live["metadata"]["name"] for live in found}


def test_no_data_goes_without_consent_and_a_second_run_converges(tmp_path):
    random, parts, outcomes = Random(SEED), {}, set()
    write(tmp_path, chart("chart", *TEMPLATES))
    with DrivenLab(tmp_path, lean(None, 1, 0)) as lab:
        lab.up(None, "--skip-preview")
        api = lab.cluster.api
        made = api.apply(manifest(THEIRS, data={"edit": "theirs"}), "someone")["metadata"]["uid"]
        for number in range(EDITS):
            before, wanted = claims(lab), edited(random, parts, number)
            given_up = {name for name, part in (parts | wanted).items() if "destroyData" in part}
            save(lab, wanted)
            done = lab.attempt("up", "--skip-preview")
            outcomes.add(
                "refused" if "Nothing was changed" in done.stdout else done.returncode == 0
            )
            if done.returncode:
                save(lab, parts)
                lab.up(None, "--skip-preview")
            else:
                parts = wanted

            assert {before[uid] for uid in before.keys() - claims(lab).keys()} <= given_up
            ours = (live for live in api.every(CONFIG_MAPS) if Ref.of(live).namespace in ("a", "b"))
            assert {Ref.of(live): live["data"]["edit"] for live in ours} == {
                config_map(name, part["namespace"]): f"n{part['edit']}"
                for name, part in parts.items()
            }
            theirs, amended = api.get(THEIRS), dig(parts, "entry.edit")
            assert theirs["metadata"]["uid"] == made
            assert theirs["data"]["edit"] == ("theirs" if amended is None else f"n{amended}")
        lab.succeeds("preview", "--expect-no-changes")
    assert outcomes == {True, False, "refused"}
