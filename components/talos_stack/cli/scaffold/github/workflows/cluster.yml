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
    # Hetzner admits any runner. For own machines, it must be on their network or on the tailnet.
    runs-on: ${{ fromJSON(vars.CLUSTER_RUNNERS || '{}')[inputs.stack] || vars.CLUSTER_RUNNER || 'ubuntu-latest' }}
    environment: ${{ inputs.stack }}${{ inputs.task != 'up' && '-preview' || '' }}
    concurrency:
      group: ${{ inputs.task }}-${{ inputs.stack }}-${{ github.ref }}
      cancel-in-progress: false
    env:
      STACK: ${{ inputs.stack }}
      CONFIGURED: ${{ secrets.PULUMI_BACKEND_URL != '' || secrets.PULUMI_ACCESS_TOKEN != '' }}
      HAS_TAILNET: ${{ secrets.TS_OAUTH_SECRET != '' || secrets.TS_AUTHKEY != '' }}
    steps:
      - if: env.CONFIGURED != 'true'
        run: echo "::notice::Skipped $STACK, whose environment has neither PULUMI_BACKEND_URL nor PULUMI_ACCESS_TOKEN."
      - if: env.CONFIGURED == 'true'
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - if: env.CONFIGURED == 'true'
        uses: ./.github/actions/setup
      - if: env.CONFIGURED == 'true' && env.HAS_TAILNET == 'true'
        uses: tailscale/github-action@780049a30b6ff5c378a9e7b389d15ece7a204888 # v4.1.3
        with:
          authkey: ${{ secrets.TS_AUTHKEY }}
          oauth-client-id: ${{ secrets.TS_OAUTH_CLIENT_ID }}
          oauth-secret: ${{ secrets.TS_OAUTH_SECRET }}
          tags: ${{ vars.TS_TAGS || 'tag:ci' }}
      - if: env.CONFIGURED == 'true'
        id: pulumi
        name: Pulumi
        shell: bash
        env:
          TASK: ${{ inputs.task }}
          PULUMI_BACKEND_URL: ${{ secrets.PULUMI_BACKEND_URL }}
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          AWS_REGION: ${{ secrets.AWS_REGION }}
          GOOGLE_CREDENTIALS: ${{ secrets.GOOGLE_CREDENTIALS }}
          AZURE_STORAGE_ACCOUNT: ${{ secrets.AZURE_STORAGE_ACCOUNT }}
          AZURE_STORAGE_KEY: ${{ secrets.AZURE_STORAGE_KEY }}
          AZURE_STORAGE_SAS_TOKEN: ${{ secrets.AZURE_STORAGE_SAS_TOKEN }}
          AZURE_CLIENT_ID: ${{ secrets.AZURE_CLIENT_ID }}
          AZURE_CLIENT_SECRET: ${{ secrets.AZURE_CLIENT_SECRET }}
          AZURE_TENANT_ID: ${{ secrets.AZURE_TENANT_ID }}
          PGPASSWORD: ${{ secrets.PGPASSWORD }}
          VAULT_SERVER_URL: ${{ secrets.VAULT_SERVER_URL }}
          VAULT_SERVER_TOKEN: ${{ secrets.VAULT_SERVER_TOKEN }}
        run: |
          # A secret that is not set arrives empty, which some clients would take for a value.
          for name in $(compgen -e); do [ -n "${!name}" ] || unset "$name"; done
          talos-stack tools -s "$STACK" > /dev/null
          admit=(talos-stack admit -s "$STACK" --)
          case "$TASK" in
            up) exec "${admit[@]}" pulumi up -s "$STACK" --yes --parallel 64 ;;
            preview) "${admit[@]}" talos-stack summary -s "$STACK" | tee summary.md "$GITHUB_STEP_SUMMARY" ;;
            drift) "${admit[@]}" talos-stack summary -s "$STACK" --drift | tee "$GITHUB_STEP_SUMMARY" ;;
          esac
      - if: ${{ !cancelled() && inputs.task == 'preview' && steps.pulumi.outcome != 'skipped' }}
        name: Comment
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.number }}
        run: |
          [ -s summary.md ] || echo "The preview did not start. See the job's log." > summary.md
          sh .github/scripts/comment "$STACK" summary.md
