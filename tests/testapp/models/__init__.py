from tests.testapp.models import (
    engine,  # noqa: F401
    writers,  # noqa: F401
)
