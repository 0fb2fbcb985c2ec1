"""A name under `protected` that is misspelt, or that was added after samples were taken."""

import pytest

from tests.standins.claude import calls, says

LEAK = "@shop.example"


def stored(project):
    return repr([project.read(each) for each in ("findings", "incidents", "evidence", "events")])


@pytest.mark.parametrize(("own", "top"), [({"protected": "mail_address"}, {}), ({}, {"protected": "e_mail"})])
def test_a_misspelt_name_is_reported_and_leaks_nothing(project, sentinel, own, top):
    project.configure(own, **top)
    project.sql("delete from orders where id = 3")
    [name] = {**own, **top}.values()
    for command in ("diff", "scan", "doctor"):
        said = sentinel(command).output
        assert (f'"{name}"' in said, LEAK in said) == (True, False)
    assert LEAK not in stored(project)
    assert LEAK not in str(project.app().queries().run("select email from orders"))


@pytest.mark.parametrize("is_resolved", [False, True])
@pytest.mark.parametrize("command", ["incidents", "scan"])
def test_what_was_stored_before_is_masked(project, sentinel, claude, concludes, diagnosed, is_resolved, command):
    project.sql("delete from orders where id = 3")
    claude.play(calls(("run_query", {"sql": "select email from orders"})), says("Done."), concludes())
    diagnosed()
    if is_resolved:
        project.refresh()
        project.app().scan("orders")
    sentinel(command)
    assert "buyer3@" in stored(project)
    assert "buyer4@" in stored(project)

    project.configure({"protected": "email"})
    assert LEAK not in sentinel(command, "--json").output
    assert LEAK not in stored(project)
    [sample] = project.read("incidents")[0].findings[0].evidence["samples"]
    assert sample["source"]["email"] == project.app().copies.masker("orders").show("email", "buyer3@shop.example")
    assert sample["source"]["amount"] == "30"


def test_a_protected_key_and_partition_are_masked_too(project, sentinel):
    options = {"key": "email", "partition_by": "email"}
    project.configure(options)
    project.corrupt()
    project.app().scan("orders")
    project.configure(options | {"protected": "email"})
    sentinel("incidents")
    assert LEAK not in stored(project)
    assert LEAK not in sentinel("scan", "--json").output + stored(project)
