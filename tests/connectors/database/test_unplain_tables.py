"""PostgreSQL tables and fields for which COPY or a bulk check would not give what INSERT gives."""

from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from django.contrib.postgres.fields import ArrayField
from django.db import connection, models
from django.db.backends.postgresql.base import ServerBindingCursor
from django.db.models.functions import Upper

from jobs import Job, Pipeline, chunked
from jobs.definition.errors import DefinitionError, JobError
from jobs.definition.runtime import OpenContext
from jobs.readers import SqlReader
from jobs.testing import run_job
from jobs.writers import Chunk, CompositeWriter, CsvWriter, Filtered, ModelWriter, SqlWriter, TableWriter
from tests.console.support import document, signed_in
from tests.support.defining import counts
from tests.support.writing import fields, model_of, sql, trigger, write
from tests.testapp.models.writers import Article, Reversed

pytestmark = pytest.mark.django_db

INSERTS = {
    "table": lambda: TableWriter("t"),
    "upsert": lambda: TableWriter("t", key="id"),
    "sql": lambda: SqlWriter("INSERT INTO t (id, n) VALUES (:id, :n)"),
}
inserts = pytest.mark.parametrize("make", INSERTS.values(), ids=INSERTS)


def numbered(*numbers):
    return [{"id": place, "n": number} for place, number in enumerate(numbers)]


def stored(table="t"):
    return sql(f"SELECT * FROM {table} ORDER BY 1")


def kinds(refusals):
    return {index: "filtered" if isinstance(error, Filtered) else "bad" for index, error in refusals.items()}


def run(records, make, **options):
    class Load(Job, name="load"):
        @chunked(**options)
        def load(self):
            return Pipeline(reader=records, writer=make(self))

    return run_job(Load)


@pytest.fixture
def t():
    sql("CREATE TABLE t (id int PRIMARY KEY, n int)")


class Sealed(models.TextField):
    def get_placeholder(self, value, compiler, connection):
        return "encode(convert_to(%s, 'utf8'), 'base64')"


class Shouted(models.TextField):
    def get_db_prep_save(self, value, connection):
        return Upper(models.Value(value))


class NeverNull(models.TextField):
    def get_prep_value(self, value):
        return "none" if value is None else value


@pytest.mark.parametrize("options", [{}, {"key": "id"}, {"update_only": True}], ids=str)
@pytest.mark.parametrize(
    ("field", "given", "expected"), [(Sealed, "secret", "c2VjcmV0"), (Shouted, "a%s", "A%S"), (NeverNull, None, "none")]
)
def test_a_custom_field_stores_what_django_would(field, given, expected, options):
    model = model_of({"value": field()})
    if options:
        sql("INSERT INTO t VALUES (1, 'old')")

    assert write(ModelWriter(model, **options), [{"id": 1, "value": given}]) == {}
    assert stored() == [(1, expected)]


@pytest.mark.parametrize(
    ("field", "method"),
    [
        (Sealed(), "t is written by an INSERT for each record, because the field value needs Django's own SQL."),
        (Reversed(max_length=3), "t is written by COPY, because it and its fields are plain."),
    ],
)
def test_the_writer_says_which_way_it_took_and_why(field, method):
    write(writer := ModelWriter(model_of({"value": field})), [{"value": "abc"}])

    assert writer.method == method


def test_a_model_whose_column_has_another_type_stores_what_django_would():
    model = model_of({"at": models.DateTimeField()})
    sql("ALTER TABLE t ALTER at TYPE timestamp")
    moment = datetime(2024, 6, 1, 12, tzinfo=ZoneInfo("Europe/Paris"))
    model.objects.create(id=1, at=moment)

    write(ModelWriter(model), [{"id": 2, "at": moment}])

    assert stored() == [(1, datetime(2024, 6, 1, 10)), (2, datetime(2024, 6, 1, 10))]


@inserts
def test_a_rule_acts_for_each_record(t, make):
    sql("CREATE TABLE total (n int); INSERT INTO total VALUES (0)")
    sql("CREATE RULE adds AS ON INSERT TO t DO ALSO UPDATE total SET n = total.n + NEW.n")

    assert write(make(), numbered(1, 2, 4)) == {}
    assert (len(stored()), stored("total")) == (3, [(7,)])


def test_a_rule_may_send_the_rows_elsewhere(t):
    sql("CREATE TABLE other (LIKE t); CREATE RULE moves AS ON INSERT TO t DO INSTEAD INSERT INTO other SELECT NEW.*")

    assert write(TableWriter("t"), numbered(1, 2)) == {}
    assert (stored(), stored("other")) == ([], [(0, 1), (1, 2)])


@inserts
def test_a_row_that_a_trigger_drops_is_filtered_and_the_triggers_own_work_stays(t, make):
    sql("CREATE TABLE dropped (n int)")
    trigger("BEFORE INSERT", "IF NEW.n = 2 THEN INSERT INTO dropped VALUES (2); RETURN NULL; END IF")

    done = run(numbered(1, 2, 3), lambda job: make())

    assert (done.status, counts(done.steps["load"])) == ("COMPLETED", (3, 2, 1, 0))
    assert (stored(), stored("dropped")) == ([(0, 1), (2, 3)], [(2,)])


def test_the_steps_page_says_how_it_wrote(t):
    trigger("BEFORE INSERT", "NULL")
    done = run(numbered(1), lambda job: TableWriter("t"))

    page = document(signed_in("Operator").get(f"/executions/{done.execution.pk}/steps/load/"))

    assert "t is written by an INSERT for each record, because it has the trigger acts." in page.text_content()


def test_a_record_is_written_if_any_of_several_writers_stores_it(t):
    trigger("BEFORE INSERT", "IF NEW.n = 2 THEN RETURN NULL; END IF")

    done = run(numbered(1, 2), lambda job: CompositeWriter(TableWriter("t"), CsvWriter(job.output("all.csv"))))

    assert (counts(done.steps["load"]), done.output("all.csv").split()) == ((2, 2, 0, 0), [b"id,n", b"0,1", b"1,2"])
    assert kinds(write(CompositeWriter(TableWriter("t"), TableWriter("t")), [{"id": 5, "n": 2}])) == {0: "filtered"}


@pytest.mark.parametrize(
    "statement",
    ["INSERT INTO t VALUES (:id, :n) ON CONFLICT DO NOTHING", "UPDATE t SET n = :n WHERE id = :id + 1"],
)
def test_a_statement_that_counts_no_row_is_not_written(t, statement):
    sql("INSERT INTO t VALUES (1, 0)")

    assert kinds(write(SqlWriter(statement, missing_ok=True), numbered(5, 6))) == {1: "filtered"}


def test_a_trigger_that_appears_while_the_step_runs_fails_it(t):
    writer = TableWriter("t")
    writer.open(OpenContext())
    trigger("BEFORE INSERT", "RETURN NULL")

    with pytest.raises(JobError, match="took 0 of 2 rows"):
        writer.write(Chunk(numbered(1, 2)))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: TableWriter("t", update_only=True), {2: "filtered", 3: "bad"}),
        (lambda: TableWriter("t", key="id"), {2: "filtered"}),
        (lambda: SqlWriter("UPDATE t AS a SET n = :n WHERE a.id = :id"), {0: "filtered", 2: "filtered", 3: "bad"}),
    ],
)
def test_an_update_that_a_trigger_drops_is_not_taken_for_a_missing_row(t, make, expected):
    sql("INSERT INTO t VALUES (0, 1), (1, 1), (2, 1)")
    sql("CREATE TRIGGER same BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()")
    trigger("BEFORE UPDATE", "IF NEW.n = 9 THEN RETURN NULL; END IF")

    assert kinds(write(make(), numbered(1, 2, 9, 4))) == expected
    assert stored()[:3] == [(0, 1), (1, 2), (2, 1)]


AS_LOADER = "CREATE ROLE loader; GRANT ALL ON t TO loader; {}; SET LOCAL ROLE loader"
PARENT = "CREATE TABLE parent (n int PRIMARY KEY); INSERT INTO parent VALUES (1), (2); "
REFERS = PARENT + "ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES parent; "
UNSEEN = {
    "a parent under row security": REFERS
    + AS_LOADER.format("GRANT SELECT ON parent TO loader; ALTER TABLE parent ENABLE ROW LEVEL SECURITY"),
    "no SELECT on the parent": REFERS + AS_LOADER.format("SELECT"),
    "no SELECT on the table": AS_LOADER.format("REVOKE SELECT ON t FROM loader"),
    "a child table": "CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (1, 0)",
    "a foreign key that is turned off": "CREATE TABLE parent (n int PRIMARY KEY); "
    "ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES parent; ALTER TABLE t DISABLE TRIGGER ALL",
    "18: a check that is not enforced": "ALTER TABLE t ADD CHECK (n > 5) NOT ENFORCED",
    "18: a key over a period": "CREATE TABLE parent (n int4range, during int4range, "
    "PRIMARY KEY (n, during WITHOUT OVERLAPS)); INSERT INTO parent VALUES ('[1,2)', '[0,5)'), ('[1,2)', '[5,9)'); "
    "ALTER TABLE t ADD kind int4range, ADD during int4range, "
    "ADD FOREIGN KEY (kind, PERIOD during) REFERENCES parent (n, PERIOD during)",
}


@pytest.mark.parametrize("name", UNSEEN)
def test_one_duplicate_costs_no_valid_row(t, name):
    if name.startswith("18") and connection.pg_version < 180000:
        pytest.skip("It needs PostgreSQL 18.")
    sql(UNSEEN[name])
    more = {"kind": "[1,2)", "during": "[2,7)"} if "period" in name else {}

    assert list(write(TableWriter("t"), [{"id": n, "n": 1, **more} for n in (0, 1, 1, 2)])) == [2]


def test_row_security_refuses_single_rows(t):
    sql(AS_LOADER.format("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY small ON t USING (n < 5)"))

    assert kinds(write(TableWriter("t"), numbered(1, 9, 2))) == {1: "bad"}


@inserts
@pytest.mark.parametrize("size", [2, 3])
def test_a_deferred_trigger_over_groups_of_rows_costs_only_the_bad_group(t, make, size):
    check = f"IF (SELECT sum(n) FROM t WHERE id / {size} = NEW.id / {size}) <> 0 THEN RAISE 'unbalanced'; END IF"
    trigger("AFTER INSERT", check, deferred=True)
    amounts = [*[1] * (size - 1), 1 - size] * 50
    amounts[size * 20] = 7

    assert list(write(make(), numbered(*amounts))) == list(range(size * 20, size * 21))
    assert len(stored()) == size * 49


def test_a_bad_value_does_not_part_a_row_from_the_later_one_that_it_refers_to():
    sql("CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES t, address inet)")
    records = [{"id": n, "parent": min(n + 1, 5), "address": None} for n in range(6)]

    assert list(write(TableWriter("t"), [*records, {"id": 9, "parent": 5, "address": "nowhere"}])) == [6]


def test_an_array_of_a_domain_keeps_the_domains_limits():
    sql("CREATE DOMAIN amount AS numeric(8, 2); CREATE TABLE t (amounts amount[])")

    assert fields(write(TableWriter("t"), [{"amounts": [Decimal(text)]} for text in ("1.01", "1.005")])) == {
        1: "amounts"
    }


def test_a_sequence_that_its_column_does_not_own_moves_past_explicit_ids():
    sql("CREATE SEQUENCE ids; CREATE TABLE t (id int PRIMARY KEY DEFAULT nextval('ids'))")

    write(TableWriter("t"), [{"id": 7}])

    assert sql("INSERT INTO t DEFAULT VALUES RETURNING id") == [(8,)]


def test_a_deferrable_key_takes_upserts_and_names_its_duplicates():
    sql("CREATE TABLE t (id int UNIQUE DEFERRABLE INITIALLY DEFERRED, n int)")

    assert write(TableWriter("t", key="id"), [*numbered(1, 2), {"id": 0, "n": 3}]) == {}
    assert fields(write(TableWriter("t"), [{"id": 5}, {"id": 0}])) == {1: "id"}
    assert stored() == [(0, 3), (1, 2), (5, None)]


@pytest.mark.parametrize("make", [ModelWriter, lambda model: TableWriter("t")])
def test_a_name_that_postgresql_cuts_is_still_its_column(make):
    name = "é" * 40
    model = model_of({name: models.IntegerField()})

    assert write(make(model), [{"id": 1, name: 5}]) == {}
    assert stored() == [(1, 5)]


def test_many_upserts_of_one_key_leave_no_savepoint_open(t):
    writer = TableWriter("t", key="id")
    writer.open(OpenContext())

    writer.write(Chunk({"id": 1, "n": n} for n in range(100)))

    assert stored() == [(1, 99)]
    assert sql("SELECT count(*) FROM pg_locks WHERE locktype = 'transactionid' AND pid = pg_backend_pid()") == [(1,)]


def test_an_update_of_a_unique_column_goes_in_the_records_order(t):
    sql("CREATE UNIQUE INDEX ON t (n); INSERT INTO t VALUES (0, 1), (1, 2)")

    assert list(write(TableWriter("t", update_only=True), [{"id": 1, "n": 1}, {"id": 0, "n": 3}])) == [0]


@pytest.mark.parametrize("kind", ["json", "jsonb"])
def test_json_that_sql_reads_is_stored_as_json(kind):
    documents = ['{"a": 1}', '"text"', "[1.5]"]
    query = f"SELECT code::text, notes::{kind} FROM unnest(:given::text[]) WITH ORDINALITY given (notes, code)"

    done = run(SqlReader(query, key="code", params={"given": documents}), lambda job: ModelWriter(Article))

    assert done.status == "COMPLETED"
    assert list(Article.objects.order_by("code").values_list("notes", flat=True)) == [{"a": 1}, "text", [1.5]]


def test_json_that_sql_reads_is_stored_as_json_by_a_custom_field_too():
    class Document(models.JSONField):
        def get_prep_value(self, value):
            return super().get_prep_value(value)

    model = model_of({"value": Document()})

    run(SqlReader("""SELECT 1 AS id, '{"a": 1}'::jsonb AS value""", key="id"), lambda job: ModelWriter(model))

    assert model.objects.get().value == {"a": 1}


@pytest.mark.parametrize("options", [{}, {"key": "id"}], ids=str)
def test_a_trigger_judges_rows_together_whose_records_have_different_fields(options):
    sql("CREATE TABLE t (id serial PRIMARY KEY, debit int DEFAULT 0, credit int DEFAULT 0)")
    check = "IF (SELECT sum(debit - credit) FROM t WHERE id / 2 = NEW.id / 2) <> 0 THEN RAISE 'unbalanced'; END IF"
    trigger("AFTER INSERT", check, deferred=True)
    records = [{"id": n, "credit" if n % 2 else "debit": 7 if n == 4 else 1} for n in range(10)]

    assert list(write(TableWriter("t", **options), records)) == [4, 5]
    assert [row[0] for row in stored()] == [0, 1, 2, 3, 6, 7, 8, 9]
    assert sql("SELECT nextval('t_id_seq')") == [(10,)]


def test_a_record_that_only_a_with_stores_is_written(t):
    sql("INSERT INTO t VALUES (0, 0)")
    statement = (
        "WITH changed AS (UPDATE t SET n = :n WHERE id = :id RETURNING id) "
        "INSERT INTO t SELECT :id, :n WHERE NOT EXISTS (SELECT 1 FROM changed)"
    )

    assert write(SqlWriter(statement), numbered(5, 6)) == {}
    assert stored() == [(0, 5), (1, 6)]


def test_a_record_that_finds_no_row_leaves_nothing_of_its_with(t):
    sql("CREATE TABLE audit (id int); INSERT INTO t VALUES (1, 0)")
    statement = "WITH noted AS (INSERT INTO audit VALUES (:id)) UPDATE t SET n = :n WHERE id = :id"

    assert kinds(write(SqlWriter(statement), numbered(5, 6))) == {0: "bad"}
    assert (stored(), stored("audit")) == ([(1, 6)], [(1,)])


def test_a_bad_row_puts_no_warning_of_the_drivers_in_the_log(t, caplog):
    records = [{"id": n, "n": n} for n in (1, *range(1, 1999))]

    assert list(write(SqlWriter("INSERT INTO t VALUES (:id, :n); -- the end"), records)) == [1]
    assert (caplog.messages, len(stored())) == ([], 1998)


def test_two_statements_are_refused_with_the_cure():
    with pytest.raises(DefinitionError, match="CompositeWriter"):
        SqlWriter("INSERT INTO t VALUES (:id, ';'); COMMIT")


@inserts
def test_a_project_may_bind_its_parameters_on_the_server(t, make, monkeypatch):
    trigger("BEFORE INSERT", "NEW.n = NEW.n + 1")
    monkeypatch.setattr(connection.connection, "cursor_factory", ServerBindingCursor)

    assert write(make(), numbered(1, 2)) == {}
    assert stored() == [(0, 2), (1, 3)]


def test_an_array_of_text_or_whole_numbers_is_copied_and_nothing_in_it_is_cut():
    model = model_of({"tags": ArrayField(models.CharField(max_length=4)), "sizes": ArrayField(models.IntegerField())})
    tags = ['a"\\,', "NULL", None, "", "\t{}"]
    records = [{"tags": tags, "sizes": [1, None]}, {"tags": ["seven"], "sizes": []}, {"tags": [], "sizes": [1.5]}]

    assert fields(write(writer := ModelWriter(model), records)) == {1: "tags", 2: "sizes"}
    assert (list(model.objects.values("tags", "sizes")), "by COPY" in writer.method) == (records[:1], True)


def test_a_dropped_update_counts_as_written_if_only_padding_differs():
    sql("CREATE TABLE t (id int PRIMARY KEY, code char(3)); INSERT INTO t VALUES (1, 'a')")
    trigger("BEFORE UPDATE", "RETURN NULL")

    assert write(TableWriter("t", update_only=True), [{"id": 1, "code": "a"}]) == {}
