name: List the stacks

on:
  workflow_call:
    outputs:
      names:
        value: ${{ jobs.list.outputs.names }}

jobs:
  list:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    outputs:
      names: ${{ steps.list.outputs.names }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - id: list
        run: |
          names=$(jq -cn '$ARGS.positional | map(.[7:-5])' --args Pulumi.*.yaml)
          echo "names=$names" >> "$GITHUB_OUTPUT"
