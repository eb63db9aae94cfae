import pickle

import pytest

import fabric
from fabric.base.errors import Violation
from fabric.contracts import pb
from fabric.contracts.failures import from_failure, printable, to_failure

EXPORTED = [getattr(fabric, name) for name in fabric.__all__]
ERRORS = [each for each in EXPORTED if isinstance(each, type) and issubclass(each, fabric.FabricError)]


def over_the_wire(error):
    return from_failure(pb.Failure.FromString(to_failure(error).SerializeToString()), error.entity_id)


@pytest.mark.parametrize("carry", [over_the_wire, lambda error: pickle.loads(pickle.dumps(error))])
@pytest.mark.parametrize("kind", ERRORS)
def test_an_error_crosses_as_itself(kind, carry):
    error = kind(
        "Größe.", remedy="Fix it.", entity_id="e", violations=[Violation("a", "b", "c")], details={"k": "v"}
    )
    arrived = carry(error)
    assert (type(arrived), arrived.to_dict(), str(arrived)) == (kind, error.to_dict(), str(error))


def test_a_code_from_a_later_version_keeps_its_words():
    error = from_failure(pb.Failure(code="new-kind", message="Odd.", remedy="Wait."))
    assert (type(error), str(error)) == (fabric.FabricError, "Odd. Wait.")


def test_any_text_and_any_detail_can_cross():
    arrived = over_the_wire(fabric.Conflict("a\udc80\x1b[2J\n", details={"\udc80": 5}))
    assert (arrived.message, arrived.details) == ("a\\udc80\\x1b[2J\n", {"\\udc80": "5"})


def test_long_text_is_cut_and_says_so():
    assert printable("x" * 5000, 3) == "xxx... (5,000 characters in all)"


def test_a_message_is_a_whole_sentence_and_leads_to_its_violations_only_in_the_text():
    error = fabric.InvalidEntity("It is not valid:", violations=[Violation("size", "min", "is too small")])
    assert error.to_dict()["message"] == "It is not valid."
    assert (
        str(from_failure(to_failure(error))) == str(error) == "It is not valid:\n  size: is too small [min]"
    )
