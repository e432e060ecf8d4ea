from django.urls import path

from jobs.console.scheduling import actions, editing, schedules
from jobs.console.views import alerts

urlpatterns = [
    path("schedules/", schedules.index, name="schedules"),
    path("schedules/new/", editing.new, name="new_schedule"),
    path("schedules/preview/", editing.preview, name="preview_schedule"),
    path("schedules/<int:number>/", schedules.schedule, name="schedule"),
    path("schedules/<int:number>/edit/", editing.edit, name="edit_schedule"),
    path("schedules/<int:number>/change/", actions.change_schedule, name="change_schedule"),
    path("triggers/<int:number>/", schedules.trigger, name="trigger"),
    path("triggers/<int:number>/change/", actions.change_trigger, name="change_trigger"),
    path("firings/<int:number>/retry/", actions.retry, name="retry_firing"),
    path("alerts/", alerts.index, name="alerts"),
    path("alerts/test/", alerts.send_test, name="test_alert"),
]
