"""Runs Quorate and the baseline in turn, and prints a table of their times. `benches/run` starts it."""

import argparse
import statistics
import sys
from collections.abc import Iterator

import distance
from cases import GROUPS, Case, recovery
from rig import Failure, Rig, Sample

HEADING = "| Work | Round trip | Baseline | Quorate | Ratio | Target | Memory |\n|---|---|---|---|---|---|---|"


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def spread(seconds: list[float]) -> str:
    digits = 1 if min(seconds) >= 10 else 2
    return f"{statistics.median(seconds):.{digits}f} s ({min(seconds):.{digits}f} to {max(seconds):.{digits}f})"


def row(title: str, delay: int, times: tuple[list[float], list[float]], target: float, memory: str) -> str:
    ratio = round(statistics.median(times[1]) / statistics.median(times[0]), 2)
    verdict = f"{target:.2f}, {'met' if ratio <= target else 'missed'}"
    return f"| {title} | {delay} ms | {spread(times[0])} | {spread(times[1])} | {ratio:.2f} | {verdict} | {memory} |"


def peak(samples: list[Sample], limit: int) -> str:
    most = max(sample.peak_mib for sample in samples)
    if most >= limit:
        raise Failure(f"it took {most:.1f} MiB of memory, and the limit is {limit}")
    return f"{most:.0f} MiB"


def compare(case: Case, delay: int, runs: int) -> list[str]:
    pairs = [(case.baseline(), case.quorate()) for _ in range(runs * case.repeats)]
    theirs, ours = [it for it, _ in pairs], [it for _, it in pairs]
    times = [it.seconds for it in theirs], [it.seconds for it in ours]
    rows = [row(case.title, delay, times, case.target, peak(ours, case.memory))]
    pauses = [it.pause for it in theirs if it.pause], [it.pause for it in ours if it.pause]
    if pauses[0]:
        rows.append(row("Its longest pause in writes", delay, pauses, 1.0, ""))
    say(sorted(ours, key=lambda it: it.seconds)[len(ours) // 2].said)
    return rows


def measure(rig: Rig, group: str, delays: list[int], runs: int) -> Iterator[str]:
    rig.empty()
    for case in GROUPS[group](rig):
        for delay in delays:
            with distance.round_trip(delay / 1000, rig.facts["OPERATOR_ADDRESS"]):
                say(f"{case.title}, at a round trip of {distance.measure(rig.addresses(1)[0]) * 1000:.1f} ms")
                rows = compare(case, delay, runs)
            yield from rows
    if group == "copy":
        yield f"| Recover 1 GiB | 0 ms | | | | | {peak([recovery(rig)], 100)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("quorate", help="the program to measure")
    parser.add_argument("--runs", type=int, default=5, help="of each side; the short cases get two or three times this")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--round-trip", nargs="+", type=int, default=[0, 50], metavar="MS")
    args = parser.parse_args()

    rig, is_sound = Rig(args.quorate), True
    print(HEADING, flush=True)
    for group in args.only:
        try:
            for line in measure(rig, group, args.round_trip, args.runs):
                print(line, flush=True)
        except (Failure, OSError) as error:
            say(f"{group} failed: {error}")
            is_sound = False
    sys.exit(not is_sound)


if __name__ == "__main__":
    main()
