import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fabric
from fabric.contracts.names import check_slug, entity_id_for, new_entity_id, slugify


@pytest.mark.parametrize("name", ["a", "count-words", "v1.2_x", "a" * 128])
def test_a_slug_is_accepted(name):
    assert check_slug(name, "name") == name


@pytest.mark.parametrize("name", ["", "A", "-a", "a.", "a--b", "a b", "a/b", "é", "a\n", "a" * 129, None, 5])
def test_anything_else_is_refused(name):
    with pytest.raises(fabric.ConfigError, match="is not a valid capability"):
        check_slug(name, "capability")


@pytest.mark.parametrize(
    ("text", "slug"), [("_count__words", "count-words"), ("Café 2", "cafe-2"), ("数", "")]
)
def test_text_gives_its_nearest_slug(text, slug):
    assert slugify(text) == slug


def test_new_ids_are_distinct_version_7_uuids():
    ids = {new_entity_id() for _ in range(1000)}
    assert len(ids) == 1000
    assert all(str(uuid.UUID(each)) == each and uuid.UUID(each).version == 7 for each in ids)


def test_a_uuid_stands_for_itself_in_either_case():
    id = uuid.uuid4()
    assert entity_id_for(id) == entity_id_for(str(id).upper()) == str(id)


def test_the_id_of_a_text_never_changes():
    assert entity_id_for("report-7") == "f893eba2-5737-5c77-8d0f-0f8cee1fdca2"


@given(st.sets(st.text(st.characters(), min_size=1)))
def test_distinct_texts_get_distinct_uuids(texts):
    texts |= {"\udc80", "\\udc80"}
    assert len({uuid.UUID(entity_id_for(text)) for text in texts}) == len(texts)


@pytest.mark.parametrize("wrong", ["", 7, None, b"a"])
def test_an_id_must_be_text_or_a_uuid(wrong):
    with pytest.raises(fabric.InvalidEntity, match="is not an entity id"):
        entity_id_for(wrong)
