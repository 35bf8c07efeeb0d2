# shellcheck shell=bash disable=SC2034
# Reads the cluster from its pods. A shard is a primary with its replicas, and pod NAME-S-N is one of shard S.
# NAME, DOMAIN, PRIMARIES, RETIRING and REPLICAS come from the environment.

# Bash keeps a long here-string in a file, and the root is read-only.
export TMPDIR=/dev/shm
cli=${BASH_SOURCE[0]%/*}/cli.sh
shards=$((PRIMARIES + RETIRING))
# By pod: what it says of itself, or why it says nothing.
declare -A id_of ip_of assigned_of silence_of
# By the id of each member. One that is not this release's has no pod and no shard.
declare -A pod_of shard_of primary_of ranges_of has_failed

# Takes an address, and arguments for redis-cli. Without a command, it reads commands from standard input.
ask() {
    timeout "${patience:-5}" "$cli" -e --raw -h "$@" 2>&1 | tr -d '\r'
}

# Always the same node, so that one rebalance runs at a time.
rebalance() {
    ask "${ip_of[$NAME-0-0]-$NAME-0-0.$DOMAIN}" CLUSTER REBALANCE "$@"
}

pods_of() {
    local ordinal
    for ((ordinal = 0; ordinal <= REPLICAS; ordinal++)); do
        echo "$NAME-$1-$ordinal"
    done
}

# Whether the values have no place for this member's pod.
is_surplus() {
    [[ ${pod_of[$1]} ]] && ((shard_of[$1] >= shards || ${pod_of[$1]##*-} > REPLICAS))
}

# Leaves the pod's CLUSTER INFO and CLUSTER NODES in `answer`. It fails unless they are current, and are
# that pod's: a name can still lead to an address that has gone to another.
visit() {
    local pod=$1 myself=$'\n''([0-9a-f]{40}) ([^ ]*):6379@0,([^ ,]*)[^ ]* myself'
    answer=$(ask "$pod.$DOMAIN" <<<$'CLUSTER INFO\nCLUSTER NODES') || true
    if [[ $answer == *cluster_etcd_link_status:down* ]]; then
        silence_of[$pod]="it does not reach etcd"
    elif [[ ! $answer =~ $myself ]]; then
        answer=${answer##*$'\n'}
        silence_of[$pod]=${answer:-it does not answer}
    elif [[ ${BASH_REMATCH[3]} != "$pod.$DOMAIN" ]]; then
        silence_of[$pod]="its name leads to another pod"
    else
        id_of[$pod]=${BASH_REMATCH[1]} ip_of[$pod]=${BASH_REMATCH[2]}
        assigned_of[$pod]=$(figure slots_assigned)
    fi
    [[ ${id_of[$pod]-} ]]
}

figure() {
    [[ $answer =~ cluster_$1:([0-9]+) ]] && echo "${BASH_REMATCH[1]}"
}

# Visits all pods, and takes the members from `witness`, the one that knows the most slots and then the most nodes.
survey() {
    local shard pod rank best=0 nodes='' id address flags primary ranges
    id_of=() ip_of=() assigned_of=() silence_of=() witness=''
    for ((shard = 0; shard < shards; shard++)); do
        for pod in $(pods_of $shard); do
            visit "$pod" || continue
            rank=$((assigned_of[$pod] * 10000 + $(figure known_nodes)))
            if ((rank > best)); then
                best=$rank witness=$pod nodes=$answer
            fi
        done
    done
    pod_of=() shard_of=() primary_of=() ranges_of=() has_failed=()
    while read -r id address flags primary _ _ _ _ ranges; do
        [[ $address == *@* ]] || continue
        pod_of[$id]='' shard_of[$id]=-1 primary_of[$id]=${primary#-} ranges_of[$id]=${ranges%%\[*} has_failed[$id]=''
        if [[ $address =~ ,($NAME-([0-9]+)-[0-9]+)\."$DOMAIN"(,|$) ]]; then
            pod_of[$id]=${BASH_REMATCH[1]} shard_of[$id]=${BASH_REMATCH[2]}
        fi
        if [[ $flags == *fail* ]]; then
            has_failed[$id]=yes
        fi
    done <<<"$nodes"
}
