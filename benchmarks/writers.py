"""Time and peak memory of every writer and database reader, on many kinds of record, without the engine.

    python benchmarks/writers.py [--only insert,csv] [--records 10000] [--large 200000] [--cpu]

Each row of the table is a process of its own, on a throw-away PostgreSQL, with a commit for each chunk. Times include
opening and finishing, and leave out making the records. writer_cases.py has the rows, and writer_inputs.py the columns.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from harness import describe_machine, installation, print_heading, print_row

CASES = [sys.executable, str(Path(__file__).with_name("writer_cases.py"))]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", type=lambda text: text.split(","), metavar="NAMES", help="some of the rows")
    parser.add_argument("--records", type=int, default=10_000, help="of each kind")
    parser.add_argument("--large", type=int, default=200_000, help="customers in the large run")
    parser.add_argument("--cpu", action="store_true", help="count only Python's CPU time, as on a busy machine")
    options = parser.parse_args()
    with installation() as site:

        def ask(*arguments):
            environment = site.env | {"DJANGO_SETTINGS_MODULE": "batchadmin.settings"}
            return json.loads(subprocess.check_output([*CASES, *map(str, arguments)], env=environment))

        names = ask()
        if unknown := set(options.only or ()) - set(names):
            parser.error(f"There is no {', '.join(sorted(unknown))}. Choose from {', '.join(names)}.")
        print(describe_machine(site))
        print(
            f"Microseconds per record, on {options.records:,} records; large is {options.large:,} customers. "
            "Wide records and long text get a twentieth as many, and rows marked * a fifth of that."
        )
        for number, name in enumerate(options.only or names):
            cells = ask(name, options.records, options.large, "process_time" if options.cpu else "perf_counter")
            if not number:
                print_heading(*cells)
            print_row(*cells.values())


if __name__ == "__main__":
    main()
