from django.contrib import admin
from django.urls import path
from shop import views, warehouse

urlpatterns = [
    path("", views.checkout, name="checkout"),
    path("report/", views.request_report, name="request_report"),
    path("warehouse/", warehouse.webhook, name="warehouse"),
    path("admin/", admin.site.urls),
]
