from importlib.util import find_spec

from django.urls import include, path

from jobs.console import overview

app_name = "batch"
urlpatterns = [
    path("", include("jobs.console.tokens.urls")),
    path("", overview.overview, name="overview"),
    path("jobs/", overview.overview, name="jobs"),
    path("jobs/<str:name>/", overview.overview, name="job"),
    path("jobs/<str:name>/launch/", overview.overview, name="launch"),
    path("executions/", overview.overview, name="history"),
    path("executions/<int:number>/", overview.overview, name="execution"),
    path("executions/<int:number>/restart/", overview.overview, name="restart"),
    path("executions/<int:number>/steps/<str:name>/", overview.overview, name="step"),
    path("executions/<int:number>/steps/<str:name>/<int:partition>/", overview.overview, name="partition"),
]
if find_spec("jobs.console.repair") and find_spec("jobs.console.repair.urls"):
    urlpatterns += [path("", include("jobs.console.repair.urls"))]
