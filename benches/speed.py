"""Runs Quorate and the baseline in turn, and prints a table of their times. `benches/run` starts it."""

import argparse
import statistics
import sys
from collections.abc import Iterator

import distance
from cases import GROUPS, Case
from rig import Failure, Rig, peak

HEADING = "| Work | Round trip | Baseline | Quorate | Ratio | Target | Floor | Memory |\n|" + 8 * "---|"


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def spread(seconds: list[float]) -> str:
    digits = 1 if min(seconds) >= 10 else 2
    return f"{statistics.median(seconds):.{digits}f} s ({min(seconds):.{digits}f} to {max(seconds):.{digits}f})"


def row(title: str, delay: int, times: tuple[list[float], list[float]], target: float, *more: str) -> str:
    ratio = round(statistics.median(times[1]) / statistics.median(times[0]), 2)
    verdict = f"{target:.2f}, {'met' if ratio <= target else 'missed'}"
    return f"| {' | '.join([title, f'{delay} ms', *map(spread, times), f'{ratio:.2f}', verdict, *more])} |"


def compare(case: Case, delay: int, runs: int) -> Iterator[str]:
    sides = [*case.baselines.values(), case.quorate]
    rounds = [[side() for side in sides] for _ in range(runs * case.repeats)]
    *baselines, ours = ([samples[side] for samples in rounds] for side in range(len(sides)))
    say(sorted(ours, key=lambda it: it.seconds)[len(ours) // 2].said)
    for title, theirs in zip(case.baselines, baselines):
        times = [it.seconds for it in theirs], [it.seconds for it in ours]
        floor = statistics.median(it.floor for it in ours) / statistics.median(times[0])
        yield row(title, delay, times, case.targets[delay > 0], f"{floor:.2f}", peak(ours, case.memory))
        pauses = [it.pause for it in theirs if it.pause], [it.pause for it in ours if it.pause]
        if pauses[0]:
            yield row("Its longest pause in writes", delay, pauses, case.pause_target, "", "")


def measure(rig: Rig, case: Case, delay: int, runs: int) -> list[str]:
    with distance.round_trip(delay / 1000, rig.facts["OPERATOR_ADDRESS"]):
        measured = distance.measure(rig.addresses(1)[0])
        say(f"{next(iter(case.baselines))}, at a round trip of {measured * 1000:.1f} ms")
        return list(compare(case, delay, runs))


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("quorate", help="the program to measure")
    parser.add_argument("--runs", type=int, default=5, help="of each side; the short cases get two or three times this")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--round-trip", nargs="+", type=int, default=[0, 50], metavar="MS")
    args = parser.parse_args()

    rig, is_sound, remarks = Rig(args.quorate), True, []
    print(HEADING, flush=True)
    for group in args.only:
        try:
            rig.empty()
            for case in GROUPS[group](rig):
                if isinstance(case, str):
                    remarks.append(case)
                    continue
                for delay in args.round_trip:
                    print(*measure(rig, case, delay, args.runs), sep="\n", flush=True)
        except (Failure, OSError) as error:
            say(f"{group} failed: {error}")
            is_sound = False
    print("", *remarks, sep="\n")
    sys.exit(not is_sound)


if __name__ == "__main__":
    main()
