"""What a user reads when a run ends early."""

import subprocess
import sys

import pytest

START = """
import asyncio, signal, threading, time
import pulumi
from talos_stack import functions, tracebacks

# A background job inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)
loop = asyncio.new_event_loop()
asyncio.set_event_loop(loop)
tracebacks.hide_needless()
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

found = [getattr(talos_stack, name) for name in talos_stack._exports()]
print(talos_stack.Cluster in found, sys.excepthook is sys.__excepthook__)
print(sys.unraisablehook is sys.__unraisablehook__)
"""
    told = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert told == "True True\nTrue\n"
