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

# Slurm signals each process. The shells must stay until theirs have made the last commit.
trap : TERM
exec {service_output}< <(exec weighpoint serve --data "$run/state" --listen "$SLURMD_NODENAME:0")
service=$!
trap 'kill $service 2>/dev/null || :; wait $service || :; rm -r "$secrets"' EXIT
read -r -u "$service_output" _ _ address # listening on HOST:PORT

# A rank that crashes is started again, while the others wait for it.
rank() {
  trap : TERM
  for _ in 1 2 3 4; do
    weighpoint worker "$@" --host "$SLURMD_NODENAME" --stop-status 75
    status=$?
    ((status > 128 && status != 143)) || break
  done
  return $status
}
export -f rank
srun --export=ALL --wait=600 bash -c 'rank "$@"' rank "$@" "out=$run" "services=$address"
