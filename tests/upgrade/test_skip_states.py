"""The first release kept some of a skipped record's state as sentences."""

from contextlib import closing

from tests.upgrade.client import FIXTURE, Site

TWO_REPAIRED = "SELECT id FROM batch_skippedrecord WHERE state = 'repaired' ORDER BY id LIMIT 2"
TWO_OPEN = "SELECT min(id), cause_id FROM batch_skippedrecord WHERE state = 'open' GROUP BY cause_id ORDER BY 1 LIMIT 2"


def test_each_sentence_becomes_a_value(tmp_path):
    with closing(Site(tmp_path)) as site:
        site.sql((FIXTURE / "database.sql").read_bytes())
        (written,), (filtered,) = site.sql(TWO_REPAIRED)
        (overtaken, later_key), (sound, with_chunk) = site.sql(TWO_OPEN)
        site.sql("UPDATE batch_skippedrecord SET note = 'It was filtered out.' WHERE id = %s", [filtered])
        site.sql("UPDATE batch_skipcause SET text = 'A later record has its key' WHERE id = %s", [later_key])
        site.sql("UPDATE batch_skipcause SET text = 'Set aside with its chunk' WHERE id = %s", [with_chunk])

        site.run("migrate")

        rows = {row[0]: row[1:] for row in site.sql("SELECT id, replay_outcome, is_sound FROM batch_skippedrecord")}
        assert [rows[pk] for pk in (written, filtered, overtaken, sound)] == [
            ("written", False),
            ("filtered", False),
            ("overtaken", False),
            ("", True),
        ]
        kinds = site.sql("SELECT DISTINCT kind, original_id IS NULL FROM batch_jobexecution ORDER BY 1")
        assert kinds == [("replay", False), ("run", True)]
