#!/usr/bin/env bash
# Makes the cluster what the values describe, and keeps it so. Each pass reads the cluster anew, and takes the
# first step that has work to do. FILE exists while there is none.
# Usage: controller.sh FILE
set -uo pipefail
# shellcheck source=configs/helm/tessera/files/topology.sh
source "${0%/*}/topology.sh"

SLOTS=16384
# By shard: the member that is or is to be its primary.
declare -a leader_of
# By the id of a primary whose volume is lost: since when its replica has not taken over.
declare -A vacant_since
last_report='' is_moving=''

report() {
    [[ $* == "$last_report" ]] || printf '%(%FT%T%z)T %s\n' -1 "$*"
    last_report=$*
}

# Takes what to report, a pod, and commands. Several are one transaction.
change() {
    local commands=("${@:3}") outcome
    ((${#commands[@]} == 1)) || commands=(MULTI "${commands[@]}" EXEC)
    report "$1"
    has_changed=yes
    if ! outcome=$(printf '%s\n' "${commands[@]}" | patience=60 ask "${ip_of[$2]}") ||
        grep -qvE '^(OK|QUEUED|)$' <<<"$outcome"; then
        report "That failed: ${outcome//$'\n'/ }"
        return 1
    fi
}

# Whether this member has stopped, and its pod has come back without its volume, as another node.
is_lost() {
    [[ ${has_failed[$1]} && ${pod_of[$1]} && ${id_of[${pod_of[$1]}]:-$1} != "$1" ]]
}

is_member() {
    [[ ${id_of[$1]-} && -v pod_of[${id_of[$1]}] ]]
}

# Prints the replicas of this primary that still have their volumes.
heirs_of() {
    local id
    for id in "${!pod_of[@]}"; do
        if [[ ${primary_of[$id]} == "$1" ]] && ! is_lost "$id"; then
            echo "$id"
        fi
    done
}

forget() {
    local pod
    for pod in "$witness" "${!id_of[@]}"; do
        if is_member "$pod" && [[ ${id_of[$pod]} != "$1" && ${primary_of[${id_of[$pod]}]} != "$1" ]]; then
            change "Forgetting node $1 of ${pod_of[$1]}: $2" "$pod" "CLUSTER FORGET $1"
            return
        fi
    done
}

choose_leaders() {
    local id shard
    leader_of=()
    for id in "${!pod_of[@]}"; do
        shard=${shard_of[$id]}
        if [[ ${pod_of[$id]} && ! ${primary_of[$id]} ]] && [[ ${ranges_of[$id]} || ! ${leader_of[shard]-} ]]; then
            leader_of[shard]=$id
        fi
    done
}

# A replica that has restarted does not replace a primary that is away, since that may return with more data.
# This one never will.
replace_lost_primary() {
    local heirs pod
    mapfile -t heirs < <(heirs_of "$1")
    if ((${#heirs[@]} == 0)); then
        forget "$1" "NO POD HAS THE DATA OF ITS SLOTS (${ranges_of[$1]}), so they start again empty"
        return
    fi
    : "${vacant_since[$1]:=$SECONDS}"
    pod=${pod_of[${heirs[0]}]}
    if ((SECONDS < vacant_since[$1] + 15)); then
        obstacle="a replica is to take over from ${pod_of[$1]}"
    elif ((${#heirs[@]} == 1)) && [[ $pod ]] && is_member "$pod"; then
        change "Making $pod take over from ${pod_of[$1]}, which has lost its volume" "$pod" "CLUSTER FAILOVER FORCE"
    else
        obstacle="${pod_of[$1]} has lost its volume. Once its replicas run, send CLUSTER FAILOVER FORCE to the one with the most data"
    fi
}

remove_the_departed() {
    local id primary
    for id in "${!pod_of[@]}"; do
        [[ ${has_failed[$id]} ]] || continue
        primary=${primary_of[$id]:-$id}
        if is_lost "$id" && [[ ${ranges_of[$id]} ]]; then
            replace_lost_primary "$id"
        elif is_lost "$id"; then
            forget "$id" "the pod has come back without its volume"
        elif ! is_surplus "$id" && { ((shard_of[$id] < PRIMARIES)) || [[ ${ranges_of[$primary]-} ]]; }; then
            continue
        elif [[ ${has_failed[$primary]-} && ${ranges_of[$primary]-} ]]; then
            obstacle="${pod_of[$primary]} has slots and does not run. If the values have removed it, put it back"
        else
            forget "$id" "the pod is no longer needed"
        fi
    done
}

# A replica joins and follows in one transaction. In between it would be a primary without slots, which is ready,
# and a rolling restart would go on to the only pod that has the data.
add_the_new() {
    local shard pod id leader meet="CLUSTER MEET ${ip_of[$witness]} 6379"
    for ((shard = 0; shard < shards; shard++)); do
        leader=${leader_of[shard]-}
        [[ ! $leader || ! ${has_failed[$leader]} ]] || continue
        for pod in $(pods_of $shard); do
            id=${id_of[$pod]-}
            if [[ ! $id || $id == "$leader" || ${primary_of[$id]-} || ${ranges_of[$id]-} ]]; then
                continue
            elif ! is_member "$pod" && ((assigned_of[$pod] > 0)); then
                obstacle="$pod and $witness belong to different clusters"
            elif [[ ! $leader ]]; then
                change "Adding $pod as a primary" "$pod" "$meet" || break
                leader=$id pod_of[$id]=$pod
            elif [[ ${id_of[${pod_of[$leader]}]-} == "$leader" ]]; then
                change "Adding $pod as a replica of ${pod_of[$leader]}" "$pod" "$meet" "CLUSTER REPLICATE $leader"
            fi
        done
    done
}

# Prints a line for each primary that is to get slots that have no owner: its shard, and the ranges.
share_out() {
    local id
    for id in "${!pod_of[@]}"; do
        echo "${shard_of[$id]} ${ranges_of[$id]}"
    done | awk -v primaries="$PRIMARIES" -v slots=$SLOTS '
        {
            for (field = 2; field <= NF; field++) {
                ends = split($field, range, "-")
                for (slot = range[1] + 0; slot <= range[ends] + 0; slot++) { owned[slot]; count[$1]++ }
            }
        }
        END {
            slot = 0
            for (shard = 0; shard < primaries; shard++) {
                room = int(slots * (shard + 1) / primaries) - int(slots * shard / primaries) - count[shard]
                for (ranges = ""; room > 0 && slot < slots; ) {
                    if (slot in owned) { slot++; continue }
                    for (first = slot; room > 0 && slot < slots && !(slot in owned); room--) slot++
                    ranges = ranges " " first " " (slot - 1)
                }
                if (ranges != "") print shard ranges
            }
        }'
}

assign_slots() {
    local shard ranges pod
    ((assigned_of[$witness] < SLOTS)) || return 0
    while read -r shard ranges; do
        pod=${pod_of[${leader_of[shard]}]}
        change "Giving $pod its slots (first and last: $ranges)" "$pod" "CLUSTER ADDSLOTSRANGE $ranges"
    done < <(share_out)
}

# Says what is missing from the first so many shards.
require_pods() {
    local shard pod
    for ((shard = 0; shard < $1; shard++)); do
        for pod in $(pods_of $shard); do
            if [[ ! ${id_of[$pod]-} ]]; then
                obstacle="$pod: ${silence_of[$pod]}"
                return
            fi
        done
    done
}

# Slots move only while every member is in its place, since a stray primary would get a share.
require_roles() {
    local id pod leader count=0
    for id in "${!pod_of[@]}"; do
        pod=${pod_of[$id]}
        if [[ ! $pod ]]; then
            obstacle="node $id is not a pod of this release"
        elif is_surplus "$id"; then
            obstacle="$pod is to stop"
        elif ((shard_of[$id] < PRIMARIES)); then
            leader=${leader_of[${shard_of[$id]}]-}
            if [[ ${has_failed[$id]} || ${id_of[$pod]-} != "$id" || ${primary_of[$id]:-$id} != "$leader" ]]; then
                obstacle="node $id of $pod has failed, or is not in its shard"
            fi
            count=$((count + 1))
        fi
    done
    ((count == PRIMARIES * (REPLICAS + 1))) || : "${obstacle:=some pods have yet to join}"
}

# Shards that retire stay members until their pods are gone, since only members are ready.
move_slots() {
    local id drain=() outcome is_wanted=$KEEP_EVEN
    for id in "${!pod_of[@]}"; do
        if [[ ${primary_of[$id]} ]]; then
            continue
        elif ((shard_of[$id] >= PRIMARIES)); then
            drain+=(DRAIN "$id") is_wanted=true
        elif [[ ! ${ranges_of[$id]} ]]; then
            is_wanted=true
        fi
    done
    [[ $is_wanted == true || $is_moving ]] || return 0
    if outcome=$(rebalance "${drain[@]}" PLAN) && [[ ! $outcome ]]; then
        is_moving=''
        return
    fi
    rm -f "$settled"
    report "Moving slots"
    is_moving=yes has_changed=yes
    if outcome=$(patience=0 rebalance "${drain[@]}"); then
        report "Moved $outcome slots"
    else
        obstacle="the slots have not all moved: $outcome"
    fi
}

is_idle() {
    [[ ! $has_changed && ! $obstacle ]]
}

pass() {
    has_changed='' obstacle=''
    survey
    # A pod that is silent may have a cluster's data, so a new cluster is formed only when none is.
    if [[ ! $witness ]] || ((assigned_of[$witness] == 0)); then
        require_pods $shards
        is_idle || return
    fi
    choose_leaders
    remove_the_departed
    [[ $has_changed ]] || add_the_new
    is_idle && require_pods "$PRIMARIES"
    is_idle && require_roles
    is_idle && assign_slots
    is_idle && move_slots
    is_idle
}

settled=$1
while true; do
    if pass; then
        report "The cluster is settled. Primaries: $PRIMARIES. Replicas of each: $REPLICAS."
        touch "$settled"
        sleep 5
    else
        [[ ! $obstacle ]] || report "Waiting: $obstacle"
        rm -f "$settled"
        sleep 1
    fi
done
