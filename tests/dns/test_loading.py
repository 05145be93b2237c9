"""Dynamic providers load their clients on first use, in several threads at once."""

import subprocess
import sys

FIRST_IMPORT = """
import sys
names = []
sys.addaudithook(lambda event, details: event == "import" and names.append(details[0]))
import talos_stack.dns.updates
print(next(name for name in names if name.startswith("httpcore2")))
"""


def test_the_package_that_httpx_shares_with_dnspython_is_entered_at_its_top():
    assert subprocess.check_output([sys.executable, "-c", FIRST_IMPORT], text=True) == "httpcore2\n"
