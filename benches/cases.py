"""Each kind of work, as the baseline does it and as Quorate does."""

import itertools
import shutil
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import clients
import data
import distance
from rig import Rig, Sample, peak

Run = Callable[[], Sample]
MEGABITS = 100


@dataclass
class Case:
    # What Quorate is compared with, by the title of its row.
    baselines: dict[str, Run]
    quorate: Run
    # The highest ratio of times that is aimed at, on the plain network and on any other.
    targets: tuple[float, float]
    # The most memory, in MiB.
    memory: int
    # Short runs that vary much are repeated more often.
    repeats: int = 1
    # The same as `targets`, for the longest pause in writes.
    pause_target: float = 1.0


def with_writers(rig: Rig, credentials: clients.Credentials, work: Run) -> Sample:
    with clients.writing(rig.addresses(3), credentials) as times:
        sample = work()
    sample.pause = max(later - earlier for earlier, later in itertools.pairwise(times))
    return sample


def take_snapshot(rig: Rig, count: int) -> Sample:
    """Leaves it as `snapshot.db`."""
    sample = rig.quorate(count, "snapshot", "save", "--name", "a", "--to", "local")
    shutil.move("cluster.quorate/snapshots/a.db", "snapshot.db")
    return sample


def founding(rig: Rig) -> Iterator[Case]:
    def found(count: int, work: Run) -> Sample:
        rig.empty()
        sample = work()
        rig.check(count)
        return sample

    for count in [3, 7]:
        baseline = partial(found, count, partial(rig.baseline, count, "found"))
        quorate = partial(found, count, partial(rig.quorate, count, "up"))
        yield Case({f"Found {count} members": baseline}, quorate, (1.5, 1.5), 30, 2)


def looking(rig: Rig) -> Iterator[Case]:
    rig.quorate(3, "up")
    look = partial(rig.baseline, 3, "look")
    yield Case({"`up` with no change": look}, partial(rig.quorate, 3, "up"), (0.7, 0.7), 30, 3)
    yield Case({"`status`": look}, partial(rig.quorate, 3, "status"), (0.7, 0.7), 100, 3)


def growing(rig: Rig) -> Iterator[Case]:
    def grow(found: Run, work: Run) -> Sample:
        rig.empty()
        found()
        rig.settle(3)
        sample = work()
        rig.check(5)
        return sample

    baseline = partial(grow, partial(rig.baseline, 3, "found"), partial(rig.baseline, 5, "grow"))
    quorate = partial(grow, partial(rig.quorate, 3, "up"), partial(rig.quorate, 5, "up"))
    yield Case({"Grow from 3 to 5": baseline}, quorate, (1.5, 1.5), 30)


def restarting(rig: Rig) -> Iterator[Case]:
    def restart(work: Run) -> Sample:
        with clients.watching(rig.addresses(3)):
            return with_writers(rig, clients.QUORATES, work)

    rig.quorate(3, "up")
    baseline, quorate = partial(rig.baseline, 3, "restart"), partial(rig.quorate, 3, "restart")
    yield Case({"Rolling restart": partial(restart, baseline)}, partial(restart, quorate), (1.0, 1.0), 100)


def saving(rig: Rig) -> Iterator[Case | str]:
    def baseline() -> Sample:
        sample = rig.baseline(3, "save")
        Path("baseline.db").unlink()
        return sample

    rig.quorate(3, "up")
    values = data.random_values()
    clients.fill(rig.addresses(1)[0], 256, values)
    with distance.limited(rig, 3, MEGABITS):
        seconds = statistics.median(take_snapshot(rig, 3).seconds for _ in range(3))
    share = Path("snapshot.db").stat().st_size * 8 / seconds / (MEGABITS * 1e6)
    yield f"Saving 256 MiB on a link of {MEGABITS} Mbit/s took {seconds:.1f} s, and used {share:.1%} of it."
    clients.fill(rig.addresses(1)[0], 1024, values)
    yield Case({"Save 1 GiB of random values": baseline}, partial(take_snapshot, rig, 3), (0.8, 0.5), 100)


def restoring(rig: Rig) -> Iterator[Case | str]:
    def restore(found: Run, credentials: clients.Credentials, work: Run) -> Sample:
        rig.empty()
        found()
        sample = with_writers(rig, credentials, work)
        rig.check(3, keys)
        return sample

    def script(work: str) -> Run:
        return partial(restore, partial(rig.baseline, 3, "found"), clients.SCRIPTS, partial(rig.baseline, 3, work))

    rig.quorate(1, "up")
    keys = clients.fill(rig.addresses(1)[0], 1024, data.kubernetes_objects())
    take_snapshot(rig, 1)
    quorate = partial(rig.quorate, 3, "snapshot", "restore", "snapshot.db", "--allow", "other-cluster")
    yield Case(
        {"Restore 1 GiB of objects": script("restore"), "The same, against plain steps": script("restore_plainly")},
        partial(restore, partial(rig.quorate, 3, "up"), clients.QUORATES, quorate),
        (1.0, 0.5),
        100,
        pause_target=0.25,
    )
    shrunk = Path("snapshot.db").stat().st_size / Path("snapshot.zst").stat().st_size
    yield f"The snapshot has {keys} objects, and zstd makes it {shrunk:.1f} times smaller."


def scaling(rig: Rig) -> Iterator[Case | str]:
    """Time and memory on one member, at two sizes. It has no baseline."""
    for gibibytes in [1, 8]:
        rig.empty()
        rig.quorate(1, "up")
        keys = clients.fill(rig.addresses(1)[0], gibibytes << 10, data.random_values())
        samples = {"save": take_snapshot(rig, 1)}
        rig.empty()
        samples["restore"] = rig.quorate(1, "snapshot", "restore", "snapshot.db")
        if gibibytes == 1:
            rig.on(1, "docker kill etcd")
            samples["recover"] = rig.quorate(1, "recover")
        rig.check(1, keys)
        parts = [f"{work} {it.seconds:.1f} s and {peak([it], 100)}" for work, it in samples.items()]
        yield f"With {gibibytes} GiB of random values on one member: {', '.join(parts)}."


# The cases of a group share what it sets up, and each group starts on empty hosts. A text is a result with no ratio.
GROUPS: dict[str, Callable[[Rig], Iterator[Case | str]]] = {
    "found": founding,
    "look": looking,
    "grow": growing,
    "restart": restarting,
    "save": saving,
    "restore": restoring,
    "scale": scaling,
}
