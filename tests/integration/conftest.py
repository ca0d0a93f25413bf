import pytest

from tests.integration.project import Project, empty_database


@pytest.fixture
def project(tmp_path):
    """A project with the quickstart's code and an empty database."""
    with empty_database() as database:
        project = Project(tmp_path, database)
        project.write_quickstart()
        yield project
