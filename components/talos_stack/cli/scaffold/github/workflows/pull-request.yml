name: Pull request

on: pull_request

permissions: {}

concurrency:
  group: pull-request-${{ github.event.number }}
  cancel-in-progress: true

jobs:
  stacks:
    permissions:
      contents: read
    uses: ./.github/workflows/stacks.yml

  # With no secrets and on GitHub's own runners, so that forks are safe.
  rehearse:
    needs: stacks
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(needs.stacks.outputs.names) }}
    env:
      STACK: ${{ matrix.stack }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: talos-stack tools -s "$STACK"
      - run: talos-stack check -s "$STACK"
      - run: talos-stack rehearse -s "$STACK" --real-plugins

  preview:
    if: github.event.pull_request.head.repo.full_name == github.repository
    needs: stacks
    permissions:
      contents: read
      pull-requests: write
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(needs.stacks.outputs.names) }}
    uses: ./.github/workflows/cluster.yml
    secrets: inherit
    with:
      stack: ${{ matrix.stack }}
      task: preview
