name: Set up talos-stack
description: Installs this project and its provider plugins, and puts it and its tools on PATH.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: "3.11"
    - id: install
      shell: bash
      run: |
        python -m venv .venv
        for file in requirements*.txt; do set -- "$@" -r "$file"; done
        .venv/bin/python -m pip install --quiet "$@"
        .venv/bin/talos-stack tools >> "$GITHUB_PATH"
        echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
        echo "pulumi=$(.venv/bin/python -m pip show pulumi | sed -n 's/^Version: //p')" >> "$GITHUB_OUTPUT"
    # The engine that was released with the project's SDK. The one among the tools is the oldest.
    - uses: pulumi/actions@8e5e406f4007fca908480587cb9893c07090f58d # v7.0.0
      with:
        pulumi-version: ${{ steps.install.outputs.pulumi }}
    # The Talos plugin comes from GitHub's API, whose anonymous limit shared runners use up.
    - shell: bash
      env:
        GITHUB_TOKEN: ${{ github.token }}
      run: pulumi plugin install
