"""Signals. The sender of the job signals is the job; an error in a receiver on a worker is only logged."""

from django.dispatch import Signal

# handle. Sent after the INSERT, inside the caller's transaction.
job_enqueued = Signal()
# context. Sent on the thread or task that runs the attempt.
job_started = Signal()
# context, status, exception. Sent after every attempt.
job_finished = Signal()
# config. Sent once in each process that runs jobs, before its first.
worker_started = Signal()
