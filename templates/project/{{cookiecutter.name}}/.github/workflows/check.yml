name: check

on: [push, pull_request]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          lfs: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install nox
        run: python -m pip install nox uv
      - name: Try each system file against the stand-in server
        run: |
          shopt -s nullglob
          for system in systems/*.yaml systems/*.yml; do
            nox -s submit -- "$system" --simulate
          done
      - name: Check each submission
        run: |
          shopt -s nullglob
          status=0
          for submission in submissions/*.tar.gz submissions/*/; do
            nox -s check -- "$submission" --format github || status=1
          done
          exit "$status"
