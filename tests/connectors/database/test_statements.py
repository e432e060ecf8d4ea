"""What is read from the text of a user's statement."""

import pytest

from jobs.connectors.database.effects import effects_of
from jobs.connectors.database.statements import parse
from jobs.definition.errors import DefinitionError
from jobs.writers import SqlWriter


def effects(sql, dialect="postgres"):
    return effects_of(parse(sql, dialect), dialect)


@pytest.mark.parametrize(
    ("sql", "dialect", "names"),
    [
        ("SELECT :a::int, ':b', \":c\", $$ :d $$, e'\\':e', x[1:n] /* /* :f */ :f */, (:g) -- :h\n;", "postgres", "ag"),
        ("SELECT @v:=:a, 'it\\'s :b', `:c` # :d\n, :e", "mysql", "ae"),
        ("CALL p(:a, ';:b'); CALL q(%(c)s)", "postgres", "ac"),
    ],
)
def test_quotes_comments_and_casts_hold_no_parameters(sql, dialect, names):
    assert parse(sql, dialect).names == tuple(names)


def test_a_percent_sign_is_itself():
    assert parse("SELECT :a % 2, '%'").text == "SELECT %s %% 2, '%%'" == parse("SELECT %(a)s %% 2, '%%'").text


def test_a_quote_that_is_never_closed_is_named():
    with pytest.raises(DefinitionError, match="never closed"):
        SqlWriter("UPDATE t SET a = 'x WHERE id = :id")


@pytest.mark.parametrize(
    ("sql", "dialect", "changes"),
    [
        ("UPDATE ONLY T SET A = :a", "postgres", {"t": "a"}),
        ('UPDATE s."My table" SET "B" = :a', "postgres", {"s.My table": "B"}),
        ("UPDATE t SET f = :id IS DISTINCT FROM 0, n = 'z' || n WHERE id = :id", "postgres", {"t": "fn"}),
        ("UPDATE t SET a = extract(day FROM d), b = substring(b FROM :n)", "postgres", {"t": "ab"}),
        ("UPDATE t SET (a, b) = (SELECT 1, :b), c[1] = 2, d.part = 3", "postgres", {"t": "abcd"}),
        (
            "WITH x AS (UPDATE t SET a = 1), y AS (DELETE FROM u) UPDATE v SET b = :b",
            "postgres",
            {"t": "a", "u": "", "v": "b"},
        ),
        (
            (
                "MERGE INTO t USING s ON t.id = :id WHEN MATCHED AND x THEN UPDATE SET a = CASE WHEN y THEN 1 END, "
                "b = 2 WHEN MATCHED THEN UPDATE SET c = 3 WHEN NOT MATCHED THEN INSERT (d, e) VALUES (4, 5)"
            ),
            "postgres",
            {"t": "abc"},
        ),
        ("INSERT INTO Goods (a) VALUES (:a) ON DUPLICATE KEY UPDATE `B` = :b", "mysql", {"Goods": "b"}),
        ("UPDATE t JOIN u ON t.id = u.id SET u.a = :a", "mysql", {"t": "a", "u": "a"}),
        ("CALL p(:a)", "postgres", {}),
        ("SELECT f(:a)", "postgres", {}),
        ("UPDATE t SET a = :a; UPDATE u SET b = 1", "postgres", {}),
        ("REPLACE INTO t (a) VALUES (:a)", "mysql", {}),
    ],
)
def test_the_tables_and_columns_that_change_are_found_or_left_unknown(sql, dialect, changes):
    assert {each.table: "".join(sorted(each.changed)) for each in effects(sql, dialect)} == changes


@pytest.mark.parametrize(
    ("sql", "stored"),
    [
        ("insert into t (a, b, c) values (:a, f(:x, ','), :c)", {0: "a", 2: "c"}),
        ("INSERT INTO t AS old (a) VALUES (:a) ON CONFLICT (a) DO UPDATE SET b = :b", {0: "a", 1: "b"}),
        ("UPDATE t SET (a, b) = (:a, :b), c[1] = :c, n = n + :n WHERE id = :id", {0: "a", 1: "b"}),
        ("WITH v AS (SELECT :x AS x FOR UPDATE) UPDATE t SET a = :a FROM v WHERE id = x", {1: "a"}),
    ],
)
def test_the_parameters_that_are_stored_as_they_are_are_found(sql, stored):
    assert effects(sql)[0].stored == stored


@pytest.mark.parametrize(
    ("rest", "accumulates", "added_to"),
    [
        ("total = total + :p", True, {"total"}),
        ("total = (:p * 2 + t.total) - fee", True, {"total"}),
        ("total = total + (:p - total) / 2", True, set()),
        ("total = :p - total", True, set()),
        ("total = (total + :p) * 2", True, set()),
        ("total = total - :p WHERE total >= :p", True, set()),
        ("total = total + fee, fee = :p", True, set()),
        ("total = fee, fee = :p", True, set()),
        ("total = fee + :p", False, set()),
    ],
)
def test_only_a_plain_sum_is_taken_to_be_the_same_in_any_order(rest, accumulates, added_to):
    (effect,) = effects(f"UPDATE t SET {rest}")

    assert (effect.accumulates, effect.added_to) == (accumulates, added_to)


@pytest.mark.parametrize(
    ("sql", "dialect", "accumulates"),
    [
        ("ON CONFLICT (a) DO UPDATE SET b = EXCLUDED.b", "postgres", False),
        ("ON CONFLICT (a) DO UPDATE SET b = t.b + EXCLUDED.b", "postgres", True),
        ("ON DUPLICATE KEY UPDATE b = VALUES(b)", "mysql", False),
        ("AS new ON DUPLICATE KEY UPDATE b = new.b", "mysql", False),
        ("ON DUPLICATE KEY UPDATE b = b + VALUES(b)", "mysql", True),
    ],
)
def test_the_proposed_row_of_an_upsert_is_not_its_old_one(sql, dialect, accumulates):
    assert effects(f"INSERT INTO t (a, b) VALUES (:a, :b) {sql}", dialect)[0].accumulates is accumulates


@pytest.mark.parametrize(
    ("condition", "compared"),
    [
        ("id = :id AND (:shop = t.shop AND n > :n)", {"id": 1, "shop": 2}),
        ("id = :id OR code = :code", {}),
        ("NOT id = :id", {}),
        ("id = :id + 1", {}),
        ("id = :id AND state = :old", {"id": 1}),
    ],
)
def test_only_what_every_changed_row_has_to_equal_is_its_key(condition, compared):
    assert effects(f"UPDATE t SET state = :new WHERE {condition}")[0].compared == compared


def test_a_last_semicolon_is_dropped_even_before_a_comment():
    assert parse("SELECT ';' FROM t; -- all").text == "SELECT ';' FROM t"
