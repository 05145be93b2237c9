name: Up and drift

on:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

# So that of two quick pushes, the newer is applied last.
concurrency: main-${{ github.event_name }}

jobs:
  stacks:
    uses: ./.github/workflows/stacks.yml

  cluster:
    needs: stacks
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(needs.stacks.outputs.names) }}
    uses: ./.github/workflows/cluster.yml
    secrets: inherit
    with:
      stack: ${{ matrix.stack }}
      task: ${{ github.event_name == 'push' && 'up' || 'drift' }}
