"""For generated tables, models and records, each writer does what a statement for each record does."""

import random
import uuid
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from django.contrib.postgres.fields import ArrayField
from django.db import DatabaseError, connection, connections, models, transaction

from jobs.writers import Filtered, ModelWriter, SqlWriter, TableWriter
from tests.support.writing import model_of, sql, trigger, write
from tests.testapp.models.writers import Reversed

SEEDS = range(40)
TEXTS = ["a", "A", "b", "", "\\N", "t\tb", "q\"'", "{é}", "50%s", "NULL"]
NOON = datetime(2024, 6, 1, 12, tzinfo=UTC)

# Values that INSERT would round or cut are left out: the writers refuse those.
COLUMNS = {
    "smallint": [0, -1, 7, 40_000],
    "varchar(4)": [*TEXTS, "too long"],
    "char(4)": TEXTS,
    "numeric(5, 2)": [Decimal("1.5"), Decimal("-0.01"), 3, Decimal(1000)],
    "date": [date(2024, 2, 29), date(1999, 1, 1)],
    "boolean": [True, False],
}
POSTGRES_COLUMNS = COLUMNS | {
    "positive": [1, 2, 3, -1],
    "positive[]": [[1], [], [2, None], [-1]],
    "mood": ["ok", "sad", "unheard of"],
    "text[]": [TEXTS, []],
    "jsonb": ['{"a": 1}', '"x"', "{"],
    "timestamptz": [NOON, NOON + timedelta(microseconds=1)],
    "interval": [timedelta(days=-1, seconds=5), timedelta()],
    "inet": ["10.0.0.1", "::1", "nowhere"],
    "bytea": [b"", b"\0\\\xff"],
    "float8": [0.1, float("inf"), 1e-300],
    "text COLLATE caseless": TEXTS,
}
SURROUNDINGS = """
CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE TYPE mood AS ENUM ('ok', 'sad');
DO $$ BEGIN CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
EXCEPTION WHEN feature_not_supported THEN CREATE COLLATION caseless FROM "C"; END $$; -- For a build without ICU.
CREATE TABLE parent (n int PRIMARY KEY); INSERT INTO parent SELECT generate_series(0, 17);
CREATE TABLE log (place serial, what text); CREATE ROLE loader
"""
FEATURES = [
    "ALTER TABLE t ADD CHECK (n <> 3)",
    "ALTER TABLE t ADD CHECK (n <> 4) NOT VALID",
    "ALTER TABLE t ADD UNIQUE (n, c0)",
    "ALTER TABLE t ADD UNIQUE (n) DEFERRABLE",
    "CREATE UNIQUE INDEX ON t ((n / 2)) WHERE n > 9",
    "ALTER TABLE t ADD EXCLUDE (n WITH =) WHERE (n < 6)",
    "ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES parent",
    "ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES parent DEFERRABLE INITIALLY DEFERRED",
    "ALTER TABLE parent ENABLE ROW LEVEL SECURITY",
    "ALTER TABLE t ALTER n SET DEFAULT 5",
    "ALTER TABLE t ALTER n SET NOT NULL",
    "ALTER TABLE t ADD twice int GENERATED ALWAYS AS (n * 2) STORED CHECK (twice <> 16)",
    "CREATE TABLE child () INHERITS (t); INSERT INTO child (id, n) VALUES (2, 1)",
    "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY small ON t USING (true) WITH CHECK (n IS DISTINCT FROM 6)",
    "CREATE RULE notes AS ON INSERT TO t DO ALSO INSERT INTO log (what) VALUES (NEW.id)",
    "CREATE RULE ignores AS ON INSERT TO t WHERE NEW.n = 7 DO INSTEAD NOTHING",
    ("BEFORE INSERT OR UPDATE", "IF NEW.n = 9 THEN RETURN NULL; END IF"),
    ("BEFORE INSERT", "NEW.n = NEW.n + 1"),
    ("BEFORE INSERT OR UPDATE", "IF NEW.n = 11 THEN RAISE 'no'; END IF"),
    ("AFTER INSERT OR UPDATE", "INSERT INTO log (what) SELECT TG_OP || count(*) FROM t"),
]


class Hexed(models.TextField):
    def get_placeholder(self, value, compiler, connection):
        return "hex(%s)" if connection.vendor == "mysql" else "encode(convert_to(%s, 'utf8'), 'hex')"


class Cents(models.IntegerField):
    def get_prep_value(self, value):
        return None if value is None else int(value * 100)


FIELDS = [
    (lambda: models.CharField(max_length=4, null=True), [*TEXTS, "too long"]),
    (lambda: models.TextField(default="none"), TEXTS),
    (lambda: models.IntegerField(db_default=7), [1, 2]),
    (lambda: models.DecimalField(max_digits=5, decimal_places=2, null=True), [Decimal("1.5"), 3]),
    (lambda: models.DateTimeField(null=True), [NOON]),
    (lambda: models.DurationField(null=True), [timedelta(days=-1, seconds=5)]),
    (lambda: models.UUIDField(null=True), [uuid.UUID(int=1)]),
    (lambda: models.JSONField(null=True), [{"a": [1, None]}, "text", 0]),
    (lambda: models.BinaryField(null=True), [b"", b"\0\\\xff"]),
    (lambda: models.GenericIPAddressField(null=True), ["::ffff:0a0a:0a0a"]),
    (lambda: Reversed(max_length=4, null=True), TEXTS),
    (lambda: Hexed(null=True), TEXTS),
    (lambda: Cents(null=True), [Decimal("1.25"), 2]),
]
POSTGRES_FIELDS = [*FIELDS, (lambda: ArrayField(Reversed(max_length=9), null=True), [TEXTS, []])]


@contextmanager
def undone(using):
    with transaction.atomic(using):
        yield
        transaction.set_rollback(True, using)


def records_for(values, pick):
    """Ids repeat, and some records leave a field out."""
    records = [
        {"id": pick.randrange(1, 25), "n": pick.choice([None, *range(20)])}
        | {name: pick.choice([None, *options, *options]) for name, options in values.items()}
        for _ in range(30)
    ]
    if pick.random() < 0.3:
        for record in pick.sample(records, 8):
            del record["n"]
    return records


def add_features(pick):
    for number, feature in enumerate(pick.sample(FEATURES, pick.randrange(5))):
        if isinstance(feature, str):
            sql(feature)
        else:
            trigger(*feature, name=f"acts_{number}")
    sql("GRANT ALL ON ALL TABLES IN SCHEMA public TO loader; GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO loader")
    sql("SET LOCAL ROLE loader")


def contents(using):
    if using != "default":
        return sql("SELECT * FROM t ORDER BY id", using)
    return sql("SELECT t::text FROM t ORDER BY 1"), sql("SELECT what FROM log ORDER BY place")


def one_at_a_time(using, records, store):
    """`store` returns the server's count, or None for an update that finds no row."""
    bad, uncounted = [], []
    for index, record in enumerate(records):
        try:
            with transaction.atomic(using):
                count = store(record)
                if using == "default":
                    connection.check_constraints()
        except DatabaseError:
            count = None
        if not count:
            (bad if count is None else uncounted).append(index)
    return bad, uncounted


def compare(using, records, store, writer, size):
    with undone(using):
        bad, uncounted = one_at_a_time(using, records, store)
        expected = contents(using)
    with undone(using):
        refusals = write(writer, records, size)
        found = contents(using)

    filtered = [index for index, error in refusals.items() if isinstance(error, Filtered)]
    assert ([index for index in refusals if index not in filtered], found) == (bad, expected)
    # An update that a trigger drops is still written if the row has its values already.
    assert filtered == uncounted or (writer.may_update and set(filtered) < set(uncounted))
    return len(bad)


class Statements:
    def __init__(self, using):
        self.using = using
        self.has_rules = using == "default" and sql("SELECT relhasrules FROM pg_class WHERE relname = 't'")[0][0]

    def run(self, statement, values):
        with connections[self.using].cursor() as cursor:
            cursor.execute(statement, values)
            return cursor.rowcount

    def insert(self, record, rest=""):
        return self.run(
            f"INSERT INTO t ({', '.join(record)}) VALUES ({', '.join(f'%({name})s' for name in record)}) {rest}", record
        )

    def update(self, record):
        changes = ", ".join(f"{name} = %({name})s" for name in record if name != "id")
        count = self.run(f"UPDATE t SET {changes} WHERE id = %(id)s", record)
        return count or (0 if self.run("SELECT 1 FROM t WHERE id = %(id)s", record) else None)

    def upsert(self, record):
        if self.using == "default" and not self.has_rules:
            changes = ", ".join(f"{name} = excluded.{name}" for name in record if name != "id")
            return self.insert(record, f"ON CONFLICT (id) DO UPDATE SET {changes}")
        count = self.update(record)
        return self.insert(record) if count is None else count


@contextmanager
def generated(using, seed):
    """Leaves no table behind. MySQL cannot undo that."""
    if using == "default":
        with undone(using):
            sql(SURROUNDINGS)
            yield random.Random(seed)
    else:
        sql("DROP TABLE IF EXISTS t", using)
        yield random.Random(seed)


def test_tables_are_written_as_a_statement_for_each_record_writes_them(database, subtests):
    bad = 0
    for seed in SEEDS if database == "default" else SEEDS[:6]:
        with subtests.test(seed=seed), generated(database, seed) as pick:
            offered = POSTGRES_COLUMNS if database == "default" else COLUMNS
            types = {f"c{number}": kind for number, kind in enumerate(pick.sample(sorted(offered), 3))}
            columns = ", ".join(map(" ".join, types.items()))
            rules = "" if database == "default" else pick.choice(["", ", UNIQUE (n)", ", CHECK (n <> 3)"])
            sql(f"CREATE TABLE t (id int PRIMARY KEY, n int, {columns}{rules})", database)
            sql("INSERT INTO t (id, n) VALUES (1, 1), (5, 2), (6, 12), (7, 14), (8, 16)", database)
            if database == "default":
                add_features(pick)
            records = records_for({name: offered[kind] for name, kind in types.items()}, pick)
            whole, plain = [{"n": 0} | record for record in records], Statements(database)
            statement = "INSERT INTO t (id, n, c0, c1, c2) VALUES (:id, :n, :c0, :c1, :c2)"
            for given, store, writer in [
                (records, plain.insert, TableWriter("t", using=database)),
                (whole, plain.upsert, TableWriter("t", key="id", using=database)),
                (records, plain.update, TableWriter("t", update_only=True, using=database)),
                (whole, plain.insert, SqlWriter(statement, using=database)),
            ]:
                bad += compare(database, given, store, writer, pick.choice([7, 30]))
    assert bad > 100


def test_models_are_written_as_bulk_create_writes_each_record(database, subtests):
    for seed in SEEDS[:25] if database == "default" else SEEDS[:6]:
        with subtests.test(seed=seed), generated(database, seed) as pick:
            chosen = pick.sample(POSTGRES_FIELDS if database == "default" else FIELDS, 3)
            fields = {f"c{number}": make() for number, (make, _) in enumerate(chosen)}
            model = model_of({"n": models.IntegerField(null=True), **fields}, database)
            if database == "default":
                add_features(pick)
            records = records_for({f"c{number}": values for number, (_, values) in enumerate(chosen)}, pick)
            rows = model.objects.using(database)

            def create(record, rows=rows):
                counts = []

                def count(execute, statement, params, many, context):
                    execute(statement.partition(" RETURNING ")[0], params, many, context)
                    counts.append(context["cursor"].rowcount)
                    raise Counted

                with connections[database].execute_wrapper(count), suppress(Counted):
                    rows.bulk_create([rows.model(**record)])
                transaction.set_rollback(False, database)
                return counts[0]

            compare(database, records, create, ModelWriter(model, using=database), pick.choice([7, 30]))


class Counted(Exception):
    """Django would ask for the new row back, which a rule or a trigger may not give."""
