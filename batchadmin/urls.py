from django.conf import settings
from django.contrib import admin
from django.contrib.auth import views as auth
from django.urls import include, path

from batchadmin import accounts
from batchadmin.health import healthz

admin.autodiscover()
admin.site.site_header = admin.site.site_title = "batchadmin"

PASSWORD_PAGE = "batch/password.html"  # noqa: S105

urlpatterns = [
    path("healthz", healthz, name="healthz"),
    path("accounts/login/", auth.LoginView.as_view(), name="login"),
    path("accounts/logout/", auth.LogoutView.as_view(), name="logout"),
    path(
        "accounts/password/", accounts.PasswordChangeView.as_view(template_name=PASSWORD_PAGE), name="password_change"
    ),
    path(
        "accounts/password/done/",
        auth.PasswordChangeDoneView.as_view(template_name=PASSWORD_PAGE),
        name="password_change_done",
    ),
    path("admin/login/", accounts.admin_login),
    path("admin/", admin.site.urls),
    path("", include("jobs.urls")),
]
if settings.OIDC_ISSUER:
    urlpatterns += [path("", include("batchadmin.oidc"))]

handler400 = "jobs.console.errors.bad_request"
handler403 = "jobs.console.errors.forbidden"
handler404 = "jobs.console.errors.not_found"
handler500 = "jobs.console.errors.server_error"
