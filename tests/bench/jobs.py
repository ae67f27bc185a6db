"""Times `hosttune jobs` as a whole process: `python -m tests.bench.jobs`. Exits 1 over budget."""

import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path

from tests.bench.figures import Figures

JOBS = 100_000
BUDGET_SECONDS = 5
BUDGET_MB = 300
PAGE = 100
JOBS_IN_A_FILE = 10_000  # 25 MB
KINDS = 20  # each is a matrix of five
LIMIT_MINUTES = 20
TIMEOUT_EVERY = 997
STEPS = [
    "Set up job",
    "Run actions/checkout@v4",
    "Set up the toolchain",
    "Restore the cache",
    "Install dependencies",
    "Run the tests 🧪",
    "Upload the report",
    "Post Restore the cache",
    "Post Run actions/checkout@v4",
    "Complete job",
]
API = "https://api.github.com/repos/example-org/example-project"


def stamp(seconds):
    return f"{(datetime(2026, 1, 1) + timedelta(seconds=seconds)).isoformat()}Z"


def github_jobs():
    """With every field that GitHub's REST API gives."""
    chance = random.Random(1)
    for index in range(JOBS):
        job_id, run_id, start = 50_000_000_000 + index, 17_000_000_000 + index // PAGE, index * 30
        seconds, conclusion = chance.randint(40, 340), "success"
        if index % TIMEOUT_EVERY == 0:
            seconds, conclusion = LIMIT_MINUTES * 60 + chance.randint(0, 9), "cancelled"
        elif chance.random() < 0.05:
            seconds, conclusion = chance.randint(5, 50), "failure"
        marks = [stamp(start + seconds * n // len(STEPS)) for n in range(len(STEPS) + 1)]
        page = f"https://github.com/example-org/example-project/actions/runs/{run_id}"
        yield {
            "id": job_id,
            "run_id": run_id,
            "workflow_name": "CI",
            "head_branch": "main",
            "run_url": f"{API}/actions/runs/{run_id}",
            "run_attempt": 1,
            "node_id": f"CR_kwDO{chance.getrandbits(72):018x}",
            "head_sha": f"{chance.getrandbits(160):040x}",
            "url": f"{API}/actions/jobs/{job_id}",
            "html_url": f"{page}/job/{job_id}",
            "status": "completed",
            "conclusion": conclusion,
            "created_at": stamp(start - 3),
            "started_at": marks[0],
            "completed_at": marks[-1],
            "name": f"suite{index % KINDS} (3.{10 + index // KINDS % 5})",
            "steps": [
                {
                    "name": name,
                    "status": "completed",
                    "conclusion": "success",
                    "number": n + 1,
                    "started_at": marks[n],
                    "completed_at": marks[n + 1],
                }
                for n, name in enumerate(STEPS)
            ],
            "check_run_url": f"{API}/check-runs/{job_id}",
            "labels": ["self-hosted", "linux", "x64"],
            "runner_id": 21,
            "runner_name": "workstation-1",
            "runner_group_id": 1,
            "runner_group_name": "Default",
        }


def write_listings(folder):
    """A piece at a time, because a child's peak memory starts at its parent's."""
    remaining = github_jobs()
    with open(folder / "table.csv", "w") as table:
        rows = csv.writer(table)
        rows.writerow(["name", "started", "finished", "status"])
        for number in range(JOBS // PAGE):
            jobs = [*islice(remaining, PAGE)]
            page = {"total_count": PAGE, "jobs": jobs}
            with open(folder / f"pages{number * PAGE // JOBS_IN_A_FILE}.json", "a") as file:
                file.write(json.dumps(page, ensure_ascii=False, separators=(",", ":")))
            fields = ("name", "started_at", "completed_at", "conclusion")
            rows.writerows([job[field] for field in fields] for job in jobs)
    job = f"    timeout-minutes: {LIMIT_MINUTES}\n    strategy: {{matrix: {{python: [3.10]}}}}\n"
    jobs = "".join(f"  suite{kind}:\n{job}" for kind in range(KINDS))
    (folder / "ci.yml").write_text(f"name: CI\njobs:\n{jobs}")


def measure(listings):
    """Seconds on the clock, seconds of CPU, and peak megabytes."""
    words = ["jobs", *listings, "--workflows", listings[0].parent, "--split", stamp(JOBS * 15)]
    start = time.perf_counter()
    command = [sys.executable, "-m", "hosttune", *words, "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        usage = os.wait4(child.pid, 0)[2]
    seconds = time.perf_counter() - start
    result = json.loads(output)
    counts = result["runs"], sum(job["at_limit"] for job in result["jobs"])
    if counts != (JOBS, len(range(0, JOBS, TIMEOUT_EVERY))):
        sys.exit(f"wrong counts of runs and timeouts in {listings[0].name}: {counts}")
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main():
    figures = Figures()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_listings(folder)
        for pattern in ("pages*.json", "table.csv"):
            listings = sorted(folder.glob(pattern))
            seconds, cpu, megabytes = sorted(measure(listings) for _ in range(3))[1]
            size = sum(listing.stat().st_size for listing in listings)
            what = f"{JOBS:,} jobs in {pattern} ({size / 1e6:.0f} MB)"
            figures.add(f"{what}, seconds", seconds, BUDGET_SECONDS, f"with {cpu:.2f} s of CPU")
            figures.add(f"{what}, peak MB", megabytes, BUDGET_MB)
    figures.exit()


if __name__ == "__main__":
    main()
