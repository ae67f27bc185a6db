name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true
jobs:
  make:
    name: make ${{ matrix.targets }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        # The targets of .ci/run, and beside them the long suites that it leaves out.
        targets:
          - lint lint-workflows test test-alerts test-main-job
          - test-packages
          - test-vm
          - test-bookworm
          - test-backports
    env:
      TARGETS: ${{ matrix.targets }}
      PACKAGE_SUITES: bookworm trixie jammy noble
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the upgrade test installs the last release from the history
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
          init-shell: none
      # The chroots and the lab need root, and git reads no repository that another user owns.
      - name: Install the tools
        run: |
          sudo install "$RUNNER_TEMP/bin/micromamba" /usr/local/bin
          sudo git config --system --add safe.directory '*'
          sudo bash .ci/install-tools
      - name: Run the checks
        run: |
          read -ra targets <<< "$TARGETS"
          sudo --preserve-env=CI,PACKAGE_SUITES make --keep-going "${targets[@]}"
      - if: matrix.targets == 'test-packages'
        uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist/hosttune*
