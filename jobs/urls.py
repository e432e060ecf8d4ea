"""The console, the REST API and the metrics, for a project to include under any prefix."""

from django.urls import include, path

urlpatterns = [path("", include("jobs.console.urls")), path("", include("jobs.api.urls"))]
