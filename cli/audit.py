"""What `cropfeed audit` shows."""

import json

from cropfeed.cli.audit_page import page_body
from cropfeed.cli.display import say
from cropfeed.cli.pages import check_page_path, save_page
from cropfeed.pipelines.audit import datasets_to_audit, run_audit
from cropfeed.results import AuditResult
from cropfeed.storage.addresses import safe_to_show

_MOST_OF_A_KIND = 10
_MOST_KEYS = 6


def audit_and_show(
    out: str, against: list[str], as_json: bool, html: str | None, strict: bool, beam_args: list[str]
) -> int:
    """Returns the exit status."""
    if html is not None:
        check_page_path(html)
    datasets, title = datasets_to_audit(out, against), safe_to_show(out)
    result = run_audit(datasets, beam_args)
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        _show(title, result)
    if html is not None:
        save_page(html, f"Audit of {title}", page_body(result, datasets))
        if not as_json:
            say(f"Saved {html}.")
    return int(strict and bool(result["findings"]))


def _show(out: str, result: AuditResult) -> None:
    summary = result["summary"]
    counts = {kind: count for kind, count in summary["counts"].items() if count}
    for kind, count in counts.items():
        say(f"{kind}: {count:,}")
        for finding in [found for found in result["findings"] if found["kind"] == kind][:_MOST_OF_A_KIND]:
            keys = finding["keys"]
            more = f" and {len(keys) - _MOST_KEYS:,} more" if len(keys) > _MOST_KEYS else ""
            say(f"  {', '.join(keys[:_MOST_KEYS])}{more}", f"    {finding['detail']}")
        if count > _MOST_OF_A_KIND:
            say(f"  and {count - _MOST_OF_A_KIND:,} more; --json lists them all")
    found = ", ".join(f"{count:,} {kind}" for kind, count in counts.items()) or "nothing"
    say(f"{out}: {summary['examples']:,} example(s); found {found}.")
    if summary["to_exclude"]:
        say(
            f"To leave out {summary['to_exclude']:,} example(s), save the output of --json "
            "and give that file to the build's --exclude."
        )
