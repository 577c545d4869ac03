#!/usr/bin/env bash
# Regenerates the Python code of the .proto files: uv run protos/generate.sh
set -euo pipefail
cd "$(dirname "$0")/.."
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
protoc() { python -m grpc_tools.protoc -Ihowdah/protos/generated=protos "$@"; }
protoc --python_out="$out" --mypy_out="quiet:$out" protos/*.proto
protoc --grpc_python_out="$out" --mypy_grpc_out="quiet:$out" $(grep -l '^service ' protos/*.proto)
cp "$out"/howdah/protos/generated/* protos/generated/
