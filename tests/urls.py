from django.contrib import admin
from django.urls import path

from django_pgjobs.admin import register

ops = admin.AdminSite(name="ops")
register(ops)
other = admin.AdminSite(name="other")
register(other, database="other")

urlpatterns = [path("admin/", admin.site.urls), path("ops/", ops.urls), path("other/", other.urls)]
