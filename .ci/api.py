#!/usr/bin/env python3
"""Lists each crate's public API in api/, from the pages that `cargo doc` has built.

With --check it changes nothing, and fails if a listing is out of date. Reading the pages needs
neither a nightly toolchain nor a second build, as tools that read rustdoc's JSON do.
"""

import difflib
import html
import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DOC = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "doc"
CRATES = ["admin", "assignor", "client", "commit-queue", "consumer", "producer", "protocol", "testkit"]
SIGNATURE = re.compile(r'<(pre) class="rust item-decl">(.*?)</pre>|<(h[34]) class="code-header">(.*?)</h[34]>', re.S)
REEXPORT = re.compile(r"<code>(pub use .*?)</code>", re.S)
# These sections repeat other items, or follow from the rest.
DERIVED = re.compile(r'<h2 id="(deref-methods[^"]*|blanket-implementations|required-methods|provided-methods)"')
AUTO_TRAIT = re.compile(r"\b(Freeze|RefUnwindSafe|UnwindSafe|UnsafeUnpin|StructuralPartialEq) for\b")


def text(markup: str) -> str:
    markup = re.sub(r"<summary.*?</summary>|<a [^>]*class=\"tooltip\".*?</a>", "", markup, flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", markup.replace("<div", " <div"))).split())


def has_bounds(impl: str) -> bool:
    """Those of an inherent impl are part of its methods' signatures."""
    return ":" in impl


def signatures(page: str) -> list[str]:
    """An item's declaration, its impls, and the methods of those that are its own."""
    sections = [part for part in re.split(r'(?=<h2 id="[^"]*" class="(?:\w+ )?section-header")', page) if not DERIVED.match(part)]
    lines = [text(match) for match in REEXPORT.findall(page)]
    in_trait_impl = False
    for _, declaration, level, header in SIGNATURE.findall("".join(sections)):
        line = text(declaration or header)
        if level == "h3":
            in_trait_impl = " for " in line
        wanted = line.startswith(("pub ", "type ")) if level == "h4" else level != "h3" or in_trait_impl or has_bounds(line)
        if wanted and not AUTO_TRAIT.search(line):
            lines.append(line)
    return lines


def listing(crate: str) -> str:
    folder = DOC / f"ottla_{crate.replace('-', '_')}"
    lines = []
    for page in sorted(folder.rglob("*.html")):
        found = signatures(page.read_text())
        if found:
            name = page.relative_to(DOC).parent.parts + tuple(page.stem.split(".")[1:])
            lines += ["::".join(name)] + [f"    {line}" for line in found]
    if not lines:
        sys.exit(f"no pages in {folder}; run `cargo doc --workspace --all-features --no-deps` first")
    return "\n".join(lines) + "\n"


def main() -> None:
    changes: list[str] = []
    for crate in CRATES:
        path, new = ROOT / "api" / f"ottla-{crate}.txt", listing(crate)
        if sys.argv[1:] == ["--check"]:
            changes += difflib.unified_diff(path.read_text().splitlines(), new.splitlines(), path.name, "now", lineterm="")
        else:
            path.write_text(new)
    if changes:
        sys.exit("\n".join(changes) + "\nThe public API has changed. If that is meant, run .ci/api.py and commit api/.")


if __name__ == "__main__":
    main()
