from django.db import transaction

from shop.jobs import notify_warehouse, orders, send_receipt
from shop.models import Order, Product


def place_order(email: str, product: Product, quantity: int) -> list[int]:
    """Save an order and return the ids of its jobs. They commit together, or none of them exists."""
    with transaction.atomic():
        order = Order.objects.create(email=email, product=product, quantity=quantity)
        orders.publish({"order_id": order.pk}, type="placed", key=email)
        return [send_receipt.enqueue(order.pk).id, notify_warehouse.enqueue(order.pk).id]
