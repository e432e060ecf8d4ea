from collections.abc import Callable
from typing import Any, cast

from django.contrib.auth.decorators import login_not_required
from django.db.transaction import non_atomic_requests
from django.urls import URLPattern, path, re_path
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.generic import RedirectView

from jobs.api.app import api, no_such_endpoint
from jobs.api.metrics import metrics
from jobs.db.isolation import read_committed


def _on_its_own(view: Callable[..., Any]) -> Any:
    """A host project may put every view behind its login page, and in a transaction. These see to both themselves."""
    return login_not_required(non_atomic_requests(never_cache(read_committed()(view))))


def _wrapped(endpoint: URLPattern) -> URLPattern:
    view = RedirectView.as_view(url="docs") if endpoint.name == "api-root" else endpoint.callback
    wrapped: Callable[..., Any] = _on_its_own(view)
    return path(str(endpoint.pattern), wrapped, endpoint.default_args, name=endpoint.name or "")


ninjas_endpoints, app_name_of_api, namespace = api.urls
endpoints = [_wrapped(endpoint) for endpoint in cast("list[URLPattern]", ninjas_endpoints)]

urlpatterns = [
    path("api/v1/", (endpoints, app_name_of_api, namespace)),
    re_path(r"^api/v1/", _on_its_own(csrf_exempt(no_such_endpoint))),
    path("metrics", _on_its_own(metrics), name="batch-metrics"),
]
