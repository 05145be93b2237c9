"""The course of an import: it reads, writes the stack, proves it, and says what comes next."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from talos_stack.checks import examine
from talos_stack.cli import scaffold
from talos_stack.cli.configurations import folder
from talos_stack.cli.configurations.offers import Offers, offers
from talos_stack.cli.configurations.original import Original
from talos_stack.cli.configurations.proof import differences_from
from talos_stack.cli.configurations.running import ask_cluster
from talos_stack.cli.configurations.sections import Import
from talos_stack.cli.stack_writing.files import Files
from talos_stack.cli.talhelper.project import Project
from talos_stack.cli.talhelper.sections import sections
from talos_stack.clients import programs, stack_config
from talos_stack.clients.pulumi_cli import pulumi
from talos_stack.clients.talos.secrets_file import from_configuration
from talos_stack.common.documents import Document
from talos_stack.render.generator import Generator
from talos_stack.settings import stack_file
from talos_stack.settings.problems import join_names
from talos_stack.settings.stack import full_key

_NEW_CLUSTER = (
    "\nThere {}, so `pulumi up` makes a new cluster. To take over a"
    "\nrunning one, set cluster.importSecrets to its secrets file."
)


@dataclass(frozen=True)
class Request:
    """Where whole configurations come from, and what the user adds to them."""

    folder: Path | None
    talosconfig: Path | None
    addresses: Mapping[str, str]
    install_disks: Mapping[str, str]
    talos: str | None
    ask: Callable[[str], str] | None

    def command(self, nodes: Sequence[Original], stack: str) -> str:
        """The same request as a command line, with the answers that were typed."""
        words = [str(self.folder)] if self.folder else ["--talosconfig", str(self.talosconfig)]
        for name, address in self.addresses.items():
            words += "--address", f"{name}={address}"
        for node in (node for node in nodes if node.was_asked_for):
            words += "--address", f"{node.name}={node.address}"
        for name, disk in self.install_disks.items():
            words += "--install-disk", f"{name}={disk}"
        words += ["--talos-version", self.talos] if self.talos else []
        return shlex.join(["talos-stack", "import", *words, "-s", stack])


def from_talhelper(talconfig: Path, env_files: Sequence[Path], stack: str) -> bool:
    project = Project(talconfig, env_files)
    files = Files(Path(), stack, sections(project, Path()))
    _write(stack, files.stack_text, files.patches)
    _print_list("Not carried over:", project.not_carried)
    _print_list("Carried over in another form:", project.changed)
    _print_list(
        "Written in clear text, since settings need them:", sorted(project.secrets.revealed)
    )
    _print_list("Taken from the environment:", sorted(project.variables.taken_from_environment))
    if not project.secret_file:
        print(_NEW_CLUSTER.format("is no talsecret file here"))
    sources = project.secrets.sources
    generated = folder.originals_in(project.folder / "clusterconfig")
    is_valid = _prove(
        stack,
        [replace(original, name=original.hostname) for original in generated],
        {name: source.value for name, source in sources.items() if source.value},
    )
    _print_next(stack, (sources[name].command(name, stack) for name in files.secret_names))
    return is_valid


def from_configurations(request: Request, stack: str) -> bool:
    made, stack_sections, offered = _read(request, stack)
    files = Files(Path(), stack, stack_sections)
    _write(stack, files.stack_text + offered.comment, files.patches | offered.files)
    if nameless := [node.name for node in made.nodes if not (node.hostname or request.talosconfig)]:
        names = join_names(nameless)
        print(
            f"\nThe files give no host name to {names}. Each must be named as Kubernetes knows it."
        )
    _print_list(f"Helm releases that the end of Pulumi.{stack}.yaml offers:", offered.lines)
    if not made.import_secrets:
        print(_NEW_CLUSTER.format("are no keys in the files"))
    is_valid = _prove(stack, made.nodes, made.hidden.values)
    store = [f"{request.command(made.nodes, stack)} --set-secrets"] if made.hidden.values else []
    _print_next(stack, store)
    return is_valid


def store_secrets(request: Request, stack: str) -> bool:
    """Reads the source again, so that no secret has to wait in a file for the stack to exist."""
    settings = stack_config.settings_of(stack)
    values = _read(request, stack)[0].hidden.values
    used = [name for name in values if full_key(name) in settings.secrets()]
    for name in used:
        pulumi("config", "set", "--secret", full_key(name), "-s", stack, given=values[name])
    print(f"Set the secrets {join_names(used, 100)}." if used else "The stack uses no secret yet.")
    return True


def _read(request: Request, stack: str) -> tuple[Import, dict[str, Document], Offers]:
    keys: Path | None
    if request.talosconfig:
        nodes, releases = ask_cluster(request.talosconfig, request.addresses)
        keys = request.talosconfig
    else:
        assert request.folder, "the command takes one of the two"
        nodes, releases = folder.nodes_in(request.folder, request.addresses, request.ask), {}
        keys = next(
            (Path(node.source) for node in nodes if from_configuration(node.documents)), None
        )
    import_secrets = Path(os.path.relpath(keys)).as_posix() if keys else None
    made = Import(nodes, request.talos, request.install_disks, import_secrets)
    stack_sections = made.sections()
    return made, stack_sections, offers(releases, stack_sections, stack, made.hidden)


def _write(stack: str, text: str, others: Mapping[str, str]) -> None:
    written = scaffold.write(Path(), stack, text, others)
    print(f"Wrote {join_names([file.as_posix() for file in written], 40)}.")


def _prove(stack: str, originals: Sequence[Original], secrets: Mapping[str, str]) -> bool:
    """Runs `check`, and compares the stack with the originals. Returns whether it is valid."""
    reading, generator = stack_config.read_file(stack_file.path_of(stack, Path())), Generator()
    examine(reading, secrets, generator)
    for problem in sorted(reading.problems, key=lambda problem: problem.warning):
        print(f"\n{problem}")
    if not reading.is_valid:
        print(f"\n{reading.source} does not pass `check` yet. Mend the errors above in it.")
        return False
    print(f"\n{reading.source} passes `check`.")
    if originals and programs.find_talosctl(reading.settings.newest_talos):
        lines = differences_from(originals, reading.settings, secrets, generator)
        _print_list("Its configurations differ from the originals in:", lines)
        if not lines:
            print(f"Each of its {len(originals)} configurations equals the original.")
    return True


def _print_next(stack: str, secret_commands: Iterable[str]) -> None:
    def commands() -> Iterator[str]:
        yield f"talos-stack check -s {stack}"
        yield f"talos-stack rehearse -s {stack}"
        yield "pulumi login 's3://YOUR-BUCKET?region=REGION'"
        yield f"pulumi stack init {stack}"
        yield from secret_commands
        yield f"pulumi up -s {stack} --parallel 64"

    _print_list("Next:", commands())


def _print_list(heading: str, lines: Iterable[str]) -> None:
    if indented := [f"  {line}" for line in lines]:
        print("", heading, *indented, sep="\n")
