"""Times `hosttune lint` as a whole process: `python -m tests.bench.lint`. Exits 1 over budget."""

import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hosttune.advice.lint.limits import MOST_TOKENS

FILES = 10_000
FILES_BUDGET_SECONDS = 5
# Short enough that the densest line is read whole: one that is cut off would look linear.
LINE_BYTES = 400_000
GROWTH = 4
# Linear time gives 4, and quadratic time 16.
RATIO_BUDGET = 6

# name: (first lines, a part that is repeated, a line with a finding)
ORDINARY = {
    "run.sh": ("#!/bin/sh\n", 'cp "$src/a{n}" "$out" && echo done\n', "taskset -c 0-3 make\n"),
    "ci.yml": ("steps:\n", "  - name: Step {n}\n    run: make t{n}\n", "  - run: taskset 3 make\n"),
    "rules.mk": ("CC ?= gcc\n", "t{n}: t{n}.c\n\t$(CC) -o $@ $<\n", "\tnumactl -C 1 app\n"),
    "Dockerfile": ("FROM debian\n", "RUN apt-get install -y p{n}\n", "CMD taskset -c 1 app\n"),
    "app.service": ("[Service]\n", "Environment=NAME{n}=value\n", "CPUAffinity=0 1\n"),
    "settings.cfg": ("[main]\n", "option{n} = some value\n", ""),
    "module.py": ("import os\n", "def f{n}(x):\n    return os.stat(x)\n", ""),
    "page.md": ("# Title\n", "A sentence, number {n} of the page.\n", ""),
}
# name: (start, a part that is repeated to the full length)
LONG_LINES = {
    "one-word.sh": ("taskset -c 0-3 ", "a"),
    "one-list.sh": ("taskset -c 0", ",1"),
    "many-words.sh": ("", "taskset "),
    "many-commands.sh": ("", 'C=$(cat lane); docker run --cpuset-cpus="$C" image; '),
    "open-brackets.sh": ("taskset -c ", '"$(a ${b {{ c '),
    "flow.yml": ("command: [taskset", ", 'some argument'"),
    "nested.yml": ("cpuset: ", "["),
    "recipe.mk": ("all: ; taskset ", "$(A) b: "),
    "exec.service": ("ExecStart=/bin/taskset ", "-c argument "),
    "table.sh": ("taskset -c ${t[$1]} a; ", "t[$k]=1; t=(1 2); read t; "),
    "guest.xml": ("<domain>", "<vcpupin vcpu='0' a "),
    "clock.rules": ('KERNEL=="cpu0"', ', ATTR{a}="1", RUN+="a b"'),
    "tuned.conf": ("[cpu]\nboost=", "${f:cpulist_invert:"),
}


# name: (start, a part that is repeated, bytes)
HOSTILE = {
    "list.yml": ("- cpuset: 0-3\n", "- item\n", 10_000_000),
    "dense.yml": ("- cpuset: 0-3\n", "- a\n", 8_000_000),
    "dense.sh": ("taskset 1 a\n", "a;", 8_000_000),
    "findings.sh": ("", "taskset 1 a\n", 500_000),
    "strides.sh": ("", "taskset -c 0-8000:2 a\n", 100_000),
    "empty-lines.sh": ("taskset 1 a # hosttune: allow\n", "\n", 8_000_000),
    "spaces.service": ("CPUAffinity=1\n", " ", 8_000_000),
    "fewer-spaces.service": ("CPUAffinity=1\n", " ", 1_000_000),
    "arrays.toml": ("cpuset = [", '"a",', 8_000_000),
    "quotes.env": ("taskset\n", "A='\n\"`", 8_000_000),
    ".gitignore": ("", "*a*a*a*a*b*\n", 1_000_000),
}
HOSTILE_BUDGET_SECONDS = 50  # what the time limit gives ten files
HOSTILE_BUDGET_MIB = 1024


def lint(path, *, may_skip=False):
    """Seconds taken, and the number of findings."""
    start = time.perf_counter()
    result = subprocess.run([sys.executable, "-m", "hosttune", "lint", path], capture_output=True)
    errors = [
        line
        for line in result.stderr.splitlines()
        if not (may_skip and line.startswith(b"warning: skipped"))
    ]
    if result.returncode not in ((0, 1, 3) if may_skip else (0, 1)) or errors:
        sys.exit(f"lint failed on {path}: {result.stderr.decode()}")
    return time.perf_counter() - start, result.stdout.count(b"\n")


def ordinary_files(root):
    chance = random.Random(1)
    (root / ".gitignore").write_text("*.o\n*.pyc\n/build/\n.venv/\nnode_modules/\n!keep.o\n")
    planted = size = 0
    for index in range(FILES):
        name, (start, part, finding) = list(ORDINARY.items())[index % len(ORDINARY)]
        text = start + "".join(part.format(n=n) for n in range(chance.randint(10, 150)))
        if finding and chance.random() < 0.02:
            text += finding
            planted += 1
        path = root / f"area{index // 400}" / f"part{index // len(ORDINARY)}" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        size += path.write_text(text)
    seconds, found = sorted(lint(root) for _ in range(3))[1]
    print(
        f"{FILES:,} files, {size / 1e6:.0f} MB: {seconds:.2f} s (median of 3; budget "
        f"{FILES_BUDGET_SECONDS} s), {found} of {planted} findings"
    )
    return seconds < FILES_BUDGET_SECONDS and found == planted


def long_line(root, name, start, part):
    times = []
    for length in (LINE_BYTES // GROWTH, LINE_BYTES):
        end = "]" if name == "flow.yml" else ""
        (root / name).write_text(start + part * (length // len(part)) + end)
        times.append(lint(root / name, may_skip=name == "nested.yml")[0])
    ratio = times[1] / times[0]
    print(
        f"{LINE_BYTES // 1000} kB line, {name}: {times[1]:.2f} s, {ratio:.1f} times a quarter of it"
    )
    return ratio < RATIO_BUDGET


def hostile_files(root, most_tokens):
    root.mkdir()
    for name, (start, part, size) in HOSTILE.items():
        tokens = len(re.findall(r"\w+|[^ ]", part)) or 1 / size
        (root / name).write_text(start + part * int(min(size // len(part), most_tokens // tokens)))
    before = os.times()
    seconds, _ = lint(root, may_skip=True)
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    mib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024
    print(
        f"{len(HOSTILE)} hostile files, {root.name}: {seconds:.1f} s, {cpu:.1f} s of CPU, {mib} MiB"
    )
    return seconds < HOSTILE_BUDGET_SECONDS and mib < HOSTILE_BUDGET_MIB


def main():
    with tempfile.TemporaryDirectory() as folder:
        within = [ordinary_files(Path(folder)), hostile_files(Path(folder, "whole"), sys.maxsize)]
        # A file over the limit is skipped, so the worst is one just under it.
        within.append(hostile_files(Path(folder, "cut to the limit"), MOST_TOKENS - 100))
        within += [long_line(Path(folder), name, *line) for name, line in LONG_LINES.items()]
    print("within budget" if all(within) else f"over budget (for a line: {RATIO_BUDGET} times)")
    return 0 if all(within) else 1


if __name__ == "__main__":
    sys.exit(main())
