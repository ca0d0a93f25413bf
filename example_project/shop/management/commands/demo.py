import logging
import os
import random
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from django.contrib.auth.models import User
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.management import BaseCommand, CommandError, call_command
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application

from django_pgjobs import JobFailed, get_job
from shop import samples


class Command(BaseCommand):
    help = "Migrate, place sample orders, and run the site and a worker until Ctrl-C."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--once", action="store_true", help="Exit once the sample jobs have run.")
        parser.add_argument("--port", type=int, default=0, help="The site's port. Default: any free one.")

    def handle(self, *, once: bool, port: int, **options: Any) -> None:
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        try:
            call_command("migrate", verbosity=0)
            with (
                tempfile.NamedTemporaryFile(prefix="pgjobs-demo-", suffix=".log") as log,
                site(port) as url,
                worker(url, log) as process,
            ):
                self.stdout.write(f"The worker logs to {log.name}")
                self.report(samples.enqueue_samples())
                if not once:
                    samples.fill_the_admin()
                    self.invite(url)
                    while process.poll() is None:
                        time.sleep(random.uniform(1, 5))
                        samples.place_random_order()
                    raise CommandError(f"The worker exited:\n{Path(log.name).read_text()[-2000:]}")
        except KeyboardInterrupt:
            if once:
                raise CommandError("Interrupted.") from None

    def report(self, job_ids: list[int]) -> None:
        lines = [f"\n{'Job':>4}  {'Status':10} Attempts  Result"]
        for handle in map(get_job, job_ids):
            try:
                result = handle.wait(timeout=60)
            except (JobFailed, TimeoutError) as error:
                raise CommandError(f"Job {handle.id} did not succeed: {error}") from error
            lines.append(f"{handle.id:>4}  {handle.status:10} {handle.attempts:>8}  {result}")
        lines.append("\nThe warehouse refuses every third order once, so one job above was retried.")
        self.stdout.write("\n".join(lines))

    def invite(self, url: str) -> None:
        password = secrets.token_urlsafe(9)
        user, _ = User.objects.get_or_create(
            username="pgjobs-demo", defaults={"is_staff": True, "is_superuser": True}
        )
        user.set_password(password)
        user.save()
        self.stdout.write(f"\nShop:  {url}/\nAdmin: {url}/admin/")
        self.stdout.write(f"Log in as {user.username} with the password {password}\nCtrl-C stops the demo.")
        self.stdout.flush()


@contextmanager
def site(port: int) -> Iterator[str]:
    try:
        server = ThreadedWSGIServer(("127.0.0.1", port), WSGIRequestHandler)
    except (OSError, OverflowError) as error:
        raise CommandError(f"Cannot listen on port {port}: {error}") from error
    server.set_app(StaticFilesHandler(get_wsgi_application()))
    # A line for each call to the warehouse would scroll the login off the screen.
    for name in ("django.request", "django.server"):
        logging.getLogger(name).addFilter(lambda record: "/warehouse/" not in record.getMessage())
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def worker(shop_url: str, log: IO[bytes]) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, sys.argv[0], "runworker", "--processes", "2"]
    # In a session of its own, so that Ctrl-C asks it to stop once, through this process.
    with subprocess.Popen(
        command, env=os.environ | {"SHOP_URL": shop_url}, stdout=log, stderr=log, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.wait()
