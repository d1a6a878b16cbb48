#!/usr/bin/env bash
# One task for each rank, and the service beside the first. RUN is a folder that all nodes share,
# and `weighpoint` is on PATH. After a stop, the same command resumes.
#   sbatch examples/launchers/slurm.sh RUN JOB.yaml [key=value ...]
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-task=1
#SBATCH --requeue
#SBATCH --signal=TERM@120
set -euo pipefail
run=$(realpath -m "${1:?usage: slurm.sh RUN JOB.yaml [key=value ...]}")
shift

# Whoever has the key may be a service or a worker of this run. It is made anew for each start.
mkdir -p "$run"
secrets=$(mktemp -d "$run/secrets.XXXXXX")
export WEIGHPOINT_TLS_NAME=weighpoint WEIGHPOINT_TLS_KEY=$secrets/tls.key
export WEIGHPOINT_TLS_CERT=$secrets/tls.crt WEIGHPOINT_TLS_CA=$secrets/tls.crt
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 \
  -subj /CN=weighpoint -addext subjectAltName=DNS:weighpoint \
  -keyout "$WEIGHPOINT_TLS_KEY" -out "$WEIGHPOINT_TLS_CERT"

# Starts a process again if it crashes, while the others wait for it. Slurm signals each process,
# and the shells must stay until theirs have made the last commit.
persist() {
  trap : TERM
  for _ in 1 2 3 4; do
    "$@" && return
    status=$?
    ((status > 128 && status != 143)) || break
  done
  return $status
}
export -f persist
trap : TERM

# The service takes a free port, and after a crash the same one.
serve() {
  weighpoint serve --data "$run/state" --listen "$(<"$secrets/address")" --until-stdin-closes
}
echo "$SLURMD_NODENAME:0" >"$secrets/address"
coproc persist serve
service=$! service_input=${COPROC[1]}
trap 'exec {service_input}>&-; wait $service || :; rm -r "$secrets"' EXIT
read -r -u "${COPROC[0]}" _ _ address # listening on HOST:PORT
echo "$address" >"$secrets/address"

srun --export=ALL --wait=600 bash -c 'persist weighpoint worker "$@" --host "$SLURMD_NODENAME"' \
  rank "$@" "out=$run" "services=$address" --stop-status 75
