"""Clients of a cluster. They are beside the hosts, however far the operator is."""

import contextlib
import http.client
import json
import ssl
import subprocess
import threading
import time
from base64 import b64encode
from collections.abc import Iterator

from data import PREFIX, Pair
from rig import run

Credentials = tuple[str, str, str]
QUORATES: Credentials = ("cluster.quorate/ca.pem", "cluster.quorate/admin.pem", "cluster.quorate/admin-key.pem")
SCRIPTS: Credentials = ("keys/ca.pem", "keys/cert.pem", "keys/key.pem")
# A write that meets a change of leader is dropped without a word, so a writer tries again after this long.
ATTEMPT = 0.25
PACE = 0.03


def connect(address: str, timeout: float, credentials: Credentials = QUORATES) -> http.client.HTTPSConnection:
    context = ssl.create_default_context(cafile=credentials[0])
    context.load_cert_chain(*credentials[1:])
    return http.client.HTTPSConnection(address, 2379, timeout=timeout, context=context)


def call(connection: http.client.HTTPSConnection, path: str, body: object) -> bytes:
    connection.request("POST", f"/v3/{path}", json.dumps(body))
    reply = connection.getresponse()
    text = reply.read()
    if reply.status != 200:
        raise ConnectionError(text)
    return text


def as_json(value: bytes) -> str:
    return b64encode(value).decode()


def put(connection: http.client.HTTPSConnection, pairs: list[Pair]) -> None:
    encoded = [{"key": as_json(key.encode()), "value": as_json(value)} for key, value in pairs]
    call(connection, "kv/txn", {"success": [{"requestPut": pair} for pair in encoded]})


def fill(address: str, mebibytes: int, transactions: Iterator[list[Pair]]) -> int:
    """Writes these until the database has this size. Returns how many such keys it then has."""
    connection = connect(address, 60)
    everything = {"key": as_json(PREFIX.encode()), "range_end": as_json(PREFIX.encode() + b"\xff"), "count_only": True}
    # Three members on one disk may hold an election under this load.
    for _ in range(20):
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            while int(json.loads(call(connection, "maintenance/status", {}))["dbSize"]) < mebibytes << 20:
                put(connection, next(transactions))
            return int(json.loads(call(connection, "kv/range", everything))["count"])
    raise ConnectionError(f"{address} keeps refusing writes")


def write(address: str, credentials: Credentials, acknowledged: list[float], stop: threading.Event) -> None:
    connection = connect(address, ATTEMPT, credentials)
    while not stop.is_set():
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            while not stop.wait(PACE):
                put(connection, [("/writer", b"x")])
                acknowledged.append(time.monotonic())


@contextlib.contextmanager
def writing(addresses: list[str], credentials: Credentials = QUORATES) -> Iterator[list[float]]:
    """Keeps writing to each member, and gives the times of the acknowledgements, between its own start and end."""
    acknowledged, stop = [time.monotonic()], threading.Event()
    threads = [threading.Thread(target=write, args=(it, credentials, acknowledged, stop)) for it in addresses]
    for thread in threads:
        thread.start()
    try:
        yield acknowledged
    finally:
        stop.set()
        for thread in threads:
            thread.join()
        acknowledged.append(time.monotonic())
        acknowledged.sort()


@contextlib.contextmanager
def watching(addresses: list[str]) -> Iterator[None]:
    """Keeps a watch open on each member. It begins once each has had an event."""
    ca, cert, key = QUORATES
    with contextlib.ExitStack() as stack:
        for address in addresses:
            etcdctl = ["etcdctl", f"--endpoints=https://{address}:2379", "--cacert", ca, "--cert", cert, "--key", key]
            run(*etcdctl, "put", "/watched", "x")
            command = [*etcdctl, "watch", "--rev=1", "/watched"]
            watch = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
            stack.callback(watch.kill)
            if not (watch.stdout and watch.stdout.readline()):
                raise ConnectionError(f"the watch on {address} has ended")
        yield
