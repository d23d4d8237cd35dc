#!/usr/bin/env bash
# Starts or stops a bare API server, and leaves its credentials in FOLDER as a provider's outputs.
# Usage: cluster.sh start FOLDER ADDRESS | cluster.sh stop FOLDER
set -euo pipefail
tools=$(../../../scripts/tools.sh)
PATH=$tools:$PATH
mkdir -p "$2"
cd "$2"

if [ "$1" = stop ]; then
  # After a reboot, the IDs may be somebody else's.
  while read -r id; do
    if [ "$(readlink "/proc/$id/cwd")" = "$(pwd -P)" ]; then kill -9 "$id"; fi
  done <ids
  exit 0
fi

address=$3 port=$((20000 + RANDOM % 10000))
umask 077
echo "https://$address:$port" >host
openssl rand -hex 16 >token
echo "$(cat token),admin,1,system:masters" >tokens.csv
openssl genrsa -out accounts.key 2048

start() {
  nohup "$@" >"$1.log" 2>&1 </dev/null &
  echo $! >>ids
}
store=http://127.0.0.1:$((port + 1))
start etcd --data-dir=etcd --listen-client-urls="$store" --advertise-client-urls="$store" --listen-peer-urls="http://127.0.0.1:$((port + 2))"
start kube-apiserver --etcd-servers="$store" --watch-cache=false --cert-dir=. \
  --bind-address="$address" --advertise-address="$address" --secure-port="$port" \
  --endpoint-reconciler-type=none --service-cluster-ip-range=127.96.0.0/16 \
  --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=https://local.test \
  --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key

# As with a real provider, the credentials are there before the server answers.
for _ in $(seq 300); do
  if [ -s apiserver.key ]; then break; fi
  sleep 0.1
done
cp apiserver.crt ca.crt
export KUBECONFIG=kubeconfig
kubectl config set-cluster local --server="$(cat host)" --certificate-authority=ca.crt --embed-certs
kubectl config set-credentials admin --token="$(cat token)"
kubectl config set-context local --cluster=local --user=admin
kubectl config use-context local
