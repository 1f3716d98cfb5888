"""Prints the tables of docs/benchmarks.md. Run it through scripts/bench, on a quiet machine."""

import argparse

import accuracy
import jobs
import kernels
import large
import latency
import rounding
import vendors
from models import FOLDER

TABLES = {
    "accuracy": accuracy.table,
    "vendors": vendors.table,
    "jobs": jobs.table,
    "rounding": rounding.table,
    "latency": latency.table,
    "kernels": kernels.table,
}
ON_REQUEST = {"large": large.table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TABLES | ON_REQUEST, action="append")
    names = parser.parse_args().only or TABLES
    FOLDER.mkdir(parents=True, exist_ok=True)
    # The peers print as they work, so the tables come last.
    for heading, *rows in [list((TABLES | ON_REQUEST)[name]()) for name in names]:
        lines = [heading, ["---"] * len(heading), *rows]
        print("", *(f"| {' | '.join(line)} |" for line in lines), sep="\n")


if __name__ == "__main__":
    main()
