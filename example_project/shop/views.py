from django.contrib import messages
from django.forms import modelform_factory
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from shop.jobs import build_sales_report
from shop.models import Order, SalesReport
from shop.orders import place_order

OrderForm = modelform_factory(Order, fields=["email", "product", "quantity"])


def checkout(request: HttpRequest) -> HttpResponse:
    form = OrderForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        place_order(**form.cleaned_data)
        messages.success(request, "Order placed. Reload to see what its jobs have done.")
        return redirect("checkout")
    context = {
        "form": form,
        "orders": Order.objects.select_related("product").order_by("-pk")[:20],
        "report": SalesReport.objects.last(),
    }
    return render(request, "shop/checkout.html", context)


@require_POST
def request_report(request: HttpRequest) -> HttpResponse:
    handle = build_sales_report.enqueue(timezone.localdate())
    messages.success(request, f"Job {handle.id} will build the report.")
    return redirect("checkout")
