"""Values to fill a cluster with."""

import base64
import itertools
import json
import os
import random
from collections.abc import Iterator

Pair = tuple[str, bytes]
PREFIX = "/filler/"


def random_values() -> Iterator[list[Pair]]:
    """Transactions of 1 MiB that no compressor shrinks."""
    for number in itertools.count():
        yield [(f"{PREFIX}{number}", os.urandom(1 << 20))]


def kubernetes_objects() -> Iterator[list[Pair]]:
    """Transactions of Pods of 2,000 workloads, among which every twentieth object is a Secret. Always the same ones."""
    rng = random.Random(1)
    workloads = [pod_template(rng) for _ in range(2000)]
    for first in itertools.count(0, 100):
        objects = [pod(rng, rng.choice(workloads)) if number % 20 else secret(rng) for number in range(100)]
        yield [(f"{PREFIX}{rng.randbytes(4).hex()}-{number}", it) for number, it in enumerate(objects, first)]


def pod_template(rng: random.Random) -> bytes:
    """A Pod as JSON, with a `%s` wherever the Pods of one workload differ."""
    name = f"service-{rng.randbytes(4).hex()}"
    containers = [
        {
            "name": f"{name}-{index}",
            "image": f"registry.example.com/team-{rng.randrange(40)}/{name}@sha256:{rng.randbytes(32).hex()}",
            "env": [{"name": f"SETTING_{rng.randrange(500)}", "value": str(rng.randrange(9999))} for _ in range(12)],
            "resources": {"requests": {"cpu": f"{rng.randrange(900)}m", "memory": f"{rng.randrange(4096)}Mi"}},
            "volumeMounts": [{"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": True}],
            "terminationMessagePath": "/dev/termination-log",
        }
        for index in range(rng.randint(1, 3))
    ]
    owned: dict[str, object] = {".": {}, "f:name": {}, "f:value": {}}
    fields = {f"f:{key}": owned for key in [*containers[0], "labels", "conditions"]}
    managers = [{"manager": it, "operation": "Update", "fieldsV1": fields} for it in ["kubelet", "controller-manager"]]
    conditions = ["Initialized", "Ready", "ContainersReady", "PodScheduled"]
    return json.dumps({
        "kind": "Pod",
        "metadata": {"name": f"{name}-%s", "uid": "%s", "labels": {"app": name}, "managedFields": managers},
        "spec": {"containers": containers, "nodeName": "node-%s", "restartPolicy": "Always"},
        "status": {
            "conditions": [{"type": it, "status": "True", "lastProbeTime": None} for it in conditions],
            "containerStatuses": [{"containerID": "containerd://%s", "image": containers[0]["image"], "ready": True}],
        },
    }).encode()


def pod(rng: random.Random, template: bytes) -> bytes:
    return template % tuple(rng.randbytes(size).hex().encode() for size in [5, 16, 1, 32])


def secret(rng: random.Random) -> bytes:
    return b'{"kind": "Secret", "data": {"tls.key": "%s"}}' % base64.b64encode(rng.randbytes(2400))
