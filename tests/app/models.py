from django.db import models


class Note(models.Model):
    """Something that a job did. Its table has no foreign keys, so it needs no migration."""

    text = models.TextField()
    data = models.JSONField(null=True)

    def __str__(self):
        return self.text
