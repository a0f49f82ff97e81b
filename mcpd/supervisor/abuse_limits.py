"""How much a server may send unasked before that counts as misbehaviour."""

from mcpd.base.token_bucket import TokenBucket


def unprompted_lines() -> TokenBucket:
    return TokenBucket(burst=20_000, rate=1000)


def stray_replies() -> TokenBucket:
    return TokenBucket(burst=20, rate=0.1)


def recorded_refusals() -> TokenBucket:
    return TokenBucket(burst=500, rate=0.5)


def stderr_bytes() -> TokenBucket:
    return TokenBucket(burst=32 << 20, rate=256 << 10)
