"""The product's settings in a throw-away home, so that each pytest process has a PostgreSQL and files of its own."""

import atexit
import os
import shutil
import tempfile

# A developer's own installation must never be reached from a test.
for name in list(os.environ):
    if name.startswith(
        ("BATCHADMIN_", "OIDC_", "DATABASE_URL", "BROKER_URL", "SECRET_KEY", "ALLOWED_HOSTS", "TIME_ZONE")
    ):
        del os.environ[name]

os.environ["BATCHADMIN_HOME"] = tempfile.mkdtemp(prefix="batchadmin-test-")
os.environ["BATCHADMIN_APPS"] = "batchadmin.examples,tests.testapp"
# Exit handlers run last first, so the server has stopped by the time of this one.
atexit.register(shutil.rmtree, os.environ["BATCHADMIN_HOME"], ignore_errors=True)

from batchadmin.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # Otherwise each test client lists every static file.
