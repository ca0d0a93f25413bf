"""The shop's background work. `runworker` finds this module by its name."""

from datetime import date
from urllib.request import ProxyHandler, build_opener

from django.conf import settings
from django.core import signing
from django.core.mail import send_mail
from django.db.models import Count, F, Sum
from django.urls import reverse
from django.utils import timezone

from django_pgjobs import job
from shop.models import Order, SalesReport


@job(queue="mail", max_attempts=5)
def send_receipt(order_id: int) -> str:
    order = Order.objects.select_related("product").get(pk=order_id)
    # A job runs at least once, so a second run must be harmless.
    if not order.receipt_sent_at:
        send_mail(
            subject=f"Your receipt for order {order.pk}",
            message=f"{order.quantity} x {order.product}: ${order.total}. Thank you!",
            from_email=None,
            recipient_list=[order.email],
        )
        order.receipt_sent_at = timezone.now()
        order.save(update_fields=["receipt_sent_at"])
    return f"Sent to {order.email}"


@job(queue="webhooks", max_attempts=5, retry_on=OSError, backoff=1)
def notify_warehouse(order_id: int) -> str:
    """Call the warehouse's webhook. An HTTP or network error is an `OSError`, so it is retried."""
    body = signing.dumps(order_id, salt="warehouse").encode()
    without_proxy = build_opener(ProxyHandler({}))
    with without_proxy.open(settings.SHOP_URL + reverse("warehouse"), body, timeout=10) as response:
        return response.read().decode()


@job(priority=-10, atomic=True)
def build_sales_report(day: date) -> str:
    """With `atomic=True` the new row and the job's completion commit together: one report per job."""
    totals = Order.objects.filter(placed_at__date=day).aggregate(
        orders=Count("pk"), revenue=Sum(F("quantity") * F("product__price"), default=0)
    )
    return str(SalesReport.objects.create(day=day, **totals))
