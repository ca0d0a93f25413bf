"""The shop's background work. `runworker` finds this module by its name."""

from datetime import date, timedelta
from urllib.request import ProxyHandler, build_opener

from django.conf import settings
from django.core import signing
from django.core.mail import send_mail
from django.db.models import Count, F, Sum
from django.urls import reverse
from django.utils import timezone

from django_pgjobs import Abort, Concurrency, Debounce, Event, Rate, Topic, Unique, job
from shop.models import Order, Product, SalesReport

# Each order is announced here. Checkout does not need to know who listens.
orders = Topic("orders")


@job(queue="mail", max_attempts=5, rules=[Rate(10, per=1)])
def send_receipt(order_id: int) -> str:
    order = Order.objects.select_related("product").get(pk=order_id)
    if order.email.endswith(".invalid"):
        raise Abort(f"{order.email} cannot receive mail.")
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


@job(queue="webhooks", max_attempts=5, retry_on=OSError, backoff=1, rules=[Concurrency(2)])
def notify_warehouse(order_id: int) -> str:
    """Call the warehouse's webhook. An HTTP or network error is an `OSError`, so it is retried."""
    body = signing.dumps(order_id, salt="warehouse").encode()
    without_proxy = build_opener(ProxyHandler({}))
    with without_proxy.open(settings.SHOP_URL + reverse("warehouse"), body, timeout=10) as response:
        return response.read().decode()


@job(priority=-10, atomic=True, rules=[Unique()])
def build_sales_report(day: date | None = None) -> str:
    """With `atomic=True` the new row and the job's completion commit together: one report per job."""
    day = day or timezone.localdate()
    totals = Order.objects.filter(placed_at__date=day).aggregate(
        orders=Count("pk"), revenue=Sum(F("quantity") * F("product__price"), default=0)
    )
    return str(SalesReport.objects.create(day=day, **totals))


build_sales_report.schedule(cron="*/5 * * * *", name="Today's sales")


@job(queue="mail")
def ask_for_review(order_id: int) -> None:
    order = Order.objects.select_related("product").get(pk=order_id)
    send_mail(f"How is your {order.product}?", "We would love to know.", None, [order.email])


@job(rules=[Debounce(5, max_wait=30)])
def rank_products() -> list[str]:
    """A burst of orders leads to one run, once it is over."""
    return list(Product.objects.order_by("-sold", "name").values_list("name", flat=True))


orders.fan_out(ask_for_review.using(run_after=timedelta(days=7)), name="reviews", types=["placed"])


@orders.subscribe("sales")
def count_sales(events: list[Event]) -> None:
    """A subscriber's writes commit with its position, so no order is counted twice."""
    placed = Order.objects.filter(pk__in=[event.payload["order_id"] for event in events])
    for product_id, quantity in placed.values_list("product").annotate(Sum("quantity")):
        Product.objects.filter(pk=product_id).update(sold=F("sold") + quantity)


@orders.subscribe("ranking")
def refresh_ranking(events: list[Event]) -> None:
    rank_products.enqueue()
