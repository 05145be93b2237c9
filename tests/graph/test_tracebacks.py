"""What a user reads when a run ends early."""

import asyncio
import gc
import json
import subprocess
import sys

import pulumi
import pytest

import talos_stack
from support.graph import Graph
from support.stacks import homelab
from talos_stack.settings.stack import full_key

START = """
import asyncio, signal, threading, time
import pulumi
from talos_stack.runtime import functions
from talos_stack import tune_process

# A background job inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)
loop = asyncio.new_event_loop()
asyncio.set_event_loop(loop)
tune_process()
"""
WHILE_EXITING = """
def interrupt():
    threading.main_thread().join()
    # Python misses a signal that comes just before its main thread blocks.
    while True:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(5)

threading.Thread(target=interrupt).start()
"""
FAILED_FUNCTION = """
async def call():
    raise Exception("invoke of talos:a:b failed: invocation of talos:a:b returned an error: {}")

try:
    output = pulumi.Output.from_input(call())
    loop.run_until_complete(functions.explained(output, "Cannot read", "check it.").future())
except pulumi.RunError as error:
    print(error)
"""


def run(program):
    command = [sys.executable, "-c", START + program]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    "program", ["signal.raise_signal(signal.SIGINT)", WHILE_EXITING], ids=["running", "exiting"]
)
def test_an_interrupted_program_says_nothing(program):
    assert run(program).stderr == ""


@pytest.mark.parametrize("program", ["1 / 0", "import atexit; atexit.register(lambda: 1 / 0)"])
def test_a_defect_keeps_its_traceback(program):
    told = run(program).stderr
    assert "Traceback" in told
    assert "ZeroDivisionError: division by zero" in told


def test_a_failed_function_is_told_with_its_fix():
    told = run(FAILED_FUNCTION.format("not found")).stdout
    assert told == "Cannot read: not found\n    Fix: check it.\n"


def test_a_function_that_the_engine_cut_short_is_not_blamed():
    told = run(FAILED_FUNCTION.format("grpc: the client connection is closing")).stdout
    assert told == "Pulumi stopped the run before the program had finished.\n"


def test_importing_the_library_leaves_the_exception_hooks_alone():
    program = """
import sys
import talos_stack

found = [getattr(talos_stack, name) for name in talos_stack.__all__]
print(talos_stack.Cluster in found, sys.excepthook is sys.__excepthook__)
print(sys.unraisablehook is sys.__unraisablehook__)
"""
    told = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert told == "True True\nTrue\n"


@pytest.mark.parametrize("has_file", [True, False], ids=["load_stack", "build_stack"])
def test_reading_a_stack_leaves_the_process_alone(monkeypatch, tmp_path, has_file):
    sections = homelab({"cluster.allowLocalState": True})
    sections = {key: sections[key] for key in ("cluster", "site", "pools")}
    config = {full_key(key): json.dumps(section) for key, section in sections.items()}
    monkeypatch.setenv("PULUMI_CONFIG", json.dumps(config))
    monkeypatch.chdir(tmp_path)
    seen = []

    def note_process():
        handler = asyncio.get_event_loop().get_exception_handler()
        hooks = sys.excepthook, sys.unraisablehook, handler
        seen.append((*hooks, gc.get_threshold(), vars(pulumi.runtime.resource)["log"]))

    def program():
        asyncio.get_event_loop().set_exception_handler(lambda *_: None)
        note_process()
        talos_stack.load_stack() if has_file else talos_stack.build_stack("east", **sections)
        note_process()

    Graph(program=program)
    before, after = seen
    assert after == before
