import dnslib

from mcpd_sandbox.egress.addresses import Query

QUESTION = b"\0\1\1\0\0\1\0\1\0\0\0\0" + b"\1a\3org\0\0\1\0\1"
NSEC_WITHOUT_TYPES = b"\0\0\x2f\0\1\0\0\0\0\0\1\0"


def test_a_broken_record_after_the_question_is_ignored():
    reply = dnslib.DNSRecord.parse(Query(QUESTION + NSEC_WITHOUT_TYPES).answer("11.1.0.1"))
    assert reply.header.id == 1
    assert [(str(each.rname), str(each.rdata)) for each in reply.rr] == [("a.org.", "11.1.0.1")]
