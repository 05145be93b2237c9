"""`make docs`: puts today's rules for stack files last among this repository's own."""

import json
from pathlib import Path

from talos_stack.cli.scaffold.renovate import stack_files

if __name__ == "__main__":
    file = Path("renovate.json")
    rules = json.loads(file.read_text())
    rules["customManagers"][-1] = stack_files()
    file.write_text(json.dumps(rules, indent=2) + "\n")
