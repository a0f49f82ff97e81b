"""Prints the results. Servers wrote much of this text, so control characters are removed."""

import re
import textwrap

from tabulate import tabulate

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_BRIEF = 400
_EVENT = 3000
_LOG = 6000


def show_server(name, result, *, verbose):
    print(f"{name}: {'works' if result.works else 'FAILS'} ({result.seconds:.0f} s)")
    for way, attempt in ("directly", result.direct), ("through mcpd", result.through_mcpd):
        for failure in attempt.failures:
            _show(f"{way}: {' '.join(failure.split())}", _BRIEF, depth=1)
        if verbose and (attempt.failures or attempt is result.through_mcpd):
            _show_details(way, attempt)


def _show_details(way, attempt):
    print(f"  -- {way}")
    for event in attempt.transcript:
        _show(event, _EVENT)
    if attempt.failures:
        for title, text in attempt.evidence.items():
            if text.strip():
                print(f"  -- {way}: {title}")
                _show(text, _LOG)


def _show(text, limit, depth=2):
    """The end of a long text stays, since errors and mcpd's hints come last."""
    text = _CONTROL.sub("", text).strip()
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    print(textwrap.indent(text, "  " * depth), flush=True)


def show_table(results):
    headers = ["server", "direct", "mcpd", "import", "elicited", "approved", "questions", "silent"]
    rows = []
    for name, result in results.items():
        through = result.through_mcpd
        outcomes = ["FAILS" if each.failures else "works" for each in (result.direct, through)]
        asked = [through.import_questions, through.elicitations, through.approvals]
        rows.append([name, *outcomes, *asked, through.questions, "SILENT" * through.is_silent])
    print(f"\n{tabulate(rows, headers)}\n")
    direct = sum(not each.direct.failures for each in results.values())
    working = sum(each.works for each in results.values())
    print(f"Of {len(results)} servers, {direct} work directly and {working} through mcpd.")
