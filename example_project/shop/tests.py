from decimal import Decimal
from unittest import mock

from django.core import mail
from django.db import transaction
from django.test import LiveServerTestCase, TestCase

from django_pgjobs import Abort
from django_pgjobs.testing import assert_enqueued, assert_not_enqueued, drain, eager
from shop import jobs, warehouse
from shop.models import Order, Product, SalesReport
from shop.orders import place_order

# Every queue but the one that calls the warehouse.
LOCAL = ["default", "mail"]


class ShopTests(TestCase):
    @classmethod
    def setUpTestData(cls):
        cls.mug = Product.objects.create(name="Mug", price=Decimal("8.50"))

    def test_checkout_enqueues_a_receipt(self):
        self.client.post("/", {"email": "ada@example.com", "product": self.mug.pk, "quantity": 2})
        assert_enqueued(jobs.send_receipt, order_id=Order.objects.get().pk)

    def test_an_order_that_is_rolled_back_leaves_no_job(self):
        with transaction.atomic():
            place_order("ada@example.com", self.mug, 1)
            transaction.set_rollback(True)
        assert_not_enqueued(jobs.send_receipt)

    def test_the_receipt_comes_now_and_the_review_later(self):
        place_order("ada@example.com", self.mug, 2)
        drain(queues=LOCAL)
        self.assertEqual([message.body for message in mail.outbox], ["2 x Mug: $17.00. Thank you!"])
        drain(queues=LOCAL, future=True)
        self.assertEqual(mail.outbox[1].subject, "How is your Mug?")

    def test_a_bad_address_is_not_retried(self):
        place_order("ada@example.invalid", self.mug, 1)
        receipt = assert_enqueued(jobs.send_receipt)
        with self.assertRaises(Abort), self.assertLogs("django_pgjobs", "ERROR"):
            drain(queues="mail")
        self.assertEqual(receipt.status, "dead")

    def test_subscribers_count_sales_and_rank_once(self):
        for quantity in (1, 2):
            place_order("ada@example.com", self.mug, quantity)
            drain(queues=LOCAL)
        self.assertEqual(Product.objects.get().sold, 3)
        self.assertEqual([job.result for job in drain(queues="default", future=True)], [["Mug"]])

    def test_the_report_button(self):
        Order.objects.create(email="ada@example.com", product=self.mug, quantity=2)
        with eager():
            self.client.post("/report/")
        self.assertEqual(SalesReport.objects.get().revenue, Decimal("17.00"))


class WarehouseTests(LiveServerTestCase):
    @mock.patch.object(warehouse, "turned_away", set())
    def test_a_refused_call_is_retried(self):
        mug = Product.objects.create(name="Mug", price=1)
        order = Order.objects.create(pk=3, email="ada@example.com", product=mug)
        call = jobs.notify_warehouse.enqueue(order.pk)
        with self.settings(SHOP_URL=self.live_server_url), self.assertLogs("django_pgjobs", "ERROR"):
            drain(future=True, raise_errors=False)
        self.assertEqual((call.result, call.attempts), ("Order 3 shipped", 2))
