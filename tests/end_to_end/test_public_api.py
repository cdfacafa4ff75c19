import inspect

from public_api import REFERENCE, public_objects, reference


def test_every_public_name_has_a_docstring():
    assert [name for name, value in public_objects().items() if not inspect.getdoc(value)] == []


def test_the_reference_is_up_to_date():
    assert reference() == REFERENCE.read_text()
