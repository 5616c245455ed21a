# An RKE1 file. Quorate runs the three etcd members, and passes over the worker and the Kubernetes keys.
cluster_name: from-rke
kubernetes_version: v1.28.14-rancher1-1
ssh_key_path: ~/.ssh/id_rsa

nodes:
  - address: 192.0.2.11
    user: rancher
    role: [controlplane, etcd]
  - address: 192.0.2.12
    user: rancher
    role: [controlplane, etcd]
  - address: 192.0.2.13
    user: rancher
    role: [controlplane, etcd]
  - address: 192.0.2.21
    user: rancher
    role: [worker]

services:
  etcd:
    snapshot: true
    creation: 6h
    retention: 48h
    extra_args:
      election-timeout: 5000
      heartbeat-interval: 500
  kube-api:
    service_cluster_ip_range: 10.43.0.0/16

network:
  plugin: canal
