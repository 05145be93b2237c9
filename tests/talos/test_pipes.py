"""The way by which a secret reaches a program that opens its file more than once."""

import stat
import subprocess

from talos_stack.common.pipes import served


def test_each_reader_gets_the_whole_text_and_nothing_stays(tmp_path):
    text = "key: hidden\n" * 20_000
    with served(tmp_path / "talosconfig", text) as pipe:
        assert stat.filemode(pipe.stat().st_mode) == "prw-------"
        assert subprocess.check_output(["cat", pipe, pipe, pipe], text=True) == text * 3
    assert list(tmp_path.iterdir()) == []


def test_a_program_that_never_reads_leaves_nothing_either(tmp_path):
    with served(tmp_path / "talosconfig", "key: hidden\n"):
        pass
    assert list(tmp_path.iterdir()) == []
