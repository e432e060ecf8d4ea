"""Django's settings, all taken from the environment. docs/reference/settings.md lists the variables."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Any

import django
from django.core.exceptions import ImproperlyConfigured

from batchadmin import environment as env

# batchadmin

BATCHADMIN_HOME = env.home()
BATCHADMIN_APPS = env.job_packages()
BATCHADMIN_INPUT_DIRS = [Path(folder).expanduser().resolve() for folder in env.items("BATCHADMIN_INPUT_DIRS")]
BATCHADMIN_LEASE_SECONDS = env.seconds("BATCHADMIN_LEASE_SECONDS", 30)
BATCHADMIN_RETENTION_DAYS = env.days("BATCHADMIN_RETENTION_DAYS")
BATCHADMIN_ALERT_URLS = env.text("BATCHADMIN_ALERT_URLS").split()  # Not by commas, which a mail URL may hold.
BATCHADMIN_HEARTBEAT_URL = env.text("BATCHADMIN_HEARTBEAT_URL")
BATCHADMIN_MANAGE_USERS = True
BATCHADMIN_PRIVATE_DATABASE = not env.text("DATABASE_URL")

INSTALLED_APPS = [
    "batchadmin",
    "jobs",  # before the admin, whose registration/ templates it replaces
    *BATCHADMIN_APPS,
    "django.contrib.admin.apps.SimpleAdminConfig",  # urls.py does the discovery, which only pages need
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "axes",
    "crispy_bootstrap5",
    "crispy_forms",
    "django_htmx",
    "ninja",
]
if django.VERSION >= (6,):  # Only there is it required, and it changes how SQL reads hstore columns.
    INSTALLED_APPS.append("django.contrib.postgres")

TIME_ZONE = env.time_zone("TIME_ZONE")
USE_I18N = False

# Databases

DATABASES: dict[str, dict[str, Any]] = {
    name.removeprefix("DATABASE_URL_").lower(): env.database(name)
    for name in os.environ
    if name.startswith("DATABASE_URL_") and env.text(name)
}
if BATCHADMIN_PRIVATE_DATABASE:
    DATABASES["default"] = {"ENGINE": "batchadmin.local.backend", "NAME": "batchadmin"}
else:
    DATABASES["default"] = env.database("DATABASE_URL")
    if DATABASES["default"]["ENGINE"] != "django.db.backends.postgresql":
        raise ImproperlyConfigured("DATABASE_URL must name a PostgreSQL database: postgres://user:password@host/name.")
    DATABASES["default"].setdefault("OPTIONS", {}).setdefault("connect_timeout", 10)
    DATABASES["default"]["OPTIONS"].setdefault("keepalives_idle", 60)  # Firewalls silently drop idle connections.
    DATABASES["default"]["DISABLE_SERVER_SIDE_CURSORS"] = True  # They do not work behind PgBouncer.
DATABASES["default"].setdefault("CONN_MAX_AGE", 600)
DATABASES["default"]["CONN_HEALTH_CHECKS"] = True
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

BROKER_URL = env.broker("BROKER_URL")
# `celery.current_app` reads this in any thread, so a command that sends no message never waits to import Celery.
os.environ["CELERY_CONFIG_MODULE"] = "batchadmin.celeryconfig"

# Files

STORAGES: dict[str, dict[str, Any]] = {
    "default": {
        "BACKEND": "django.core.files.storage.FileSystemStorage",
        "OPTIONS": {"file_permissions_mode": 0o600, "directory_permissions_mode": 0o700},
    },
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
if bucket := env.text("BATCHADMIN_S3_BUCKET"):
    env.require_extra("BATCHADMIN_S3_BUCKET", module="storages", extra="s3")
    STORAGES["default"] = {
        "BACKEND": "batchadmin.s3.Storage",
        # By default django-storages holds a whole file in memory, and replaces one of the same name.
        "OPTIONS": {"bucket_name": bucket, "max_memory_size": 8 * 2**20, "file_overwrite": False},
    }
MEDIA_ROOT = BATCHADMIN_HOME / "files"  # No URL leads here: downloads go through the console's permissions.
FILE_UPLOAD_TEMP_DIR = BATCHADMIN_HOME / "uploads"  # /tmp is often small, or memory.

# Pages

ROOT_URLCONF = "batchadmin.urls"
WSGI_APPLICATION = "batchadmin.wsgi.application"
MIDDLEWARE = [
    "batchadmin.health.middleware",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "batchadmin.uploads.middleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "axes.middleware.AxesMiddleware",
]

# A checkout keeps templates/ and static/ at its top. The wheel has them inside the `jobs` app.
_top = Path(__file__).resolve().parent.parent
_in_checkout = (_top / "manage.py").exists()
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_top / "templates"] if _in_checkout else [],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    },
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [_top / "static"] if _in_checkout else []
WHITENOISE_USE_FINDERS = True  # Serves the files where they are installed, with no collectstatic step.
CRISPY_ALLOWED_TEMPLATE_PACKS = ["bootstrap5"]
CRISPY_TEMPLATE_PACK = "bootstrap5"

# Security

SECRET_KEY = env.text("SECRET_KEY") or env.stored_secret(BATCHADMIN_HOME / "secret_key")
SECRET_KEY_FALLBACKS = env.items("SECRET_KEY_FALLBACKS")

_loopback = ["127.0.0.1", "localhost", "[::1]"]
ALLOWED_HOSTS = env.items("ALLOWED_HOSTS") or _loopback
# A console that other machines can reach is served over HTTPS only.
SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = not set(ALLOWED_HOSTS) <= set(_loopback)
_public = next((host for host in ALLOWED_HOSTS if host not in _loopback and host[0] not in ".*"), None)
BATCHADMIN_URL = env.text("BATCHADMIN_URL", f"https://{_public}" if _public else "http://127.0.0.1:8000")
SECURE_HSTS_SECONDS = 365 * 24 * 3600 if SECURE_SSL_REDIRECT else 0
# HSTS for subdomains and for browsers' preload lists is a decision for the owner of the whole domain.
SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]
SESSION_COOKIE_NAME = "batchadmin_session"  # Cookies ignore ports, and localhost often has another Django site.

CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "img-src": ["'self'", "data:"],  # Bootstrap draws its form controls with data: images.
        "style-src-attr": ["'unsafe-inline'"],  # the widths of progress bars
        "base-uri": ["'none'"],
        "form-action": ["'self'"],
        "frame-ancestors": ["'none'"],
        "object-src": ["'none'"],
    },
}

CSRF_FAILURE_VIEW = "jobs.console.errors.stale_form"
LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "/"
LOGOUT_REDIRECT_URL = "login"
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=5)
# By name and address together: behind a proxy everyone has one address, and one typist must not lock all out.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_RESET_ON_SUCCESS = True
AXES_LOCKOUT_TEMPLATE = "batch/locked_out.html"
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False

OIDC_ISSUER = env.text("OIDC_ISSUER")
if OIDC_ISSUER:
    INSTALLED_APPS += [
        "allauth",
        "allauth.account",
        "allauth.socialaccount",
        "allauth.socialaccount.providers.openid_connect",
    ]
    MIDDLEWARE += ["allauth.account.middleware.AccountMiddleware"]
    SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [env.oidc_provider()]}}
    SOCIALACCOUNT_ADAPTER = "batchadmin.oidc.ProviderAdapter"
    SOCIALACCOUNT_LOGIN_ON_GET = True  # The content security policy lets no form lead to another site.
    SOCIALACCOUNT_REQUESTS_TIMEOUT = 10
    ACCOUNT_ADAPTER = "batchadmin.oidc.AccountAdapter"
    # A person is known by issuer and subject. An address proves nothing, and may also be a local user's.
    ACCOUNT_EMAIL_VERIFICATION = "none"
    ACCOUNT_UNIQUE_EMAIL = False

# Logging

BATCHADMIN_LOG_LEVEL = env.text("BATCHADMIN_LOG_LEVEL", "WARNING").upper()
if BATCHADMIN_LOG_LEVEL not in {"INFO", "WARNING", "ERROR"}:
    raise ImproperlyConfigured(f'BATCHADMIN_LOG_LEVEL is "{BATCHADMIN_LOG_LEVEL}". Choose INFO, WARNING or ERROR.')
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"line": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s", "datefmt": "%F %T"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "line", "level": BATCHADMIN_LOG_LEVEL}},
    # A step's log is fed from the root logger, so that stays at INFO however quiet the terminal is.
    "root": {"level": "INFO", "handlers": ["stderr"]},
    "loggers": {
        "axes": {"level": "WARNING"},
        "django.request": {"level": "ERROR"},
        "pgmq": {"level": "WARNING"},
        "psycopg.pool": {"level": "ERROR"},
    },
}
