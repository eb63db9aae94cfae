"""Holds the protos to ProtoMolt's contracts, which are restated here independently of them.

A field is `number name type rule`. `!` is required, `?` may be empty, `[]` is repeated and `<=N` a limit.
Numbers from 100 are fabric's own additions, and are not listed.
"""

import re
from typing import NamedTuple

import pytest
from google.protobuf import message_factory
from google.protobuf.descriptor import FieldDescriptor

from fabric.contracts import pb
from fabric.contracts.rules import rules_for

PREFIX = "ai.pipestream.proto"
CONTRACTS = {
    "mesh/v1/entity": {
        "EntityEnvelope": "1 header EntityHeader !; 2 schema SchemaReference !; 3 payload Any; "
        "4 claim_check ClaimCheck",
        "EntityHeader": "1 entity_id uuid !; 2 parent_entity_id uuid ?; 3 scope_id uuid !; "
        "4 scope_depth uint32 <=64; 5 data_layer layer ?; 6 content_type mime ?; 7 payload_length uint64; "
        "8 payload_digest sha !; 9 created_at Timestamp !; 10 deadline Timestamp; "
        "11 completion_policy CompletionPolicy !; 12 route_profile ProfileReference; "
        "13 processing_profile ProfileReference; 14 security_policy ProfileReference; "
        "15 security_posture_digest sha ?; 16 trace_id trace ?; 17 evidence_correlation_id uuid ?",
        "SchemaReference": "1 type_name fqn !; 2 descriptor_fingerprint sha !; 3 registry_reference uri ?; "
        "4 descriptor_artifact ArtifactReference",
        "ClaimCheck": "1 artifact ArtifactReference !; 2 payload_type_name fqn !; "
        "3 descriptor_fingerprint sha !; 4 expires_at Timestamp",
        "ProfileReference": "1 name ID !; 2 version version ?; 3 fingerprint sha ?",
        "EntityStatus": "1 state EntityState !; 2 processor_id ID ?; 3 processor_kind ProcessorKind; "
        "4 terminal_state TerminalState; 5 terminal_at Timestamp; 6 updated_at Timestamp !",
    },
    "mesh/v1/options": {
        "MeshMessageOptions": "1 processing_profile ProfileReference; 2 result_type fqn ?; "
        "3 capabilities ID [] <=64; 4 route_profile ProfileReference; 5 recursion RecursionLimits; "
        "6 scatter_profile ProfileReference; 7 rehydration_profile ProfileReference; 8 llm_allowed bool; "
        "9 pii_scan_required bool; 10 approval_policy ApprovalPolicy; 11 evidence_policy EvidencePolicy",
        "RecursionLimits": "1 max_depth uint32 <=64; 2 max_children uint32 <=1024",
        "MeshFieldOptions": "1 routing_key bool; 2 instruction bool; 3 grounding bool; 4 attachment bool; "
        "5 scatter_source bool; 6 result bool; 7 evidence bool; 8 pii_scan_target bool; "
        "9 remote_disclosure_prohibited bool",
    },
    "grpc/workflow/v1/grpc_workflow": {
        "ArtifactReference": "1 sha256 sha !; 2 media_type mime !; 3 size_bytes uint64; 4 redacted bool",
    },
    "meta/v1/metadata": {
        "FieldMeta": "1 description string; 2 display_name string; 3 owner string; 4 sensitivity string; "
        "5 labels LabelsEntry []; 6 json_name string",
        "MessageMeta": "1 description string; 2 owner string; 3 sensitivity string; 4 labels LabelsEntry []",
    },
    "mesh/cluster/v1/cluster": {
        "ClusterDescriptor": "1 cluster_id ID !; 2 display_name string <=256; 3 trust_domain ID ?; "
        "4 protocol_revisions int32 [] ! <=16 unique >=1; 5 created_at Timestamp !; 6 fingerprint sha !",
        "Endpoint": "1 endpoint_id ID !; 2 address address !; 3 authority string <=255; "
        "4 tls_mode TlsMode !; 5 direct bool",
        "NodeAdvertisement": "1 node_id ID !; 2 cluster_id ID !; 3 capabilities ID [] <=64 unique; "
        "4 schemas_served SchemaReference [] <=256 unique; 5 endpoints Endpoint [] <=64 unique; "
        "6 advertised_at Timestamp !; 7 ttl Duration !; 8 epoch int64 >=1; 9 seq int64 >=1",
        "CapabilityDescription": "1 name ID !; 2 description string <=2048",
        "ProcessorAdvertisement": "1 processor_id ID !; 2 node_id ID !; 3 kind ProcessorKind !; "
        "4 capabilities ID [] <=64 unique; 5 accepted_schemas SchemaReference [] <=256 unique; "
        "6 lease_epoch int64 >=1; 7 lease_expires_at Timestamp !; 8 advertised_at Timestamp !; "
        "9 seq int64 >=1; 10 node_epoch int64 >=1; 11 provider string <=128; 12 model string <=256; "
        "13 model_version string <=512; 14 capability_details CapabilityDescription [] <=64 unique; "
        "15 supports_session_resume bool; 16 max_disconnect_grace Duration; 17 max_active_sessions uint32",
        "CapacityAdvertisement": "1 node_id ID !; 2 processor_id ID ?; 3 max_in_flight uint32; "
        "4 in_flight uint32; 5 max_payload_bytes uint64; 6 observed_at Timestamp !; 7 seq int64 >=1; "
        "8 source_epoch int64 >=1; 9 active_sessions uint32; 10 max_active_sessions uint32",
        "NodePresence": "1 node_id ID !; 2 cluster_id ID !; 3 state PresenceState !; "
        "4 last_heartbeat_at Timestamp !; 5 heartbeat_seq int64 >=1; 6 ttl Duration !; "
        "7 expires_at Timestamp !; 8 node_epoch int64 >=1",
        "NodeRecord": "1 advertisement NodeAdvertisement !; 2 presence NodePresence !; "
        "3 capacity CapacityAdvertisement",
        "ClusterSnapshot": "1 cluster ClusterDescriptor !; 2 captured_at Timestamp !; "
        "3 snapshot_seq int64 >=0; 4 nodes NodeRecord [] <=65536; "
        "5 processors ProcessorAdvertisement [] <=65536; 6 capacities CapacityAdvertisement [] <=65536; "
        "7 fingerprint sha !",
        "ClusterEvent": "1 seq int64 >=1; 2 occurred_at Timestamp !; 3 type ClusterEventType !; "
        "4 node_id ID !; 5 processor_id ID ?; 10 node NodeAdvertisement detail; "
        "11 processor ProcessorAdvertisement detail; 12 presence NodePresence detail; "
        "13 capacity CapacityAdvertisement detail",
        "FencingPosition": "1 id fence !; 2 epoch int64 >=0; 3 seq int64 >=0",
        "DirectoryCheckpoint": "1 state ClusterSnapshot !; 2 node_positions FencingPosition [] <=65536; "
        "3 processor_positions FencingPosition [] <=65536",
        "DirectoryCommit": "1 outcome ApplyOutcome open; 2 snapshot_seq int64; 3 snapshot_fingerprint string",
    },
    "mesh/cluster/v1/cluster_directory_service": {
        "RegisterNodeRequest": "1 advertisement NodeAdvertisement !",
        "HeartbeatRequest": "1 presence NodePresence !",
        "RegisterProcessorRequest": "1 advertisement ProcessorAdvertisement !",
        "UpdateCapacityRequest": "1 capacity CapacityAdvertisement !",
        "RegisterNodeResponse": "1 commit DirectoryCommit",
        "HeartbeatResponse": "1 commit DirectoryCommit",
        "RegisterProcessorResponse": "1 commit DirectoryCommit",
        "UpdateCapacityResponse": "1 commit DirectoryCommit",
        "GetSnapshotRequest": "",
        "SweepRequest": "",
        "GetSnapshotResponse": "1 snapshot ClusterSnapshot",
        "SweepResponse": "1 events ClusterEvent []; 2 snapshot_seq int64",
    },
    "mesh/cluster/storage/v1/cluster_event_log": {
        "ClusterEventLog": "1 cluster_id ID !; 2 cluster_fingerprint sha !; "
        "3 events ClusterEvent [] <=100000; 4 checkpoint DirectoryCheckpoint",
    },
    "delegation/storage/v1/encrypted_repository_state": {
        "EncryptedRepositoryState": "1 format_version int32 ! >=1 <=1; "
        "2 algorithm RepositoryStateEncryptionAlgorithm !; 3 key_ref key_ref !; 4 nonce bytes ! >=12 <=12; "
        "5 ciphertext bytes ! >=1 <=8388624; 6 plaintext_sha256 sha !; 7 record_count uint32 <=100000; "
        "8 saved_at Timestamp !; 9 content_type string ! <=256",
    },
}
ENUMS = {
    "EntityState": "SUBMITTED ROUTED PROCESSING WAITING_ON_CHILDREN REHYDRATING TERMINAL",
    "TerminalState": "COMPLETED FAILED CANCELLED EXPIRED REJECTED",
    "ScopeState": "OPEN CLOSING CLOSED",
    "ProcessorKind": "GRPC_SERVICE LLM DETERMINISTIC OPENNLP_PIPELINE MESH_NODE",
    "CompletionPolicy": "STRICT LENIENT BEST_EFFORT QUORUM",
    "ApprovalPolicy": "NONE ON_COMPLETION BEFORE_REMOTE_EXECUTION",
    "EvidencePolicy": "NONE SUMMARY FULL",
    "TlsMode": "DISABLED SYSTEM MUTUAL",
    "PresenceState": "ACTIVE SUSPECT GONE DRAINING",
    "ClusterEventType": "NODE_REGISTERED NODE_EXPIRED PROCESSOR_REGISTERED PROCESSOR_EXPIRED "
    "PRESENCE_UPDATED CAPACITY_UPDATED",
    "ApplyOutcome": "REGISTERED UPDATED UNCHANGED",
    "RepositoryStateEncryptionAlgorithm": "AES_256_GCM",
}

UUID, SHA = "0190c0de-0000-7000-8000-00000000000a", "a" * 64
NOT_SLUGS = ["A", "-a", "a.", "a..b", "a_-b", "a b", "é", "a\n"]
FORMATS = {
    "ID": (["a", "0", "a.b_c-d", "a" * 128], [*NOT_SLUGS, "a" * 129]),
    "version": (["1.2", "a" * 64], [*NOT_SLUGS, "a" * 65]),
    "sha": ([SHA], ["A" * 64, "a" * 63, "a" * 65, "g" * 64, SHA + "\n"]),
    "trace": (["a" * 32], ["A" * 32, "a" * 31, "a" * 33]),
    "uuid": ([UUID, UUID.upper()], [f"{{{UUID}}}", f"urn:uuid:{UUID}", UUID.replace("-", ""), UUID + "\n"]),
    "fqn": (["a.B", "_a.b_1.C"], ["A", ".a.B", "a.", "a..b", "1a.b", "a.1b"]),
    "layer": (["a", "a-1-", "a" * 64], ["1a", "A", "a_b", "a" * 65]),
    "mime": (
        ["a/b", "A1/x!#$&-^_.+", f"{'a' * 127}/{'b' * 127}"],
        ["a", "a/", "a/b/c", "-a/b", "a/+b", "a/b;c=d", "a/b%", f"{'a' * 128}/b", f"a/{'b' * 128}"],
    ),
    "uri": (["a:b", "a1+.-:" + "é" * 2048], ["a", "a:", "1a:b", "a:b c", "a:" + "b" * 2049]),
    "fence": (["A", "a..B_-", "a" * 128], [".a", "a b", "a" * 129]),
    "key_ref": (
        ["env:_K1", f"{'a' * 32}:{'b' * 128}"],
        ["env", "env:1", "1:a", "env:a-b", f"{'a' * 33}:b", f"a:{'b' * 129}"],
    ),
    "address": (
        ["h:1", "a-b.c:65535", "10.0.0.1:80", "[::1]:80", "https://h/p", "unix:/s", "a:" + "b" * 2046],
        ["h", "h:", "h:0", "h:080", "h:65536", "-h:80", "[::1]", "[x]:80", "/p", "a:b c", "a:" + "b" * 2047],
    ),
}
SCALARS = {name[5:].lower(): value for name, value in vars(FieldDescriptor).items() if name[:5] == "TYPE_"}
DISTINCT = {
    "ID": lambda n: f"c{n}",
    "int32": lambda n: n + 1,
    "SchemaReference": lambda n: {"type_name": f"a.T{n}", "descriptor_fingerprint": SHA},
    "Endpoint": lambda n: {"endpoint_id": f"e{n}", "address": "h:1", "tls_mode": 1},
    "CapabilityDescription": lambda n: {"name": f"c{n}"},
}


class Field(NamedTuple):
    message: str
    number: int
    name: str
    type: str
    rules: list[str]

    def bound(self, sign):
        return next((int(rule[2:]) for rule in self.rules if rule.startswith(sign)), None)

    def accepts(self, value):
        """Whether the field itself breaks no rule, whatever the rest of the message lacks."""
        found = violations(getattr(pb, self.message)(**{self.name: value}))
        assert "rule-error" not in {each.rule_id for each in found}
        return not any(re.fullmatch(rf"{self.name}(\[\d+\])?", each.field) for each in found)


def fields_of(message, text):
    entries = (entry.split() for entry in text.split("; ") if entry)
    return [Field(message, int(number), name, type, rules) for number, name, type, *rules in entries]


MESSAGES = {name: fields_of(name, text) for file in CONTRACTS.values() for name, text in file.items()}


def each_field(wanted):
    chosen = [field for fields in MESSAGES.values() for field in fields if wanted(field)]
    return pytest.mark.parametrize("field", chosen, ids=lambda field: f"{field.message}.{field.name}")


def violations(message):
    return rules_for(message.DESCRIPTOR).violations(message)


@pytest.mark.parametrize("path", CONTRACTS)
def test_each_file_has_its_messages_with_their_names_numbers_and_types(path):
    file = pb.EntityEnvelope.DESCRIPTOR.file.pool.FindFileByName(f"ai/pipestream/proto/{path}.proto")
    assert file.package == ".".join([PREFIX, *path.split("/")[:-1]])
    assert set(file.message_types_by_name) == set(CONTRACTS[path])
    for name, descriptor in file.message_types_by_name.items():
        found = [each for each in descriptor.fields if each.number < 100]
        for actual, field in zip(found, MESSAGES[name], strict=True):
            named = actual.message_type or actual.enum_type
            wanted_type = SCALARS.get("string" if field.type in FORMATS else field.type, field.type)
            assert (actual.number, actual.name) == (field.number, field.name)
            assert (named.name if named else actual.type) == wanted_type, field
            assert actual.is_repeated == ("[]" in field.rules), field
            oneof = actual.containing_oneof
            assert (oneof.name if oneof else None) == ("detail" if "detail" in field.rules else None), field


@pytest.mark.parametrize("name", ENUMS)
def test_each_enum_has_its_values(name):
    prefix = re.sub(r"(?<=.)(?=[A-Z])", "_", name).upper()
    words = ["UNSPECIFIED", *ENUMS[name].split()]
    assert getattr(pb, name).items() == [(f"{prefix}_{word}", number) for number, word in enumerate(words)]


def test_the_extensions_have_their_numbers_and_the_service_its_six_unary_verbs():
    pool = pb.EntityEnvelope.DESCRIPTOR.file.pool
    for name, extends, number, holds in (
        ("mesh.v1.message", "MessageOptions", 59100532, "MeshMessageOptions"),
        ("mesh.v1.field", "FieldOptions", 59100531, "MeshFieldOptions"),
        ("meta.v1.message", "MessageOptions", 59100492, "MessageMeta"),
        ("meta.v1.field", "FieldOptions", 59100491, "FieldMeta"),
    ):
        found = pool.FindExtensionByName(f"{PREFIX}.{name}")
        assert (found.containing_type.name, found.number, found.message_type.name) == (extends, number, holds)
    methods = pool.FindServiceByName(f"{PREFIX}.mesh.cluster.v1.ClusterDirectoryService").methods
    verbs = ["RegisterNode", "Heartbeat", "RegisterProcessor", "UpdateCapacity", "GetSnapshot", "Sweep"]
    assert [(each.name, each.input_type.name, each.output_type.name) for each in methods] == [
        (verb, f"{verb}Request", f"{verb}Response") for verb in verbs
    ]
    assert not any(each.client_streaming or each.server_streaming for each in methods)


@pytest.mark.parametrize("name", MESSAGES)
def test_an_empty_message_lacks_exactly_its_required_fields(name):
    required = {field.name for field in MESSAGES[name] if "!" in field.rules or field.bound(">=")}
    assert {each.field for each in violations(getattr(pb, name)())} - {""} == required


@each_field(lambda field: field.type in FORMATS)
def test_a_formatted_string_takes_its_format_and_nothing_else(field):
    good, bad = FORMATS[field.type]
    for text in good + bad:
        assert field.accepts([text] if "[]" in field.rules else text) == (text in good), text


@each_field(lambda field: field.type in ENUMS and "open" not in field.rules)
def test_an_enum_field_takes_only_declared_values(field):
    last = len(ENUMS[field.type].split())
    assert [field.accepts(value) for value in (1, last, last + 1)] == [True, True, False]


@each_field(lambda field: field.type in SCALARS and field.type != "bool" and "[]" not in field.rules)
def test_a_number_or_a_length_has_its_bounds_and_no_others(field):
    sized = {"string": lambda size: "é" * size, "bytes": bytes}.get(field.type, int)
    least, most = field.bound(">="), field.bound("<=")
    if least is not None:
        assert (field.accepts(sized(least - 1)), field.accepts(sized(least))) == (False, True)
    assert field.accepts(sized(most or 10**6))
    assert most is None or not field.accepts(sized(most + 1))


@each_field(lambda field: "[]" in field.rules and field.type in DISTINCT)
def test_a_short_list_has_its_limit_and_takes_repeats_unless_it_is_unique(field):
    items = [DISTINCT[field.type](number) for number in range(field.bound("<=") + 1)]
    assert (field.accepts(items[:-1]), field.accepts(items)) == (True, False)
    assert field.accepts(items[:1] * 2) == ("unique" not in field.rules)
    assert field.bound(">=") is None or not field.accepts([0])


@each_field(lambda field: "[]" in field.rules and field.type not in DISTINCT and field.bound("<="))
def test_a_long_list_declares_its_limit(field):
    # Filling one takes seconds, and the short lists show that this annotation is enforced.
    descriptor = getattr(pb, field.message).DESCRIPTOR
    options = descriptor.fields_by_name[field.name].GetOptions().SerializeToString()
    rule = descriptor.file.pool.FindExtensionByName("buf.validate.field")
    message_factory.GetMessageClass(rule.message_type)
    parsed = message_factory.GetMessageClass(rule.containing_type).FromString(options)
    assert parsed.Extensions[rule].repeated.max_items == field.bound("<=")


@each_field(lambda field: field.type == "Timestamp")
def test_a_time_lies_in_the_years_1_to_9999(field):
    first, last = -62_135_596_800, 253_402_300_799
    assert all(map(field.accepts, [{"seconds": first}, {"seconds": last, "nanos": 999_999_999}]))
    assert not any(map(field.accepts, [{"seconds": first - 1}, {"seconds": last + 1}, {"nanos": -1}]))


@each_field(lambda field: field.type == "Duration")
def test_a_duration_is_at_least_a_nanosecond(field):
    assert field.accepts({"nanos": 1})
    assert not any(map(field.accepts, [{}, {"nanos": -1}, {"nanos": 10**9}, {"seconds": 315_576_000_001}]))


T1, T2, NS = {"seconds": 9, "nanos": 1}, {"seconds": 9, "nanos": 2}, {"nanos": 1}
SCHEMA = {"type_name": "a.B", "descriptor_fingerprint": SHA}
CLAIM = {"payload_type_name": "a.B", "descriptor_fingerprint": SHA}
NODE, OF_P = {"node_id": "a"}, {"node_id": "a", "processor_id": "p"}
DETAILS = {"node": (1, 2), "processor": (3, 4), "presence": (5,), "capacity": (6,)}
# Each rule id with its message, the fields that keep it, and the fields that break it.
RULES = {
    "exactly-one-body": (
        pb.EntityEnvelope,
        [{"payload": {}}, {"claim_check": {}}],
        [{}, {"payload": {}, "claim_check": {}}],
    ),
    "claim-check-names-schema": (
        pb.EntityEnvelope,
        [{"schema": SCHEMA}, {"schema": SCHEMA, "claim_check": CLAIM}],
        [{"schema": SCHEMA, "claim_check": {**CLAIM, key: "b"}} for key in CLAIM],
    ),
    "parent-implies-depth": (
        pb.EntityHeader,
        [{}, {"parent_entity_id": UUID, "scope_depth": 1}],
        [{"parent_entity_id": UUID}, {"scope_depth": 1}],
    ),
    "deadline-after-creation": (
        pb.EntityHeader,
        [{"created_at": T1}, {"created_at": T1, "deadline": T2}],
        [{"created_at": T2, "deadline": time} for time in (T1, T2)],
    ),
    "terminal-fields-match-state": (
        pb.EntityStatus,
        [{"state": 3}, {"state": 6, "terminal_state": 1, "terminal_at": T1}],
        [
            {"state": state, **part}
            for state in (3, 6)
            for part in ({"terminal_state": 1}, {"terminal_at": T1})
        ],
    ),
    "lease-outlives-advertisement": (
        pb.ProcessorAdvertisement,
        [{"advertised_at": T1, "lease_expires_at": T2}],
        [{"advertised_at": T2, "lease_expires_at": time} for time in (T1, T2)],
    ),
    "model-requires-provider": (
        pb.ProcessorAdvertisement,
        [{}, {"provider": "p"}, {"provider": "p", "model": "m"}],
        [{"model": "m"}],
    ),
    "resume-support-has-grace": (
        pb.ProcessorAdvertisement,
        [{}, {"supports_session_resume": True, "max_disconnect_grace": NS}],
        [{"supports_session_resume": True}, {"max_disconnect_grace": NS}],
    ),
    "capability-details-listed": (
        pb.ProcessorAdvertisement,
        [{"capabilities": ["a", "b"], "capability_details": [{"name": "a"}]}],
        [{"capabilities": ["b"], "capability_details": [{"name": "a"}]}],
    ),
    "in-flight-within-limit": (
        pb.CapacityAdvertisement,
        [{"in_flight": 9}, {"in_flight": 2, "max_in_flight": 2}],
        [{"in_flight": 3, "max_in_flight": 2}],
    ),
    "sessions-within-limit": (
        pb.CapacityAdvertisement,
        [{"active_sessions": 9}, {"active_sessions": 2, "max_active_sessions": 2}],
        [{"active_sessions": 3, "max_active_sessions": 2}],
    ),
    "presence-expiry-after-heartbeat": (
        pb.NodePresence,
        [{"last_heartbeat_at": T1, "expires_at": T2}],
        [{"last_heartbeat_at": T2, "expires_at": time} for time in (T1, T2)],
    ),
    "presence-expiry-matches-ttl": (
        pb.NodePresence,
        [{"last_heartbeat_at": T1, "ttl": NS, "expires_at": T2}],
        [{"last_heartbeat_at": T1, "ttl": {"nanos": 2}, "expires_at": T2}],
    ),
    "event-has-detail": (pb.ClusterEvent, [{detail: {}} for detail in DETAILS], [{}]),
    "event-type-matches-detail": (
        pb.ClusterEvent,
        [{"type": type, detail: {}} for detail, types in DETAILS.items() for type in types],
        [{"type": t, detail: {}} for detail, types in DETAILS.items() for t in range(1, 7) if t not in types],
    ),
    "event-subject-matches-detail": (
        pb.ClusterEvent,
        [
            *({**NODE, detail: NODE} for detail in ("node", "presence", "capacity")),
            *({**OF_P, detail: OF_P} for detail in ("processor", "capacity")),
        ],
        [
            *({"node_id": "b", detail: NODE} for detail in DETAILS),
            *({**OF_P, detail: NODE} for detail in DETAILS),
        ],
    ),
}


@pytest.mark.parametrize("rule_id", RULES)
def test_each_rule_fails_when_it_should_and_only_then(rule_id):
    message, keeping, breaking = RULES[rule_id]
    for fields in keeping + breaking:
        broken = {each.rule_id for each in violations(message(**fields))}
        assert "rule-error" not in broken
        assert (rule_id in broken) == (fields in breaking), fields
