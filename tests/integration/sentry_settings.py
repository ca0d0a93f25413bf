"""Sentry as a project sets it up, except that its events go to a file."""

import json
import logging
import os

import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

from tests.settings import *  # noqa: F403


class ToFile(Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            with open(os.environ["SENTRY_EVENTS"], "a") as file:
                file.write(json.dumps(event) + "\n")


sentry_sdk.init(
    transport=ToFile(),
    integrations=[LoggingIntegration(event_level=logging.ERROR)],
    auto_enabling_integrations=False,
)
