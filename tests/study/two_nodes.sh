#!/usr/bin/env bash
# The smoke study on a two-node Ray cluster. Usage: two_nodes.sh OUT SCRATCH
# Ray listens on every interface and probes cloud metadata addresses, so this refuses to run where there is any
# interface but loopback. Run it in new network and process namespaces; the latter ends Ray when the script does.
set -euo pipefail
[ "$(ip -oneline link | wc -l)" = 1 ] && [ $$ = 1 ]
ip link set lo up

export HOME=$2 RAY_TMPDIR=$2 RAY_USAGE_STATS_ENABLED=0 RAY_AUTH_MODE=token
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex())')
export RAY_AUTH_TOKEN
export RAY_worker_niceness=0  # At the default of 15, any other work on the machine starves the runs.
echo '{}' > "$HOME/ray_bootstrap_config.yaml"

node=(--num-cpus 1 --num-gpus 0 --object-store-memory 100000000)
ray start --head --node-ip-address 127.0.0.2 --port 6379 --include-dashboard=false "${node[@]}"
ray start --address 127.0.0.2:6379 --node-ip-address 127.0.0.3 "${node[@]}"
rhoplan-train study smoke --out "$1" --ray 127.0.0.2:6379
