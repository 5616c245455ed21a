"""Each kind of work, as the baseline does it and as Quorate does."""

import itertools
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import clients
from rig import Failure, Rig, Sample

Run = Callable[[], Sample]


@dataclass
class Case:
    title: str
    # The highest ratio of times that is aimed at, and the most memory in MiB.
    target: float
    memory: int
    baseline: Run
    quorate: Run
    # Short runs that vary much are repeated more often.
    repeats: int = 1


def founding(rig: Rig) -> Iterator[Case]:
    def found(count: int, work: Run) -> Sample:
        rig.empty()
        sample = work()
        rig.check(count)
        return sample

    for count in [3, 7]:
        baseline = partial(found, count, partial(rig.baseline, count, "found"))
        quorate = partial(found, count, partial(rig.quorate, count, "up"))
        yield Case(f"Found {count} members", 1.25, 30, baseline, quorate, 2)


def looking(rig: Rig) -> Iterator[Case]:
    rig.quorate(3, "up")
    look = partial(rig.baseline, 3, "look")
    yield Case("`up` with no change", 1.0, 30, look, partial(rig.quorate, 3, "up"), 3)
    yield Case("`status`", 1.0, 100, look, partial(rig.quorate, 3, "status"), 3)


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
    yield Case("Grow from 3 to 5", 1.15, 30, baseline, quorate)


def restarting(rig: Rig) -> Iterator[Case]:
    def restart(work: Run) -> Sample:
        with clients.watching(rig.addresses(3)), clients.writing(rig.addresses(3)) as times:
            sample = work()
        sample.pause = max(later - earlier for earlier, later in itertools.pairwise(times))
        return sample

    rig.quorate(3, "up")
    baseline, quorate = partial(rig.baseline, 3, "restart"), partial(rig.quorate, 3, "restart")
    yield Case("Rolling restart", 1.0, 100, partial(restart, baseline), partial(restart, quorate))


def copying(rig: Rig) -> Iterator[Case]:
    def save(mebibytes: int, file: str, work: Run) -> Sample:
        sample = work()
        if not 0.9 < Path(file).stat().st_size / (mebibytes << 20) < 1.2:
            raise Failure(f"{file} has {Path(file).stat().st_size} bytes, not about {mebibytes} MiB")
        shutil.move(file, "snapshot.db")
        return sample

    def restore(work: Run) -> Sample:
        rig.empty()
        sample = work()
        rig.check(3, rig.keys)
        return sample

    rig.quorate(3, "up")
    for title, mebibytes in [("100 MiB", 100), ("1 GiB", 1024)]:
        rig.keys = clients.fill(rig.addresses(1)[0], mebibytes, rig.keys)
        baseline = partial(save, mebibytes, "baseline.db", partial(rig.baseline, 3, "save"))
        saving = partial(rig.quorate, 3, "snapshot", "save", "--name", "a")
        quorate = partial(save, mebibytes, "cluster.quorate/snapshots/a.db", saving)
        yield Case(f"Save {title}", 1.0, 100, baseline, quorate)

    baseline = partial(restore, partial(rig.baseline, 3, "restore"))
    quorate = partial(restore, partial(rig.quorate, 3, "snapshot", "restore", "snapshot.db"))
    yield Case("Restore 1 GiB to 3 hosts", 1.15, 100, baseline, quorate)


def recovery(rig: Rig) -> Sample:
    """It has no baseline, and is run for its memory, after `copying`."""
    rig.empty()
    rig.quorate(1, "snapshot", "restore", "snapshot.db")
    rig.on(1, "docker kill etcd")
    sample = rig.quorate(1, "recover")
    rig.check(1, rig.keys)
    return sample


# The cases of a group share what it sets up, and each group starts on empty hosts.
GROUPS = {"found": founding, "look": looking, "grow": growing, "restart": restarting, "copy": copying}
