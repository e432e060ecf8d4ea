from types import SimpleNamespace

from jobs.connectors.database.changes import changed, remember
from tests.testapp.models.writers import Article

NAMES = ("code", "stock", "notes")


def test_a_custom_fields_value_that_is_changed_in_place_counts_as_changed():
    edited, untouched = articles = [Article(notes=SimpleNamespace(tags=[])) for _ in range(2)]
    remember(articles)

    edited.notes.tags.append("new")

    assert (changed(edited, NAMES), changed(untouched, NAMES)) == (("notes",), ())


def test_an_equal_value_is_no_change_unless_it_is_of_another_type():
    article = Article(code="ab", stock=1, notes={"seen": 1})
    remember([article])

    article.code, article.stock, article.notes = "AB".lower(), None, {"seen": True}

    assert changed(article, NAMES) == ("stock", "notes")
