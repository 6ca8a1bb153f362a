"""Timing several ways to do one thing, in turns that alternate."""

import random
import statistics
import subprocess
import time


def command(*argv, **options):
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return lambda: subprocess.run(argv, check=True, **quiet | options)


def medians(turns, ways, optional=()):
    """In milliseconds. A way in `optional` that does not work here is left out, and said to be."""
    times, chance = {}, random.Random(0)
    for name, way in ways.items():
        try:
            way(), way()  # these warm the caches
            times[name] = []
        except Exception as error:
            if name not in optional:
                raise
            print(f"({name} does not run here: {str(error)[-200:]})")
    for _ in range(turns):
        for name in chance.sample([*times], len(times)):
            began = time.perf_counter()
            ways[name]()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(each) * 1000 for name, each in times.items()}


def verdict(figure, target):
    return "" if target is None else f"{target:g} {'met' if figure <= target else 'MISSED'}"


def compare(title, turns, ours, others, targets):
    """`targets` has the largest ratio of ours to each of `others` that has one. Says whether all were met."""
    found = medians(turns, ours | others, optional=[*others][1:])
    print(f"\n| {title} | ms | " + " | ".join(f"{name}, {found[name]:.2f} ms" for name in ours) + " |")
    print("|---" * (2 + len(ours)) + "|")
    for other in filter(found.get, others):
        ratios = (found[name] / found[other] for name in ours)
        cells = " | ".join(f"{ratio:.2f}x {verdict(ratio, targets.get(other))}".strip() for ratio in ratios)
        print(f"| {other} | {found[other]:.2f} | {cells} |", flush=True)
    return all(
        other in found and found[name] <= most * found[other] for name in ours for other, most in targets.items()
    )
