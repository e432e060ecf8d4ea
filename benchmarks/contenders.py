"""The work that compare.py times. Each run starts from the same table, and its result is checked against the file."""

import csv
import hashlib
import io

from harness import CUSTOMERS, Timing, empty, output_digest, time_job, time_raw_copy, write_customers


def checksum(site):
    """Of every value in the table, whatever the order of its rows."""
    return site.sql(f"SELECT count(*), sum(hashtextextended(customer::text, 0)) FROM {CUSTOMERS} customer")[0]


def fill(site, path):
    site.sql(f"TRUNCATE {CUSTOMERS}")
    time_raw_copy(site, path)
    site.sql(f"VACUUM ANALYZE {CUSTOMERS}")
    site.sql("CHECKPOINT")


class Load:
    """A file into the table, which is empty or holds the file `over`. Of two records with one key, the first stays."""

    def __init__(self, site, name, records, over=None, **options):
        self.site, self.records, self.over = site, records, over
        self.path = write_customers(site.cwd / f"{name}.csv", records, **options)
        self.repeated_keys = []
        seen, kept = bytearray(records + 1), site.cwd / "kept.csv"
        with self.path.open() as source, kept.open("w") as target:
            target.write(next(source))
            for line in source:
                if seen[key := int(line.partition(",")[0])]:
                    self.repeated_keys.append(key)
                else:
                    seen[key] = True
                    target.write(line)
        site.sql(f"TRUNCATE {CUSTOMERS}")
        time_raw_copy(site, kept)
        self.checksum = checksum(site)

    def by_batchadmin(self, job):
        self._prepare()
        timing = time_job(self.site, "run", job, f"source={self.path}", "--new")
        skipped = []
        if timing.document["open_skips"]:
            rejects = self.site.run("job", "skips", timing.document["id"]).stdout
            skipped = [int(row["id"]) for row in csv.DictReader(io.StringIO(rejects))]
        return self._checked(job, timing, skipped)

    def by_spring(self, spring, job, chunk_size):
        self._prepare()
        timing = spring.time_job(job, self.path, chunk_size)
        return self._checked("Spring Batch", timing, spring.take_skipped_keys())

    def by_copy(self):
        self._prepare()
        seconds = time_raw_copy(self.site, self.path)
        return self._checked("COPY", Timing(seconds, seconds, 0, {}), [])

    def _prepare(self):
        if self.over:
            fill(self.site, self.over)
        else:
            empty(self.site, CUSTOMERS)

    def _checked(self, who, timing, skipped):
        assert checksum(self.site) == self.checksum, f"{who} left other rows than {self.path.name} has."
        assert sorted(skipped) == sorted(self.repeated_keys), f"{who} stored other skips than {self.path.name} has."
        return timing


class Export:
    """The table to CSV, which has to give the bytes of the file that filled it."""

    def __init__(self, site, path):
        self.site, self.digest = site, file_digest(path)
        fill(site, path)

    def by_batchadmin(self, *parameters):
        timing = time_job(self.site, "run", "export", *parameters, "--new")
        assert output_digest(self.site, timing, "customers.csv") == self.digest, "batchadmin exported other bytes."
        return timing

    def by_spring(self, spring, chunk_size):
        target = self.site.cwd / "exported.csv"
        timing = spring.time_job("export", target, chunk_size)
        assert file_digest(target) == self.digest, "Spring Batch exported other bytes."
        target.unlink()
        return timing


def file_digest(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
