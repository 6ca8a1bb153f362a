# The confinement tests, which Wine cannot run. This workflow has not been run yet.
name: Windows
on: [push, pull_request, workflow_dispatch]
permissions:
  contents: read
jobs:
  confinement:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-2022, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install . pytest
      - run: stockade doctor
      - run: python -m pytest tests/windows
