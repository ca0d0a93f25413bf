import os
import subprocess
import sys
from urllib.parse import urlencode

import pytest

from tests.integration.project import empty_database
from tests.support import ROOT


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("test shop", "\nOK"),
        ("makemigrations --check --dry-run", "No changes"),
        ("demo --once", "Order 3 shipped"),
    ],
)
def test_the_shop(command, expected):
    with empty_database() as database:
        url = f"postgresql:///{database.pop('dbname')}?{urlencode(database)}"
        done = subprocess.run(
            [sys.executable, "manage.py", *command.split()],
            cwd=ROOT / "example_project",
            env=os.environ | {"DJANGO_SETTINGS_MODULE": "config.settings", "DATABASE_URL": url},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    assert done.returncode == 0, done.stdout
    assert expected in done.stdout
