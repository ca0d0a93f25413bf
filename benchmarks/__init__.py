"""Measures django-pgjobs beside other job queues. See README.md."""
