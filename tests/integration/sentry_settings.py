"""Sentry as a project sets it up."""

import logging
import os

import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

from tests.settings import *  # noqa: F403

sentry_sdk.init(
    dsn=os.environ["SENTRY_DSN"],
    integrations=[LoggingIntegration(event_level=logging.ERROR)] if os.environ["LOGS_ARE_EVENTS"] else [],
    auto_enabling_integrations=False,
)
