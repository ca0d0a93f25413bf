"""The orders that the demo starts with."""

from decimal import Decimal

from django.utils import timezone

from shop.jobs import build_sales_report
from shop.models import Product
from shop.orders import place_order

PRICES = {"Teapot": Decimal("24.00"), "Mug": Decimal("8.50"), "Green tea": Decimal("6.25")}


def enqueue_samples() -> list[int]:
    """Place an order for each product, ask for a report, and return the ids of all the jobs."""
    job_ids = []
    for number, (name, price) in enumerate(PRICES.items(), start=1):
        product, _ = Product.objects.get_or_create(name=name, defaults={"price": price})
        job_ids += place_order(f"customer{number}@example.com", product, quantity=number)
    return [*job_ids, build_sales_report.enqueue(timezone.localdate()).id]
