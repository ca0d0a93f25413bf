from django.db import models


class Row(models.Model):
    """What an ORM job, and each plain-insert baseline, writes."""

    n = models.IntegerField()
    email = models.TextField()

    def __str__(self) -> str:
        return self.email
