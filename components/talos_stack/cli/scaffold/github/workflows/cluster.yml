name: Reach a cluster

# The caller grants the permissions.
on:
  workflow_call:
    inputs:
      stack:
        type: string
        required: true
      task:
        description: preview, up or drift
        type: string
        required: true

jobs:
  pulumi:
    name: ${{ inputs.task }} ${{ inputs.stack }}
    # The runner's address must lie inside the stack's adminCidrs.
    runs-on: ${{ fromJSON(vars.CLUSTER_RUNNERS || '{}')[inputs.stack] || vars.CLUSTER_RUNNER || 'ubuntu-latest' }}
    environment: ${{ inputs.stack }}${{ inputs.task != 'up' && '-preview' || '' }}
    concurrency:
      group: ${{ inputs.task }}-${{ inputs.stack }}-${{ github.ref }}
      cancel-in-progress: false
    env:
      STACK: ${{ inputs.stack }}
      CONFIGURED: ${{ secrets.PULUMI_BACKEND_URL != '' }}
    steps:
      - if: env.CONFIGURED != 'true'
        run: echo "::notice::Skipped $STACK, whose environment has no secret PULUMI_BACKEND_URL."
      - if: env.CONFIGURED == 'true'
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - if: env.CONFIGURED == 'true'
        uses: ./.github/actions/setup
      - if: env.CONFIGURED == 'true'
        name: Install the nodes' own talosctl
        run: |
          release="https://github.com/siderolabs/talos/releases/download/$(talos-stack talos-version -s "$STACK")"
          file="talosctl-linux-$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')"
          cd "$RUNNER_TEMP"
          curl -fsSL --remote-name-all "$release/$file" "$release/sha256sum.txt"
          sha256sum --check --ignore-missing sha256sum.txt
          install "$file" "$GITHUB_WORKSPACE/.venv/bin/talosctl"
      - if: env.CONFIGURED == 'true'
        id: pulumi
        name: Pulumi
        shell: bash
        env:
          TASK: ${{ inputs.task }}
          PULUMI_BACKEND_URL: ${{ secrets.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
        run: |
          case "$TASK" in
            up) pulumi up -s "$STACK" --yes --parallel 64 ;;
            preview) talos-stack summary -s "$STACK" | tee summary.md "$GITHUB_STEP_SUMMARY" ;;
            drift) talos-stack summary -s "$STACK" --drift | tee "$GITHUB_STEP_SUMMARY" ;;
          esac
      - if: ${{ !cancelled() && inputs.task == 'preview' && steps.pulumi.outcome != 'skipped' }}
        name: Comment
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.number }}
        run: |
          [ -s summary.md ] || echo "The preview did not start. See the job's log." > summary.md
          sh .github/scripts/comment "$STACK" summary.md
