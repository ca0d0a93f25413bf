from django.contrib import admin

from shop.models import Order, Product, SalesReport

admin.site.register(Product, list_display=["name", "price", "sold"])
admin.site.register(Order, list_display=["id", "email", "product", "receipt_sent_at", "shipped_at"])
admin.site.register(SalesReport, list_display=["day", "orders", "revenue"])
