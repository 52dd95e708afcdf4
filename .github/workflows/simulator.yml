# Runs every suite on the simulator. A project that uses hil can copy this, and install hil in place of `make`.
name: simulator
on: [push, pull_request]
permissions:
  contents: read
jobs:
  simulated-run:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: make run ARGS="--sim --out results"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: hil-results
          path: results
