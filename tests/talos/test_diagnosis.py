"""What a node's answers come to. The contract suite holds these forms to real Talos."""

from types import SimpleNamespace

import pytest

from talos_stack.clients.talos.diagnosis import diagnose
from talos_stack.clients.talos.errors import CallFailed, failure_of

SERVICES = """\
NODE   SERVICE   STATE      HEALTH   LAST CHANGE   LAST EVENT
n      apid      Running    OK       5m ago        Health check successful
n      dashboard   Running   ?        5m ago        Process Process(["/sbin/dashboard"]) started
n      etcd      Running    Fail     1m2s ago      Health check failed: context deadline exceeded
  with a second line
n      ext-once  Finished   ?        5m ago        Service finished successfully
n      kubelet   Waiting    Fail     2s ago        Error running kubelet, going to restart forever
"""
CONTAINERS = """\
NODE   NAMESPACE   ID   IMAGE   PID   STATUS
n   k8s.io   kube-system/kube-apiserver-a   pause   1   SANDBOX_READY
n   k8s.io   └─ kube-system/kube-apiserver-a:kube-apiserver:01   image   0   CONTAINER_EXITED
n   k8s.io   └─ kube-system/kube-scheduler-a:kube-scheduler:02   image   0   CONTAINER_EXITED
n   k8s.io   └─ kube-system/kube-scheduler-a:kube-scheduler:03   image   7   CONTAINER_RUNNING
"""
STARTED = "Started task kubelet (PID 1334) for container kubelet"
CRASH = 'Error running Containerd(kubelet), going to restart forever: exit code 1 (last log "no")'
VOLUMES = {
    "STATE": {"phase": "ready"},
    "IMAGECACHE": {"phase": "missing"},
    "u-longhorn": {"phase": "failed", "errorMessage": "no disks matched selector for volume"},
}


def node(last_line, **more):
    answers = {
        "service": SERVICES,
        "containers": CONTAINERS,
        "kubelet": "n: starting\nn: unknown flag: --nope\n",
        "kube-system/kube-apiserver-a:kube-apiserver:01": f"n: 2026Z stderr F {last_line}\n"
        "n: 2026Z stderr F \n",
        "machinestatus": {"machine": {"stage": "booting"}},
        "volumestatus": VOLUMES,
    } | more

    def answer(key):
        if isinstance(answers[key], Exception):
            raise answers[key]
        return answers[key]

    return SimpleNamespace(
        get=lambda _, kind, **__: answer(kind),
        run=lambda _, *words, **__: SimpleNamespace(
            stdout=answer(words[-1] if words[0] == "logs" else " ".join(words).split(" --")[0])
        ),
        in_maintenance=lambda _: True,
    )


def test_it_names_the_stage_and_each_thing_that_is_unwell():
    assert diagnose(node("Error: bad flag"), "n").lines("cp1") == [
        "cp1 is in the stage `booting`",
        "cp1: the service etcd is unhealthy (Health check failed: context deadline exceeded)",
        "cp1: the service kubelet is waiting (Error running kubelet, going to restart forever), "
        "and its log ends in: unknown flag: --nope",
        "cp1: the volume u-longhorn is failed (no disks matched selector for volume)",
        "cp1: the container kube-apiserver has exited, and its log ends in: Error: bad flag",
    ]


@pytest.mark.parametrize(
    ("before", "told"),
    [
        (f"[Waiting]: {CRASH}", f"has crashed and is starting again ({CRASH})"),
        ("[Preparing]: Creating service runner", f"is unhealthy ({STARTED})"),
    ],
)
def test_a_service_that_has_just_started_is_judged_by_the_event_before(before, told):
    listed = f"{SERVICES.splitlines()[0]}\nn   kubelet   Running   Fail   14s ago   {STARTED}\n"
    events = f"EVENTS   [Running]: {STARTED} (14s ago)\n         {before} (19s ago)\n"
    events += f"         [Waiting]: {CRASH} (2h3m1s ago)\n"
    found = diagnose(node("", service=listed, **{"service kubelet": events}), "n")
    assert found.faults[0] == f"the service kubelet {told}"


def test_the_volumes_of_a_machine_that_is_installing_are_no_fault():
    failed = {"STATE": {"phase": "failed", "errorMessage": "no such attribute(s): system_disk"}}
    answers = {"volumestatus": failed, "service": "", "containers": ""}
    found = diagnose(node("", machinestatus={"machine": {"stage": "installing"}}, **answers), "n")
    assert found.lines("cp1") == ["cp1 is in the stage `installing`"]


def test_a_machine_that_is_blank_again_points_to_its_console():
    refused = failure_of("x509: certificate signed by unknown authority")
    stage, fault = diagnose(node("", machinestatus=refused), "n").lines("cp1")
    assert stage == "cp1 is in the stage `maintenance`"
    assert fault.endswith("its console says why it could not install")


@pytest.mark.parametrize(
    ("logged", "shown"),
    [
        ('bad value pa"ss word', "bad value [secret]"),
        (r'bad value "pa\"ss word"', 'bad value "[secret]"'),
        ("near second-line", "near [secret]"),
        ("GET https://me:hunter2@example.com/v2", "GET https://[secret]@example.com/v2"),
        ("token abc123.0123456789abcdef expired", "token [secret] expired"),
        ("key " + "Ab1+" * 10 + "Abc=", "key [secret]"),
        ("image sha256:" + "a1" * 32, "image sha256:" + "a1" * 32),
    ],
)
def test_no_secret_shows(logged, shown):
    found = diagnose(node(logged), "n", ['pa"ss word', "first-line\nsecond-line\n"])
    assert found.faults[-1].endswith(f"ends in: {shown}")


def test_a_question_that_fails_hides_no_other_answer():
    found = diagnose(node("Error", service=CallFailed("no"), volumestatus=CallFailed("no")), "n")
    assert found.faults == ("the container kube-apiserver has exited, and its log ends in: Error",)
    silent = diagnose(node("", machinestatus=CallFailed("connection refused")), "n")
    assert silent.lines("cp1") == ["cp1 does not answer"]
