#!/usr/bin/env bash
# A job's ranks on this machine under torchrun, which starts them all again if one crashes.
# `weighpoint` and `torchrun` are on PATH. After a stop, the same command resumes.
#   examples/launchers/torchrun.sh RANKS RUN JOB.yaml [key=value ...]
set -euo pipefail
ranks=${1:?usage: torchrun.sh RANKS RUN JOB.yaml [key=value ...]}
run=${2:?usage: torchrun.sh RANKS RUN JOB.yaml [key=value ...]}
shift 2

coproc weighpoint serve --data "$run/state" --listen 127.0.0.1:0 --until-stdin-closes
service=$! service_input=${COPROC[1]}
trap 'exec {service_input}>&-; wait $service' EXIT
read -r -u "${COPROC[0]}" _ _ address # listening on HOST:PORT

torchrun --nproc-per-node "$ranks" --max-restarts 3 \
  --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 \
  --no-python weighpoint worker "$@" "out=$run" "services=$address" &
launcher=$!

# A signal goes on to torchrun and cuts the first wait short. The second lasts through the commit.
trap 'kill $launcher 2>/dev/null || :' TERM INT
wait $launcher || wait $launcher
