#!/usr/bin/env bash
# Runs before Helm changes anything, with the new image and values. It fails if the server would not start,
# or if pods that the cluster needs would be removed.
# Usage: check.sh FILE
set -euo pipefail

refuse() {
    echo "$*" >&2
    exit 1
}

# What it prints on success is about the memory and cores of this pod.
tessera-server "$1" --check-config >/dev/null
[[ -v PRIMARIES ]] || exit 0
# shellcheck source=configs/helm/tessera/files/topology.sh
source "${0%/*}/topology.sh"

# Pods that are removed together could hand over to each other, so one that stays takes over first.
hand_over() {
    local primary=${pod_of[$1]} pod
    for pod in $(pods_of "${shard_of[$1]}"); do
        [[ ${id_of[$pod]-} && ${primary_of[${id_of[$pod]}]-} == "$1" ]] || continue
        ask "${ip_of[$pod]}" CLUSTER FAILOVER >/dev/null || continue
        for _ in {1..20}; do
            sleep 0.5
            if [[ $(ask "${ip_of[$pod]}" ROLE) == master* ]]; then
                echo "$pod has taken over from $primary."
                return
            fi
        done
    done
    refuse "$primary is a primary, and no pod that stays can take over from it. Keep cluster.replicas until one can."
}

survey
if [[ ! $witness ]] || ((assigned_of[$witness] == 0)); then
    # An upgrade must be able to mend a cluster that is down, so only the removal of pods is refused.
    for pod in "$NAME-$shards-0" "$NAME-0-$((REPLICAS + 1))"; do
        if getent hosts "$pod.$DOMAIN" >/dev/null && ! { visit "$pod" && ((assigned_of[$pod] == 0)); }; then
            refuse "$pod would be removed, and the pods that stay cannot tell whether its data is needed."
        fi
    done
    exit 0
fi

# The running controller gives slots to the shards below this number, even if they have none yet.
live_primaries=$(cat /live/primaries 2>/dev/null || echo "$PRIMARIES")
needed=$shards drain=() leaving=''
for id in "${!pod_of[@]}"; do
    shard=${shard_of[$id]}
    if ((shard >= needed)) && { ((shard < live_primaries)) || [[ ${ranges_of[$id]} ]]; }; then
        needed=$((shard + 1))
    elif ((shard >= live_primaries)) && [[ ! ${primary_of[$id]} ]]; then
        drain+=(DRAIN "$id")
        ((shard < shards)) || [[ ${has_failed[$id]} ]] || leaving=${pod_of[$id]}
    fi
done
if ((needed > shards)); then
    refuse "$NAME-$((needed - 1)) would be removed, and has not retired. First upgrade with" \
        "cluster.primaries=$PRIMARIES and cluster.retiring=$((needed - PRIMARIES)), and wait until the controller is ready."
fi
# A rebalance outlives the controller that asked for it, and may be bringing slots to a shard that has none yet.
# The node that runs it refuses another.
if [[ $leaving ]] && [[ $(rebalance "${drain[@]}" PLAN) || $(rebalance "${drain[@]}") != 0 ]]; then
    refuse "$leaving would be removed, and slots may still move. Wait until the controller is ready."
fi
for id in "${!pod_of[@]}"; do
    is_surplus "$id" || continue
    primary=${primary_of[$id]:-$id}
    if [[ ${ranges_of[$id]} ]]; then
        hand_over "$id"
    elif [[ ${has_failed[$primary]-} && ${ranges_of[$primary]-} ]]; then
        refuse "${pod_of[$id]} would be removed, and may have the only data of a primary that has failed."
    fi
done
