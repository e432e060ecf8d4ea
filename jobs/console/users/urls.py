from django.urls import path

from jobs.console.users import views

urlpatterns = [
    path("users/", views.list_users, name="users"),
    path("users/new/", views.add_user, name="add_user"),
    path("users/<int:number>/", views.edit_user, name="user"),
    path("users/<int:number>/active/", views.set_active, name="set_active"),
    path("users/<int:number>/password/", views.set_password, name="set_password"),
    path("users/<int:number>/delete/", views.delete_user, name="delete_user"),
]
