#!/usr/bin/env bash
# Puts the real servers and programs that the tests use into .tools, from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/.."

conda=$(command -v micromamba || command -v mamba || command -v conda) || {
  echo "No micromamba, mamba or conda: tests that need a server which is not on PATH will skip." >&2
  exit 1
}

# Each has a prefix of its own, so that one which a platform lacks costs only its own tests.
provide() {
  local package=$1 prefix=$PWD/.tools/${1/=/-} link
  shift
  for link; do
    [ -x ".tools/bin/${link#*:}" ] && continue
    [ -d "$prefix/conda-meta" ] ||
      "$conda" create --quiet --yes --override-channels --channel conda-forge \
        --prefix "$prefix" "$package" >/dev/null || return 0
    ln -sf "$prefix/bin/${link%:*}" ".tools/bin/${link#*:}"
  done
}

mkdir -p .tools/bin
provide postgresql postgres initdb pg_dump pg_restore psql
provide minio-server minio
provide seaweedfs weed
provide grpcurl grpcurl
provide etcd etcd
provide kubernetes-server=1.34 kube-apiserver kube-controller-manager
provide kubernetes-client=1.34 kubectl
provide kubernetes-helm=4.2 helm
provide kubernetes-helm=3.19 helm:helm3
