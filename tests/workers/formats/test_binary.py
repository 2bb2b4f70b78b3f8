import struct

import flatbuffers
import pytest

from tests.workers.formats.samples import get_graph_contents, get_main_block, make_add_document
from workers.errors import Malformed, Unsupported
from workers.formats.binary import parse_binary
from workers.formats.document import build_document
from workers.formats.document_writer import serialize_binary
from workers.formats.graph_file import parse_document, read_graph_file
from workers.formats.lowering import lower_document


def read_constant(binary):
    return lower_document(parse_binary(binary, "t.tosa")).main.tensors["c"].payload()


def test_payload_is_an_aligned_view_of_the_file():
    binary = serialize_binary(make_add_document())
    value = read_constant(binary)
    assert value.tolist() == [1, -2]
    assert not value.flags.writeable
    assert binary.index(value.tobytes()) % 8 == 0


def build_with_external_data(offset, size):
    document = make_add_document()
    get_main_block(document)["tensors"][1] |= {"offset": offset, "size": size}
    return serialize_binary(document).ljust(1000, b"\0") + struct.pack("<2i", 7, 8)


def test_external_data_overrides_the_payload():
    assert read_constant(build_with_external_data(1000, 8)).tolist() == [7, 8]
    assert read_constant(build_with_external_data(1, 8)).tolist() == [1, -2]


@pytest.mark.parametrize(("offset", "size"), [(1000, 9), (2**64 - 1, 2), (8, 2**64 - 1)])
def test_external_data_stays_in_the_file(offset, size):
    with pytest.raises(Malformed, match=r"t.tosa: \$.regions\[0\].blocks\[0\].tensors\[1\]: data is at"):
        read_constant(build_with_external_data(offset, size))


@pytest.mark.parametrize("field", [{"offset": -1}, {"data": 5}, {"type": "UINT8"}])
def test_what_a_binary_cannot_hold_is_malformed(field):
    document = make_add_document()
    get_main_block(document)["tensors"][1] |= field
    with pytest.raises(Malformed):
        serialize_binary(document)


def test_every_truncation_is_malformed():
    binary = serialize_binary(make_add_document())
    for length in range(len(binary) - 8):  # the last bytes are padding
        with pytest.raises(Malformed, match=r"t\.tosa"):
            parse_binary(binary[:length], "t.tosa")


def build_minimal_binary(minor, copies=0):
    """A graph with a version alone, or with one region, block and operator, each listed many times."""
    builder = flatbuffers.Builder()

    def build_table(*offsets):
        builder.StartObject(len(offsets))
        for slot, offset in enumerate(offsets):
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return builder.EndObject()

    def build_vector(offset):
        builder.StartVector(4, copies, 4)
        for _ in range(copies):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    regions = build_vector(build_table(0, build_vector(build_table(0, build_vector(build_table())))))
    builder.StartObject(2)
    builder.PrependInt32Slot(1, minor, 0)
    builder.Finish(build_table(builder.EndObject(), regions), b"TOSA")
    return bytes(builder.Output())


@pytest.mark.parametrize("minor", [90, 100])
def test_prerelease_version_is_refused_by_name(minor):
    with pytest.raises(Unsupported, match=f"TOSA 0.{minor}, a pre-release"):
        parse_binary(build_minimal_binary(minor), "t.tosa")


@pytest.mark.parametrize("version", [(1, 0, 0), (1, 1, 0)])
def test_draft_is_read_only_in_the_final_layout(version):
    document = make_add_document(version, draft=True)
    assert read_constant(serialize_binary(document)).tolist() == [1, -2]
    # A pre-release's AVG_POOL2D has the tag 1, which is ARGMAX's now.
    get_main_block(document)["operators"][1] |= {"op": "AVG_POOL2D", "attribute_type": "ArgMaxAttribute"}
    with pytest.raises(Unsupported, match="pre-release"):
        parse_binary(serialize_binary(document), "t.tosa")


@pytest.mark.parametrize("minor", [40, 50, 60, 70, 80])
def test_old_binary_gives_the_graph_of_its_text(corpus, minor):
    for path in sorted(corpus(f"tosa-0.{minor}").rglob("test.json"))[::9]:
        document = parse_document(read_graph_file(path))
        graph = lower_document(document)
        reloaded = lower_document(parse_binary(serialize_binary(document), "t.tosa"))
        assert (reloaded.version, repr(reloaded.main.nodes)) == (graph.version, repr(graph.main.nodes)), path
        assert reloaded.main.tensors == graph.main.tensors, path


@pytest.mark.parametrize(("minor", "type"), [(40, "FLOAT"), (50, "FP16"), (60, "FP32")])
def test_version_of_an_unversioned_binary_is_inferred(minor, type):
    document = make_add_document((0, minor, 0))
    get_main_block(document)["tensors"][0]["type"] = type
    binary = bytearray(serialize_binary(document))
    root = flatbuffers.Table(binary, struct.unpack_from("<I", binary)[0])
    version_table = root.Indirect(root.Pos + root.Offset(4))
    vtable = version_table - struct.unpack_from("<i", binary, version_table)[0]
    struct.pack_into("<H", binary, vtable, 4)  # no fields, as flatc writes a table of defaults
    assert lower_document(parse_binary(bytes(binary), "t.tosa")).version == (0, minor, 0)


def test_shared_tables_cannot_expand_without_limit():
    with pytest.raises(Malformed, match="expand"):
        parse_binary(build_minimal_binary(80, copies=1000), "t.tosa")


@pytest.mark.parametrize("tree", ["tosa-1.0", "tosa-1.1"])
def test_text_and_binary_give_the_same_graph(corpus, tree):
    texts = [path for path in sorted(corpus(tree).rglob("test.json")) if path.with_suffix(".tosa").exists()]
    assert len(texts) > 100
    for position, text in enumerate(texts):
        graph = lower_document(parse_document(read_graph_file(text)))
        assert get_graph_contents(
            lower_document(parse_document(read_graph_file(text.with_suffix(".tosa"))))
        ) == get_graph_contents(graph), text
        if position % 5 == 0:
            rewritten = parse_binary(serialize_binary(build_document(graph)), "t.tosa")
            assert get_graph_contents(lower_document(rewritten)) == get_graph_contents(graph), text
