# Prometheus alert rules for Tessera's metrics port. docs/monitoring.md explains each.
#
# A rule on a redis_ metric asks for tessera_build_info too, so that it leaves redis_exporter's targets alone.
groups:
  - name: tessera-service
    rules:
      - alert: TesseraDown
        # The first half is for a server that has never answered.
        expr: up{job=~".*tessera.*"} == 0 or (up == 0 and on (job, instance) last_over_time(tessera_build_info[1h]))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: The server has stopped, or Prometheus cannot reach its metrics port.

      - alert: TesseraRestarting
        expr: changes(redis_start_time_seconds[30m]) > 2 and on (job, instance) tessera_build_info
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in half an hour"
          description: Read the end of its previous log, and look for kills by the kernel for lack of memory.

      - alert: TesseraNotReady
        expr: tessera_unready{cause=~"loading|stopping|unsynced|stale|paused"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready: {{ $labels.cause }}"
          description: Its /healthz explains the cause.

      - alert: TesseraRefusingWrites
        expr: tessera_unready{cause=~"disk|replicas"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses all writes: {{ $labels.cause }}"
          description: Its disk cannot be written, or it has fewer replicas than min-replicas-to-write.

      - alert: TesseraStuck
        expr: tessera_unready{cause="busy"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is stuck in a command or a script"
          description: Try SCRIPT KILL or FUNCTION KILL. If that fails, restart it.

      - alert: TesseraSaveFailing
        expr: >-
          (redis_rdb_last_bgsave_status == 0 or redis_aof_last_bgrewrite_status == 0)
          and on (job, instance) tessera_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has failed to save a snapshot or to rewrite its append-only file"
          description: Its log has the cause. Check the room on the disk, and the rights to the directory.

  - name: tessera-capacity
    rules:
      - alert: TesseraMemoryNearlyFull
        expr: >-
          tessera_memory_bytes{owner="data"} / on (job, instance) group_left () (redis_memory_max_bytes > 0) > 0.9
          and on (job, instance) redis_instance_info{maxmemory_policy="noeviction"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used {{ $value | humanizePercentage }} of maxmemory, and does not evict"
          description: It will refuse writes when it is full. Raise maxmemory, or delete keys.

      - alert: TesseraOutOfMemory
        expr: rate(redis_errors_total{err="OOM"}[5m]) > 0 and on (job, instance) tessera_build_info
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes for lack of memory"
          description: Raise maxmemory, delete keys, or choose a maxmemory-policy that can evict them.

      - alert: TesseraNearMemoryLimit
        expr: redis_memory_used_rss_bytes / tessera_memory_limit_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds {{ $value | humanizePercentage }} of its container's or machine's memory"
          description: The kernel may kill it. tessera_memory_bytes shows whose the memory is.

      - alert: TesseraTooManyClients
        expr: redis_connected_clients / redis_config_maxclients > 0.9 and on (job, instance) tessera_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of maxclients"
          description: CLIENT LIST shows whose the connections are.

      - alert: TesseraRejectingConnections
        expr: rate(redis_rejected_connections_total[5m]) > 0 and on (job, instance) tessera_build_info
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses connections"
          description: It has reached maxclients, or is in protected mode.

      - alert: TesseraShardSaturated
        expr: rate(tessera_shard_busy_seconds_total[5m]) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is {{ $value | humanizePercentage }} busy"
          description: If the other shards are not, HOTKEYS finds the keys to blame.

      - alert: TesseraSlowCommands
        # Over 1% of the calls take over 10 ms, and they are more than a few.
        expr: >-
          sum by (job, instance) (
            rate(tessera_command_duration_usec_count[5m])
            - ignoring (le) rate(tessera_command_duration_usec_bucket{le=~"10000(\\.0)?"}[5m])
          ) > clamp_min(0.01 * sum by (job, instance) (rate(tessera_command_duration_usec_count[5m])), 0.1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the commands on {{ $labels.instance }} take over 10 ms"
          description: SLOWLOG GET lists them.

  - name: tessera-replication
    rules:
      - alert: TesseraReplicationStopped
        expr: tessera_unready{cause="replication-stopped"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has stopped replicating"
          description: INFO replication has the cause. REPLICAOF starts over.

      - alert: TesseraReplicaLinkDown
        expr: >-
          (redis_master_link_up == 0 unless redis_master_sync_in_progress == 1)
          and on (job, instance) tessera_build_info
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no link to its primary {{ $labels.master_host }}:{{ $labels.master_port }}"
          description: Its log has the cause.

      - alert: TesseraReplicaLagging
        expr: >-
          (tessera_connected_slave_lag_bytes > 64 * 1024 * 1024 or redis_connected_slave_lag_seconds > 10)
          and on (job, instance) tessera_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The replica {{ $labels.slave_ip }}:{{ $labels.slave_port }} is far behind {{ $labels.instance }}"
          description: A failover now would lose writes. Check the network, and the replica's CPU.

      - alert: TesseraRepeatedFullSyncs
        expr: >-
          increase(redis_replica_resyncs_full[30m]) > 3 * clamp_min(redis_connected_slaves, 1)
          and on (job, instance) tessera_build_info
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps sending all its data to replicas"
          description: Raise repl-backlog-size, or the replica class of client-output-buffer-limit.

  - name: tessera-cluster
    rules:
      - alert: TesseraClusterDown
        expr: tessera_unready{cause="cluster"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} answers CLUSTERDOWN"
          description: Its /healthz, and cluster_fail_reason in CLUSTER INFO, have the cause.

      - alert: TesseraClusterNodeFailed
        # Every member sees the same failure.
        expr: max without (instance, pod) (tessera_cluster_failed_nodes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes of a cluster in {{ $labels.job }} have failed"
          description: CLUSTER NODES marks them. Start them again, or remove them with CLUSTER FORGET.

      - alert: TesseraEtcdUnavailable
        expr: tessera_etcd_link_up == 0 or tessera_etcd_error == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use etcd"
          description: It serves, but there can be no failover. See cluster_etcd_error in CLUSTER INFO.

      - alert: TesseraSlotsLeftOpen
        expr: tessera_cluster_migrating_slots + tessera_cluster_importing_slots > 0 unless changes(tessera_cluster_own_slots[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A move of slots on {{ $labels.instance }} has not ended"
          description: If nothing is moving them, redis-cli --cluster fix finishes it.
