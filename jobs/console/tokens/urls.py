from django.urls import path

from jobs.console.tokens import views

urlpatterns = [
    path("tokens/", views.list_tokens, name="tokens"),
    path("tokens/<int:number>/revoke/", views.revoke, name="revoke_token"),
]
