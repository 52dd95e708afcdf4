#!/usr/bin/env bash
# Installs hil from a wheel with the oldest dependencies that it allows, and from git with the newest. Uses each
# from an empty folder with no compiler on the path. Needs uv. The git install sees committed files only.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python=$(command -v python3)

installed() { PATH="$scratch/venv/bin" "$@"; }

install_and_use() {
  local source=$1 resolution=$2
  uv pip compile --quiet --python "$python" --resolution "$resolution" "$project/pyproject.toml" -o "$scratch/$resolution.txt"
  rm -rf "$scratch/venv" && mkdir "$scratch/$resolution" && cd "$scratch/$resolution"
  uv venv --quiet --python "$python" "$scratch/venv"
  uv pip install --quiet --python "$scratch/venv" -c "$scratch/$resolution.txt" "$source"
  installed hil run | tail -n 1
  installed hil init >/dev/null
  installed hil doctor | grep SIMULATED # not -q, which would close the pipe on the writer
  echo 'def test_own(cascade, rc): cascade.infer(cascade.open(cascade.bench.model("cascade"))).expect_golden()' >test_own.py
  installed pytest -q test_own.py | grep '^1 passed'
  echo "ok: ${source##*/} with the $resolution dependencies"
}

uv build --quiet --out-dir "$scratch/dist" "$project" # the wheel is built from the sdist
install_and_use "git+file://$project" highest
install_and_use "$scratch"/dist/*.whl lowest-direct
# `make test` runs these with the newest dependencies.
cd "$project" && "$scratch/venv/bin/pytest" -q -n 3 -p no:cacheprovider tests/test_ssh.py tests/test_agent.py | tail -n 5
