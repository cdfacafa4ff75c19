import inspect

from public_api import PINNED, REFERENCE, public_objects, reference, signatures


def test_names_and_signatures_are_the_pinned_ones():
    """Released programs rely on every line of the pinned file: add to it, but take nothing away."""
    assert signatures() == PINNED.read_text().splitlines()


def test_every_public_name_has_a_docstring():
    assert [name for name, value in public_objects().items() if not inspect.getdoc(value)] == []


def test_the_reference_is_up_to_date():
    assert reference() == REFERENCE.read_text()
