"""The lab as the benchmark uses it, and the timing of one command."""

import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from data import PREFIX

HERE = Path(__file__).resolve().parent
DEADLINE = "600"
# Room for the largest database.
QUOTA = 10 << 30
# Docker may be deleting a lock by itself just then.
EMPTY = """while docker ps -aq | grep .; do docker ps -aq | xargs -r docker rm -f || sleep 0.1; done
rm -rf /var/lib/etcd /etc/quorate /home/*/keys /home/*/snapshot.db"""


class Failure(Exception):
    """A command failed, or didn't do its work."""


@dataclass
class Sample:
    seconds: float
    peak_mib: float
    # The time that the hosts' own work would take if it kept all of the machine's cores busy.
    floor: float
    # For Quorate, the table of `--timings`.
    said: str
    # The longest time between two acknowledged writes, where a client was writing.
    pause: float | None = None


def peak(samples: list[Sample], limit: int) -> str:
    most = max(sample.peak_mib for sample in samples)
    if most >= limit:
        raise Failure(f"it took {most:.1f} MiB of memory, and the limit is {limit}")
    return f"{most:.0f} MiB"


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    # `timeout` ends a script's children too.
    done = subprocess.run(["timeout", DEADLINE, *command], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise Failure(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


def hosts_cpu() -> float:
    """The seconds for which the machine has computed, other than in this process and the children that have ended."""
    user, nice, system, _, _, irq, soft_irq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + soft_irq) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def timed(*command: str | Path) -> Sample:
    # Hosts share the machine's file system, so one run would otherwise flush what the last one wrote.
    os.sync()
    began, cpu = time.monotonic(), hosts_cpu()
    said = run("/usr/bin/time", "-f", "%M", "-o", "peak", *command).stderr
    floor = (hosts_cpu() - cpu) / len(os.sched_getaffinity(0))
    return Sample(time.monotonic() - began, int(Path("peak").read_text()) / 1024, floor, said)


class Rig:
    """It works in the operator's folder. A count of hosts means the first so many."""

    def __init__(self, program: str) -> None:
        self.program = program
        self.facts = dict(line.split("=", 1) for line in Path("lab.env").read_text().splitlines())
        self.used = 0
        run(HERE / "baseline", "certificates", *self.addresses(7))

    def addresses(self, count: int) -> list[str]:
        return [self.facts[f"H{host}_ADDRESS"] for host in range(1, count + 1)]

    def on(self, host: int, script: str) -> str:
        return run(HERE / "../tests/lab/lab", "on", ".", f"h{host}", "bash", "-ec", script).stdout

    def empty(self) -> None:
        """Leaves the hosts with the image alone, and the operator with no state."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda host: self.on(host, EMPTY), range(1, self.used + 1)))
        shutil.rmtree("cluster.quorate", ignore_errors=True)
        self.used = 0

    def quorate(self, count: int, *words: str) -> Sample:
        """Runs a command with a file that lists so many hosts."""
        self.used = max(self.used, count)
        nodes = ", ".join(f"{{address: {it}, user: {self.facts['SSH_USER']}}}" for it in self.addresses(count))
        image = f"{self.facts['REPOSITORY']}:v{self.facts['ETCD_VERSION']}"
        etcd = f"image: '{image}', snapshot: false, extra_args: {{quota-backend-bytes: {QUOTA}}}"
        Path("cluster.yml").write_text(f"nodes: [{nodes}]\nservices: {{etcd: {{{etcd}}}}}\n")
        return timed(self.program, *words, "--yes", "--quiet", "--timings")

    def baseline(self, count: int, work: str) -> Sample:
        self.used = max(self.used, count)
        try:
            return timed(HERE / "baseline", work, *self.addresses(count))
        finally:
            run(HERE / "baseline", "hang_up", *self.addresses(count))

    def check(self, voters: int, filled: int = 0) -> None:
        """Fails unless the last of so many hosts has a member that serves, lists as many voters and has the data."""
        members = self.on(voters, "docker exec etcd etcdctl member list").splitlines()
        count = f"docker exec etcd etcdctl --command-timeout=30s get --prefix --count-only -w fields {PREFIX}"
        keys = int(self.on(voters, count).rsplit(":", 1)[1])
        if [line.endswith("false") for line in members] != [True] * voters or keys != filled:
            raise Failure(f"expected {voters} voters and {filled} keys, but found {members} and {keys}")

    def settle(self, count: int) -> None:
        """Waits out the 5 s for which a new cluster refuses to add a member."""
        add = f"docker exec etcd etcdctl member add spare --learner --peer-urls https://{self.addresses(7)[-1]}:2380"
        remove = "docker exec etcd etcdctl member remove $(echo \"$said\" | awk '/^Member/ { print $2 }')"
        for host in range(1, count + 1):
            self.on(host, f"until said=$({add}); do sleep 0.2; done; {remove}")
