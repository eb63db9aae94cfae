from pathlib import Path

import pytest

OLD, NEW = "old/shop/order.proto", "new/shop/order.proto"


@pytest.fixture(autouse=True)
def versions():
    """Two trees that differ only in a file that is imported."""
    header = 'syntax = "proto3"; package shop.v1;'
    for root, type in (("old", "int64"), ("new", "string")):
        Path(root, "shop").mkdir(parents=True)
        Path(root, "shop/money.proto").write_text(f"{header} message Money {{ {type} cents = 1; }}")
        order = 'import "shop/money.proto"; message Order { Money total = 1; }'
        Path(root, "shop/order.proto").write_text(f"{header} {order}")


def test_diff_takes_each_versions_imports_from_its_own_root(fabric):
    shown = fabric(
        "schema", "diff", OLD, NEW, "--old-include", "old", "--new-include", "new", status=1
    ).stdout
    assert "breaking:   shop.v1.Money: `int64 cents = 1` is now `string cents = 1`" in shown


@pytest.mark.parametrize("roots", [["-I", "old", "-I", "new"], ["-I", "new"], ["-I", "."]])
def test_diff_does_not_share_a_folder_that_holds_one_version(fabric, roots):
    assert "--old-include" in fabric("schema", "diff", OLD, NEW, *roots, status=2).stderr


@pytest.mark.parametrize(
    "arguments", [["absent.proto", NEW], [OLD, NEW], ["old/shop/money.proto", "new/shop/money.proto", "Bill"]]
)
def test_what_diff_cannot_compare_is_not_called_breaking(fabric, arguments):
    done = fabric("schema", "diff", *arguments, status=2)
    assert "nothing was compared" in done.stderr and not done.stdout


def test_the_hint_for_an_unknown_type_leaves_out_the_types_that_come_with_the_options(fabric):
    options = 'import "ai/pipestream/proto/mesh/v1/options.proto";'
    Path("bill.proto").write_text(f'syntax = "proto3"; package shop.v1; {options} message Bill {{}}')
    done = fabric("schema", "diff", "bill.proto", "bill.proto", "Nothing", status=2)
    assert "The types there are: shop.v1.Bill." in done.stderr
