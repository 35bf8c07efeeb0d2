#!/usr/bin/env bash
# Starts the server with its passwords on standard input, so that no file and no command line has them.
# Usage: start.sh FILE [FLAGS]
set -euo pipefail

# One word of a configuration, whatever its bytes.
word() {
    local bytes
    bytes=$(printf %s "$1" | od -An -v -tx1 | tr -d '\n')
    printf '"%s"' "${bytes// /\\x}"
}

passwords() {
    if [[ -v REDISCLI_AUTH ]]; then
        echo "requirepass $(word "$REDISCLI_AUTH")"
        if grep -qx 'cluster-enabled yes' "$1"; then
            echo "masterauth $(word "$REDISCLI_AUTH")"
        fi
        if [[ -n ${SECOND_PASSWORD-} ]]; then
            echo "user default on $(word ">$REDISCLI_AUTH") $(word ">$SECOND_PASSWORD") ~* &* +@all"
        fi
    fi
    if [[ -v ETCD_PASSWORD ]]; then
        echo "cluster-etcd-password $(word "$ETCD_PASSWORD")"
    fi
}

if [[ -v REDISCLI_AUTH && -z $REDISCLI_AUTH ]]; then
    echo "The password in the Secret is empty. To run without one, set auth.enabled to false." >&2
    exit 1
fi
settings=$(passwords "$1")
exec tessera-server "$1" - "${@:2}" <<<"$settings"
