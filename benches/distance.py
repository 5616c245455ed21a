"""Delays or slows the operator's SSH connections. Not every kernel has netem, so a delay needs only TUN."""

import contextlib
import fcntl
import os
import select
import socket
import struct
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from rig import Rig

DEVICE = "far"
TUNSETIFF, TUNSETOFFLOAD = 0x400454CA, 0x400454D0
# IP packets behind an offload header. They then pass in batches of 64 KiB, while TCP still counts ordinary segments.
TUN_NO_PI_VNET_HDR = 0x0001 | 0x1000 | 0x4000
CHECKSUM_AND_SEGMENTS = 0x01 | 0x02
RULE = "iif lo ipproto tcp dport 22 table 50"


def ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)


def hold_back(device: int, seconds: float, stop: threading.Event) -> None:
    """Hands each packet back to the kernel after this long, which then forwards it."""
    queue: deque[tuple[float, bytes]] = deque()
    while not stop.is_set():
        wait = max(0.0, queue[0][0] - time.monotonic()) if queue else 0.1
        if select.select([device], [], [], wait)[0]:
            queue.append((time.monotonic() + seconds, os.read(device, 1 << 17)))
        while queue and queue[0][0] <= time.monotonic():
            os.write(device, queue.popleft()[1])


@contextlib.contextmanager
def round_trip(seconds: float, operator: str) -> Iterator[None]:
    """Adds this to every round trip. It must run in the lab's network, whose settings it changes."""
    if not seconds:
        yield
        return
    device, stop = os.open("/dev/net/tun", os.O_RDWR), threading.Event()
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", DEVICE.encode(), TUN_NO_PI_VNET_HDR))
    fcntl.ioctl(device, TUNSETOFFLOAD, CHECKSUM_AND_SEGMENTS)
    for name, value in [("forwarding", 1), ("accept_local", 1), ("rp_filter", 0)]:
        Path(f"/proc/sys/net/ipv4/conf/{DEVICE}/{name}").write_text(str(value))
    Path("/proc/sys/net/ipv4/conf/all/rp_filter").write_text("0")
    ip(f"link set {DEVICE} txqueuelen 10000 up")
    ip(f"route add default dev {DEVICE} src {operator} table 50")
    ip(f"rule add {RULE}")
    thread = threading.Thread(target=hold_back, args=(device, seconds, stop))
    thread.start()
    try:
        yield
    finally:
        ip(f"rule delete {RULE}")
        stop.set()
        thread.join()
        os.close(device)


@contextlib.contextmanager
def limited(rig: Rig, count: int, megabits: int) -> Iterator[None]:
    """Limits what each of so many hosts can send."""
    for host in range(1, count + 1):
        rig.on(host, f"tc qdisc add dev eth0 root tbf rate {megabits}mbit burst 64kb latency 50ms")
    try:
        yield
    finally:
        for host in range(1, count + 1):
            rig.on(host, "tc qdisc delete dev eth0 root")


def measure(address: str) -> float:
    """The time of a TCP handshake with a host's sshd."""
    began = time.monotonic()
    with socket.create_connection((address, 22), timeout=10):
        return time.monotonic() - began
