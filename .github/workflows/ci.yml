name: CI
on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - run: git config --global --add safe.directory "$PWD"
      - run: bash .ci/run
      - name: Search with a new seed
        if: github.event_name == 'schedule'
        run: .venv/bin/backcheck selftest --cases 10000
  portable:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash # PowerShell would go on after a command that fails
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - name: Install the wheel
        run: |
          python -m pip install build pytest ml_dtypes torch jax
          python -m build
          python -m pip install dist/*.whl
      - name: Run each command, outside the checkout
        working-directory: ${{ runner.temp }}
        run: |
          backcheck --help
          backcheck operations
          backcheck selftest --cases 40 --seed 0
          backcheck init python
          backcheck check adapter.py --json report.json --html report.html --junit report.xml
          backcheck export adapter.py -o suite.jsonl
          backcheck check adapter.py --suite suite.jsonl
          backcheck record adapter.py -o baseline.jsonl
          backcheck check adapter.py --baseline baseline.jsonl
          backcheck init js
          backcheck check -- node adapter.js
          backcheck init kernel -o kernel.py
          backcheck check kernel.py
          code=0
          backcheck check "$GITHUB_WORKSPACE/examples/numpy_faulty.py" || code=$?
          test $code = 1
          saved=(.backcheck/*/*.json)
          backcheck explain "${saved[0]}"
      - run: python -m pytest tests/test_portable.py tests/test_processes.py
