# Hosts behind a bastion, with a network of their own for etcd and a private registry.
# No secret is written here, so the file can go in git.
cluster_name: private

bastion_host:
  address: bastion.example.com
  user: jump
ssh_key_path: ~/.ssh/id_ed25519
ssh_host_key_checking: strict

nodes:
  - address: 192.0.2.11
    internal_address: 198.51.100.11
    hostname_override: a
    user: ops
  - address: 192.0.2.12
    internal_address: 198.51.100.12
    hostname_override: b
    user: ops
  - address: 192.0.2.13
    internal_address: 198.51.100.13
    hostname_override: c
    user: ops

private_registries:
  - url: registry.example.com
    user: puller
    password: {env: REGISTRY_PASSWORD}

services:
  etcd:
    version: 3.6.15
    image_repository: registry.example.com/mirror/etcd
