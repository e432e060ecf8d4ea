from tests.testapp.models import engine  # noqa: F401
