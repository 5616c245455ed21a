# Alerts for etcd clusters whose targets have the label `quorate_cluster`.
groups:
  - name: etcd
    rules:
      - alert: EtcdMemberDown
        expr: up{quorate_cluster!=""} == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} doesn't answer. See `quorate status`."
      - alert: EtcdQuorumLost
        expr: 2 * sum by (quorate_cluster) (up{quorate_cluster!=""}) <= count by (quorate_cluster) (up{quorate_cluster!=""})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No majority of {{ $labels.quorate_cluster }} answers. See `quorate status`."
      - alert: EtcdNoLeader
        expr: etcd_server_has_leader{quorate_cluster!=""} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} knows no leader. See `quorate status`."
      - alert: EtcdFrequentElections
        expr: increase(etcd_server_leader_changes_seen_total{quorate_cluster!=""}[30m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps seeing new leaders. Run `quorate doctor`."
      - alert: EtcdQuotaNearlyUsed
        expr: etcd_mvcc_db_total_size_in_bytes{quorate_cluster!=""} > 0.8 * (etcd_server_quota_backend_bytes > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used 80% of its quota. Run `quorate defrag`, or raise the quota."
      - alert: EtcdSlowDisk
        expr: histogram_quantile(0.99, rate(etcd_disk_wal_fsync_duration_seconds_bucket{quorate_cluster!=""}[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is slow enough to cause elections. Run `quorate doctor`."
      - alert: EtcdSlowPeer
        expr: histogram_quantile(0.9, rate(etcd_network_peer_round_trip_time_seconds_bucket{quorate_cluster!=""}[10m])) > 0.15
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is far from its peer {{ $labels.To }}. Run `quorate doctor`."
