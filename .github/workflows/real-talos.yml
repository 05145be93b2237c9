# Runs the contract suite, and `verify` with Cilium, on official Talos images in virtual machines.
name: Real Talos

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions: {}

jobs:
  machines:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        include:
          - { suite: contract, boot: v1.12.6, upgrade: v1.13.9 }
          - { suite: contract, boot: v1.13.8, upgrade: v1.13.9 }
          - { suite: verify, boot: v1.13.9, upgrade: v1.13.9 }
    env:
      BOOT: ${{ matrix.boot }}
      UPGRADE_TALOS: ${{ matrix.upgrade }}
      UPGRADE_KUBERNETES: v1.34.3
      MACHINES: 10.5.0.2 10.5.0.3 10.5.0.4
      API_ADDRESS: 10.5.0.50
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - name: Install QEMU, and the talosctl of the newer Talos
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq --no-install-recommends qemu-system-x86 ovmf
          mkdir "$RUNNER_TEMP/bin" && cd "$RUNNER_TEMP/bin"
          gh release download "$UPGRADE_TALOS" -R siderolabs/talos -p talosctl-linux-amd64 -p sha256sum.txt
          sha256sum --check --ignore-missing sha256sum.txt
          install talosctl-linux-amd64 talosctl
          echo "$PWD" >> "$GITHUB_PATH"
      - name: Boot three machines into maintenance mode
        working-directory: ${{ runner.temp }}
        run: |
          sudo --preserve-env=HOME "$(command -v talosctl)" cluster create qemu \
            --presets iso,maintenance --talos-version "$BOOT" --controlplanes 3 --workers 0 \
            --disks virtio:20GiB --memory-controlplanes 4GiB
          for address in $MACHINES; do
            timeout 300 sh -c "until talosctl get disks --insecure -n $address; do sleep 5; done"
          done
      - run: echo wipe | make test-real
        if: matrix.suite == 'contract'
      - name: Bring a platform up with Cilium, and verify it
        if: matrix.suite == 'verify'
        run: |
          PULUMI_CONFIG_PASSPHRASE=$(openssl rand -hex 32)
          export PULUMI_CONFIG_PASSPHRASE
          cp .github/real-talos/Pulumi.real.yaml .
          pulumi login --local
          pulumi stack init real
          pulumi up --yes --parallel 64
          talos-stack verify -s real
          pulumi destroy --yes
      - name: Show the machines' consoles
        if: failure()
        run: sudo sh -c "tail -n 200 $HOME/.talos/clusters/*/*.log"
