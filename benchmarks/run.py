"""What the wall costs: each row is a ratio of medians, from turns taken alternately in one run.

Run it with the Python that Stockade is installed for: python benchmarks/run.py
"""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import stockade

STOCKADE = str(Path(sys.executable).with_name("stockade"))


def compare(name, target, turns, base, ours):
    times = [], []
    for turn in range(-3, turns):  # the first three warm the caches
        for side in (0, 1) if turn % 2 else (1, 0):
            began = time.perf_counter()
            (base, ours)[side]()
            if turn >= 0:
                times[side].append(time.perf_counter() - began)
    bare, confined = (statistics.median(each) * 1000 for each in times)
    ratio = confined / bare
    verdict = "" if target is None else f"{target:g} ({'met' if ratio <= target else 'MISSED'})"
    print(f"| {name} | {bare:.2f} | {confined:.2f} | {ratio:.2f} | {verdict} |", flush=True)
    return target is None or ratio <= target


def command(*argv, cwd=None, stderr=None):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": stderr}
    return lambda: subprocess.run(argv, cwd=cwd, check=True, **quiet)


def make_tree(top, files):
    text = "".join(f"line {n} of an ordinary source file, with some words in it\n" for n in range(140))
    for n in range(files):
        folder = top / f"d{n // 2500}" / f"d{n // 50}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"f{n}.txt").write_text(text + "needle\n" * (n % 1000 == 0))


def measure(tier, small, large):
    run = STOCKADE, "run", "-q", "--tier", tier, "--"
    grep = "grep", "-r", "needle", "."
    print(f"\n| {tier} tier | base, ms | Stockade, ms | ratio | target |\n|---|---|---|---|---|")
    start = command(*run, "true", cwd=small)
    python = command(sys.executable, "-c", "pass")
    met = [compare("`stockade run -q -- true` / `python -c pass`", 5, 60, python, start)]
    with stockade.Sandbox(stockade.Policy.profile("project", root=large).extend(tier=tier)) as box:
        met += [
            compare(
                '`box.run(["true"])` / `subprocess.run`',
                2,
                1000,
                lambda: subprocess.run(["true"], check=True),
                lambda: box.run(["true"], check=True),
            ),
            compare(
                "`grep -r` in a Sandbox / bare",
                1.15,
                15,
                command(*grep, cwd=large),
                lambda: box.run(grep, check=True, stdout=subprocess.DEVNULL),
            ),
        ]
    whole = command(*run, *grep, cwd=large)
    met.append(compare("`stockade run -- grep -r`, with start-up / bare", None, 15, command(*grep, cwd=large), whole))
    met.append(compare("start-up, large project / empty", 1.1, 40, start, command(*run, "true", cwd=large)))
    few = "grep", "-r", "needle", "d0"
    plain, traced = (
        command(*run[:-1], *flag, "--", *few, cwd=large, stderr=subprocess.DEVNULL) for flag in ([], ["--explain"])
    )
    compare("`grep -r` over 2,500 files, `--explain` / without", None, 9, plain, traced)
    if tier == "namespaces":
        script = f"{' '.join(run[:-1])} --review -- sh -c 'date +%N > new' && {STOCKADE} review apply"
        empty, full = (command("sh", "-c", script, cwd=top, stderr=subprocess.DEVNULL) for top in (small, large))
        met.append(compare("`--review` and `apply` of one file, large project / empty", 1.1, 15, empty, full))
    return all(met)


REMASK = """
import os, sys, time
for _ in sys.stdin:
    while os.access(".env", os.R_OK): pass
    print(time.monotonic(), flush=True)
"""


def remask(project):
    """How long a hidden file is readable after the host has saved it by rename."""
    (project / ".env").write_text("made up")
    waits = []
    with stockade.Sandbox(stockade.Policy.profile("project", root=project)) as box:
        argv = [os.path.realpath(sys.executable), "-c", REMASK]
        with box.popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as watcher:
            for _ in range(201):
                (project / "draft").write_text("made up")
                began = time.monotonic()
                (project / "draft").rename(project / ".env")
                print(file=watcher.stdin, flush=True)
                waits.append((float(watcher.stdout.readline()) - began) * 1000)
    median, worst = statistics.median(waits[1:]), max(waits[1:])  # the first includes Python's start
    print(f"\nA replaced .env is hidden again after {median:.1f} ms, at worst {worst:.1f} ms (target 100)")
    return worst <= 100


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000, help="in the large project, of 8 kB each")
    files = parser.parse_args().files
    machine = stockade.capabilities()
    print(f"Linux {machine['kernel']}, {os.cpu_count()} cores, Python {platform.python_version()}, {files:,} files")
    with tempfile.TemporaryDirectory() as top:
        home = Path(top)
        os.environ.update(HOME=top, XDG_STATE_HOME=f"{top}/.state", XDG_CONFIG_HOME=f"{top}/.config")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        (home / "small").mkdir()
        make_tree(home / "large", files)
        os.sync()
        tiers = [name for name, tier in machine["tiers"].items() if tier["available"]]
        results = [measure(tier, home / "small", home / "large") for tier in tiers]
        if "namespaces" in tiers:
            results.append(remask(home / "small"))
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
