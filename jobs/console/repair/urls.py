from django.urls import path

from jobs.console.repair import actions, changes, chunks, failures, records, skips

urlpatterns = [
    path("skips/", skips.skips, name="skips"),
    path("skips/rejects.csv", actions.download, name="rejects"),
    path("skips/rejects.xlsx", actions.download_workbook, name="rejects_workbook"),
    path("skips/upload/", actions.upload, name="upload_corrections"),
    path("skips/replay/", actions.replay_records, name="replay"),
    path("skips/set/", actions.set_field, name="set_field"),
    path("skips/dismiss/", actions.dismiss, name="dismiss"),
    path("skips/reopen/", actions.reopen, name="reopen"),
    path("skips/changes/", changes.changes, name="changes"),
    path("skips/changes/<int:number>/", changes.change, name="change"),
    path("skips/changes/<int:number>/take-back/", changes.take_back, name="take_back"),
    path("skips/changes/<int:number>/accept/", changes.accept, name="accept"),
    path("skips/<int:number>/", records.record, name="skip"),
    path("skips/<int:number>/<int:at>/", records.cell, name="skip_cell"),
    path("skips/<int:number>/<int:at>/check/", records.check, name="skip_check"),
    path("chunks/<int:number>/", chunks.chunk, name="chunk"),
    path("failures/", failures.failures, name="failures"),
    path("failures/<str:fingerprint>/acknowledge/", failures.acknowledge, name="acknowledge"),
    path("failures/<str:fingerprint>/restart/", failures.restart, name="restart_group"),
]
