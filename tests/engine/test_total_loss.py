"""The one disaster that `make test` goes through."""

from support.disasters import assert_is_back, back_up, lose, restore
from support.labs import DrivenLab
from support.stacks import lean


def test_every_machine_is_wiped_and_one_command_brings_the_stack_back(tmp_path):
    with DrivenLab(tmp_path, lean({"addons.metricsServer": {}}, 1, 1)) as lab:
        lab.up(None, "--skip-preview")
        back_up(lab)
        lose(lab)
        said = restore(lab)
        assert "cp1, w1: install Talos on the blank machine at 192.0.2.11, 192.0.2.121." in said
        assert "restart each workload" not in said
        assert_is_back(lab)
