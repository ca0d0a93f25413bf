"""A stand-in for another company's unreliable service."""

from django.core import signing
from django.http import HttpRequest, HttpResponse, HttpResponseForbidden
from django.utils import timezone
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from shop.models import Order

turned_away: set[int] = set()


@csrf_exempt
@require_POST
def webhook(request: HttpRequest) -> HttpResponse:
    """Ship an order. The first call for every third order fails, so that there are retries to see."""
    try:
        order_id = signing.loads(request.body.decode(errors="replace"), salt="warehouse")
    except signing.BadSignature:
        return HttpResponseForbidden("Bad signature")
    if order_id % 3 == 0 and order_id not in turned_away:
        turned_away.add(order_id)
        return HttpResponse("The warehouse is busy", status=503)
    Order.objects.filter(pk=order_id, shipped_at=None).update(shipped_at=timezone.now())
    return HttpResponse(f"Order {order_id} shipped", content_type="text/plain")
