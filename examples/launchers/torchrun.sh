#!/usr/bin/env bash
# A job's ranks on this machine under torchrun, which starts them all again if one crashes.
# `weighpoint` and `torchrun` are on PATH. After a stop, the same command resumes.
#   examples/launchers/torchrun.sh RANKS RUN JOB.yaml [key=value ...]
set -euo pipefail
ranks=${1:?usage: torchrun.sh RANKS RUN JOB.yaml [key=value ...]}
run=${2:?usage: torchrun.sh RANKS RUN JOB.yaml [key=value ...]}
shift 2

exec {service_output}< <(exec weighpoint serve --data "$run/state" --listen 127.0.0.1:0)
service=$!
trap 'kill $service 2>/dev/null || :; wait $service' EXIT
read -r -u "$service_output" _ _ address # listening on HOST:PORT

torchrun --nproc-per-node "$ranks" --max-restarts 3 \
  --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 \
  --no-python weighpoint worker "$@" "out=$run" "services=$address"
