#!/usr/bin/env bash
# Installs the last commit from a wheel and from a git URL, each into a clean environment outside the
# checkout, and runs a bundled scenario over MQTT on the embedded broker, as where there is no Mosquitto.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

git clone --quiet "$project" clone
"$project/.venv/bin/python" -m pip wheel --quiet --no-deps --wheel-dir dist ./clone
for source in dist/consensor-*.whl "git+file://$project"; do
  python3 -m venv --clear environment
  environment/bin/pip install --quiet --constraint "$project/constraints.txt" "$source"
  PATH=$scratch/environment/bin CONSENSOR_LOCAL_BROKER=amqtt consensor run demo --on mqtt --out results --force
done
