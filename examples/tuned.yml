# Five members that run unprivileged, with the data and the log on disks of their own.
cluster_name: tuned

x-host: &host
  user: ops
  ssh_key_path: ~/.ssh/id_ed25519

nodes:
  - {<<: *host, address: 192.0.2.11}
  - {<<: *host, address: 192.0.2.12}
  - {<<: *host, address: 192.0.2.13}
  - {<<: *host, address: 192.0.2.14}
  - {<<: *host, address: 192.0.2.15}

services:
  etcd:
    version: 3.6.15
    uid: 52034
    gid: 52034
    cpus: 4
    memory: 16g
    metrics_urls: ["http://0.0.0.0:2381"]
    extra_names: [etcd.example.com]
    extra_binds:
      - /mnt/data/etcd:/var/lib/etcd
      - /mnt/nvme/etcd-wal:/wal
    extra_args:
      wal-dir: /wal
      quota-backend-bytes: 8589934592
