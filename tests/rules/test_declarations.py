import uuid

import pytest
from django.db import models

from django_pgjobs import Concurrency, Debounce, InvalidJob, Ordered, Rate, Throttle, Unique
from django_pgjobs.jobs.parameters import Parameters
from django_pgjobs.jobs.rules import RuleSet, describe_wait


def sync(tenant_id, token="hunter2"):
    pass


def declare(*rules, sensitive=()):
    return RuleSet("shop.sync", rules, Parameters(sync, "shop.sync", False), sensitive)


def stored(rule, tenant_id, **options):
    claim, merge = declare(rule, **options).apply({"tenant_id": tenant_id})
    return (claim or merge)[0]


@pytest.mark.parametrize(
    ("rules", "reason"),
    [
        (lambda: [Concurrency(1, key="{tenant}")], "names no parameter: 'tenant'. Did you mean 'tenant_id'"),
        (lambda: [Ordered(key="{}")], "names no parameter"),
        (lambda: [Ordered(key="{tenant_id:{width}}")], "names no parameter: 'width'"),
        (lambda: [Unique(key=" Tenant_ID")], "Write '{tenant_id}'"),
        (lambda: [Unique(key="{tenant_id")], "Unique: expected '}'"),
        (lambda: [Unique(key=7)], "format string or a callable"),
        (lambda: [Unique(key=lambda customer: customer)], "must take the job's parameters.*customer"),
        (lambda: [Unique(while_running="no")], "True or False"),
        (lambda: [Concurrency(0)], "Concurrency: the limit must be from 1"),
        (lambda: [Concurrency(1.5)], "whole number"),
        (lambda: [Concurrency(1, group=" ")], "group"),
        (lambda: [Rate(0, per=1)], "Rate: the limit must be from 1"),
        (lambda: [Rate(1, per=0)], "Rate: per"),
        (lambda: [Throttle(-1)], "Throttle: period"),
        (lambda: [Debounce(10, max_wait=5)], "max_wait cannot be shorter"),
        (lambda: [Debounce(1), Throttle(1)], "Debounce and Throttle contradict"),
        (lambda: [Unique(), Debounce(1)], "Unique and Debounce contradict"),
        (lambda: [Unique(), Unique(while_running=True)], "two Unique rules on one key"),
        (lambda: [Concurrency(1), Concurrency(2)], "two Concurrency rules on one key"),
        (lambda: [Rate(1, group="g"), Rate(2, key="{token}", group="g")], "two limits for the group 'g'"),
    ],
)
def test_a_wrong_rule_is_refused_with_the_reason(rules, reason):
    with pytest.raises(InvalidJob, match=reason):
        declare(*rules())


def test_rules_of_one_kind_count_separately():
    rules = [Rate(10), Rate(1000, per=3600), Concurrency(1, key="{tenant_id}"), Concurrency(5, key="{token}")]
    claim, _ = declare(*rules).apply({"tenant_id": "same", "token": "same"})
    assert len({entry["key"] for entry in claim}) == 4


class Plan(models.IntegerChoices):
    PRO = 7, "Pro"


@pytest.mark.parametrize("value", [7, Plan.PRO, "7", uuid.UUID(int=7)])
def test_a_format_string_and_a_function_give_a_group_the_same_key(value):
    by_format = stored(Ordered(key="{tenant_id}", group="g"), value)
    assert by_format == stored(Ordered(key=lambda tenant_id: tenant_id, group="g"), value)
    assert by_format["label"].endswith("7")


@pytest.mark.parametrize("value", ["x" * 10_000, "a\0b", "\ud800", "line\nbreak"], ids=len)
def test_any_value_makes_a_short_printable_key(value):
    key = stored(Ordered(key="{tenant_id}"), value)["key"]
    assert key.isprintable()
    assert len(key) < 100
    assert stored(Ordered(key="{tenant_id}"), key.rpartition(":")[2])["key"] != key


@pytest.mark.parametrize("group", [None, "g"])
@pytest.mark.parametrize("key", ["{token}", lambda token: token, lambda **arguments: arguments["token"]])
def test_a_sensitive_argument_is_not_stored_in_a_key(key, group):
    assert "hunter2" not in str(stored(Concurrency(1, key=key, group=group), 7, sensitive=["token"]))


def test_a_key_stays_readable_beside_a_sensitive_argument():
    entry = stored(Concurrency(2, key=lambda tenant_id: tenant_id), 7, sensitive=["token"])
    assert describe_wait(entry["key"], [entry]) == "Concurrency(2) of shop.sync for the key '7'"


def test_a_colon_in_a_name_is_not_taken_for_the_start_of_the_key():
    def entry(name, tenant_id):
        rules = RuleSet(name, [Ordered(key="{tenant_id}")], Parameters(sync, name, False), ())
        return rules.apply({"tenant_id": tenant_id})[0][0]

    named = entry("mail:send", "a:b")
    assert named["key"] != entry("mail", "send:a:b")["key"]
    assert describe_wait(named["key"], [named]) == "Ordered of mail:send for the key 'a:b'"


@pytest.mark.parametrize("key", ["{tenant_id.pk}", "{tenant_id[0]}", "{tenant_id:%Y}"])
def test_a_key_that_does_not_fit_the_arguments_fails_before_any_sql(key):
    with pytest.raises(InvalidJob, match="the key of Ordered failed"):
        stored(Ordered(key=key), 7)
