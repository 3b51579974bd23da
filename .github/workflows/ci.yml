name: CI
on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

jobs:
  make:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        # The slow scenarios run once a week.
        target: [lint, test-all, "${{ github.event_name == 'schedule' && 'e2e-all' || 'e2e' }}"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - if: matrix.target != 'test-all'
        uses: mamba-org/setup-micromamba@v2
      - if: startsWith(matrix.target, 'e2e')
        uses: actions/cache@v4
        with:
          path: ~/.cache/kops-safe-upgrade
          key: tools-${{ runner.os }}-${{ hashFiles('e2e/install-tools.sh') }}
      - run: make ${{ matrix.target }}
