"""The form of a schedule. `Schedule.clean()` does the checking."""

import datetime as dt
from typing import Any

from django import forms

from django_pgjobs import codec
from django_pgjobs.jobs import registry
from django_pgjobs.operations import times


class _Interval(forms.DurationField):
    def to_python(self, value: Any) -> dt.timedelta | None:
        try:
            return (
                times.duration(value)
                if isinstance(value, str) and value.strip()
                else super().to_python(value)
            )
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None

    def prepare_value(self, value: Any) -> Any:
        if not isinstance(value, dt.timedelta):
            return value
        text = times.spell(value.total_seconds())
        return text if times.duration(text) == value else f"{value.total_seconds():f}".rstrip("0").rstrip(".")


class _Arguments(forms.CharField):
    """In their stored form, so that a date or a decimal among them survives an edit."""

    def to_python(self, value: Any) -> Any:
        try:
            return codec.decode(super().to_python(value) or "{}")
        except ValueError as error:
            raise forms.ValidationError(f"Enter a JSON object. {error}") from None

    def prepare_value(self, value: Any) -> Any:
        return codec.encode(value) if isinstance(value, dict) else value


class ScheduleForm(forms.ModelForm):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "job" not in self.fields:
            return
        self.fields["job"] = forms.ChoiceField(
            choices=[("", "---------"), *((job.name, job.name) for job in registry.all_jobs())]
        )
        self.fields["kwargs"] = _Arguments(
            label="Arguments",
            required=False,
            widget=forms.Textarea({"rows": 3, "class": "vLargeTextField"}),
            help_text="JSON, by parameter name: {&quot;plan&quot;: &quot;pro&quot;}.",
        )
        self.fields["every"] = _Interval(required=False, help_text="Instead of cron. Such as “30s” or “2h”.")
