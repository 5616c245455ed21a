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
  # The scheduler writes these metrics for node_exporter, if the cluster file sets backup_config.metrics_directory.
  - name: etcd-backups
    rules:
      - alert: EtcdSnapshotOverdue
        expr: time() - quorate_last_snapshot_timestamp_seconds > quorate_snapshot_interval_seconds
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} of {{ $labels.quorate_cluster }} has missed a snapshot. See `quorate status`."
      - alert: EtcdBucketOverdue
        expr: >-
          time() - max by (quorate_cluster) (quorate_last_upload_timestamp_seconds)
          > 2 * max by (quorate_cluster) (quorate_snapshot_interval_seconds)
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "The bucket has no recent snapshot of {{ $labels.quorate_cluster }}. See `quorate status`."
      - alert: EtcdChangesNotRecorded
        expr: time() - max by (quorate_cluster) (quorate_changes_recorded_timestamp_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No host records the changes of {{ $labels.quorate_cluster }}. See `quorate status`."
      - alert: EtcdChangesNotUploaded
        expr: time() - max by (quorate_cluster) (quorate_changes_uploaded_timestamp_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The changes of {{ $labels.quorate_cluster }} don't reach the bucket. See `quorate status`."
      - alert: EtcdCorruptionSuspected
        expr: quorate_corruption_suspected == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.member }} has found a sign of corruption in {{ $labels.quorate_cluster }}. Run `quorate doctor`."
      - alert: EtcdCertificateExpiring
        expr: quorate_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.certificate }} certificate of {{ $labels.member }} ends within 30 days. Run `quorate cert check`."
      - alert: EtcdCertificateNearlyExpired
        expr: quorate_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.certificate }} certificate of {{ $labels.member }} ends within 7 days. Run `quorate cert check`."
