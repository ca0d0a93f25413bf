"""The orders that the demo places."""

import random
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


def place_random_order() -> None:
    product = random.choice(Product.objects.all())
    place_order(f"customer{random.randrange(100)}@example.com", product, random.randint(1, 5))


def fill_the_admin() -> None:
    """More receipts than their rate lets through at once, and two that end dead."""
    for _ in range(40):
        place_random_order()
    for name in ("nobody", "no-one"):
        place_order(f"{name}@example.invalid", Product.objects.earliest("pk"), 1)
