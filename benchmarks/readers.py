"""Speed and peak memory of each file reader, on inputs of many shapes.

    python benchmarks/readers.py [--records 5000 50000] [--formats CSV XML] [--shapes customers "long text"]

Each format and shape is read and converted in a process of its own, from a small and a large generated file.
No database is involved.
"""

import argparse
import gc
import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import django
from django.conf import settings

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
settings.configure(INSTALLED_APPS=["batchadmin.examples"])
django.setup()

from reader_inputs import FORMATS, SHAPES  # noqa: E402

from jobs import BadRecord, InputFile  # noqa: E402
from jobs.definition.runtime import OpenContext  # noqa: E402

CHUNK = 1000


def measure(form: str, name: str, path: Path, count: int) -> tuple[float, float]:
    """Millions of cells per second of CPU, and the process's peak memory in MB."""
    shape = SHAPES[name]
    reader = FORMATS[form].reader(InputFile.at(path), shape.record, **FORMATS[form].options(shape))
    # As the engine does while a step runs.
    gc.freeze()
    gc.set_threshold(100_000)
    started, read, bad = time.process_time(), 0, 0
    with closing(reader):
        reader.open(None, OpenContext())
        while batch := reader.read(CHUNK):
            read += len(batch.records)
            bad += list(map(type, batch.records)).count(BadRecord)
    seconds = time.process_time() - started
    if (read, bad) != (count, int(count * shape.bad)):
        raise RuntimeError(f"{form}, {name}: read {read:,} of {count:,} records, and {bad:,} were bad")
    # Unlike getrusage, this leaves out what the parent process held.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return count * len(shape.names) / seconds / 1e6, int(peak) / 1024


def figures(form: str, name: str, sizes: list[int]) -> str:
    shape, results = SHAPES[name], []
    if shape.only and form not in shape.only:
        return ""
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn) as process:
        for size in sizes:
            path, count = Path(folder, str(size)), max(size // shape.weight // FORMATS[form].weight, 1)
            FORMATS[form].write(path, shape, map(shape.row, range(count)))
            results.append(process.submit(measure, form, name, path, count).result())
    speeds, peaks = zip(*results, strict=True)
    return "/".join(f"{speed:.1f}" for speed in speeds) + " (" + "/".join(f"{peak:.0f}" for peak in peaks) + ")"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--records", type=int, nargs="+", default=[5000, 50_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    arguments = parser.parse_args()
    sizes = sorted(arguments.records)
    print(f"Millions of cells per second of CPU (peak MB), at {' / '.join(f'{size:,}' for size in sizes)} records.")
    print("A record has 8 cells. 200 columns and long text have 1/25 as many records, and Excel 1/5.\n")
    print("| Input |", " | ".join(arguments.formats), "|")
    print("|---" * (len(arguments.formats) + 1) + "|")
    for name in arguments.shapes:
        print(f"| {name} |", " | ".join(figures(form, name, sizes) for form in arguments.formats), "|", flush=True)


if __name__ == "__main__":
    main()
