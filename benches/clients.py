"""Clients of a cluster that Quorate has made. They are beside the hosts, however far the operator is."""

import base64
import contextlib
import http.client
import json
import os
import ssl
import subprocess
import threading
import time
from collections.abc import Iterator

from rig import run

CA, CERT, KEY = (f"cluster.quorate/{name}.pem" for name in ["ca", "admin", "admin-key"])
# A write that meets a change of leader is dropped without a word, so a writer tries again after this long.
ATTEMPT = 0.25
PACE = 0.03


def connect(address: str, timeout: float) -> http.client.HTTPSConnection:
    context = ssl.create_default_context(cafile=CA)
    context.load_cert_chain(CERT, KEY)
    return http.client.HTTPSConnection(address, 2379, timeout=timeout, context=context)


def call(connection: http.client.HTTPSConnection, path: str, body: dict[str, str]) -> bytes:
    connection.request("POST", f"/v3/{path}", json.dumps(body))
    reply = connection.getresponse()
    text = reply.read()
    if reply.status != 200:
        raise ConnectionError(text)
    return text


def put(connection: http.client.HTTPSConnection, key: str, value: bytes) -> None:
    encoded = {"key": base64.b64encode(key.encode()).decode(), "value": base64.b64encode(value).decode()}
    call(connection, "kv/put", encoded)


def fill(address: str, mebibytes: int, keys: int) -> int:
    """Adds random values of 1 MiB to so many keys, until the database has this size. Returns how many there are."""
    connection = connect(address, 60)
    # Three members on one disk may hold an election under this load.
    for _ in range(20):
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            while True:
                put(connection, f"/filler/{keys}", os.urandom(1 << 20))
                keys += 1
                if int(json.loads(call(connection, "maintenance/status", {}))["dbSize"]) >= mebibytes << 20:
                    return keys
    raise ConnectionError(f"{address} keeps refusing writes")


def write(address: str, acknowledged: list[float], stop: threading.Event) -> None:
    connection = connect(address, ATTEMPT)
    while not stop.is_set():
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            while not stop.wait(PACE):
                put(connection, "/writer", b"x")
                acknowledged.append(time.monotonic())


@contextlib.contextmanager
def writing(addresses: list[str]) -> Iterator[list[float]]:
    """Keeps writing to each member, and gives the times of the acknowledgements, between its own start and end."""
    acknowledged, stop = [time.monotonic()], threading.Event()
    threads = [threading.Thread(target=write, args=(address, acknowledged, stop)) for address in addresses]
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
    with contextlib.ExitStack() as stack:
        for address in addresses:
            etcdctl = ["etcdctl", f"--endpoints=https://{address}:2379", "--cacert", CA, "--cert", CERT, "--key", KEY]
            run(*etcdctl, "put", "/watched", "x")
            command = [*etcdctl, "watch", "--rev=1", "/watched"]
            watch = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
            stack.callback(watch.kill)
            if not (watch.stdout and watch.stdout.readline()):
                raise ConnectionError(f"the watch on {address} has ended")
        yield
