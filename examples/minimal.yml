# Three members. The SSH user, port and key come from the agent and ~/.ssh.
nodes:
  - address: 192.0.2.11
  - address: 192.0.2.12
  - address: 192.0.2.13
