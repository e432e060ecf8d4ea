from django.urls import include, path

from jobs.console.views import (
    audit,
    catalog,
    downloads,
    executions,
    history,
    launching,
    logs,
    overview,
    restarting,
    steps,
    workers,
)

app_name = "batch"
urlpatterns = [
    path("", overview.overview, name="overview"),
    path("jobs/", catalog.jobs, name="jobs"),
    path("jobs/<str:name>/", catalog.job, name="job"),
    path("jobs/<str:name>/launch/", launching.launch, name="launch"),
    path("jobs/<str:name>/upload/<str:parameter>/", launching.upload, name="upload"),
    path("executions/", history.history, name="history"),
    path("executions/export.csv", history.export, name="export"),
    path("executions/all/<str:action>/", history.act_on_all, name="bulk"),
    path("executions/<int:number>/", executions.execution, name="execution"),
    path("executions/<int:number>/stop/", executions.stop, name="stop"),
    path("executions/<int:number>/abandon/", executions.abandon, name="abandon"),
    path("executions/<int:number>/restart/", restarting.restart, name="restart"),
    path("executions/<int:number>/steps/<str:name>/", steps.step, name="step"),
    path("executions/<int:number>/steps/<str:name>/<int:partition>/", steps.step, name="partition"),
    path("executions/<int:number>/files/", executions.files_read, name="files"),
    path("executions/<int:number>/log/", logs.log, name="log"),
    path("executions/<int:number>/log.txt", logs.download, name="log_download"),
    path("executions/<int:number>/inputs/<str:name>/<int:index>/", downloads.input_file, name="input"),
    path("executions/<int:number>/outputs/<int:output_id>/", downloads.output, name="output"),
    path("workers/", workers.workers, name="workers"),
    path("audit/", audit.audit, name="audit"),
    path("", include("jobs.console.repair.urls")),
    path("", include("jobs.console.tokens.urls")),
    path("", include("jobs.console.scheduling.urls")),
    path("", include("jobs.console.users.urls")),
]
