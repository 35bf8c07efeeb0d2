#!/usr/bin/env bash
# redis-cli, with the pod's certificate. It takes the password from REDISCLI_AUTH.
tls=/secrets/tls
if [[ -d $tls ]]; then
    set -- --tls --cacert $tls/ca.crt --cert $tls/tls.crt --key $tls/tls.key "$@"
fi
exec redis-cli "$@"
