#!/usr/bin/env python3
"""Fails if a program that was written against the last release could stop compiling.

It holds the listings in api/ against those of the release, and compiles the release's examples
with today's crates. Both come from git, so the clone needs its history.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

RELEASE = "b6b3a1b"
ROOT = Path(__file__).resolve().parent.parent
PRIVATE = "/* private fields */"

# Other words for what was released, each of which means the same to a program. Most are how rustdoc
# shows an item that has moved to another crate.
SAME = {
    "pub use rustls;": "pub use ottla_client::rustls;",
    "downcast_ref<E: Error + 'static>(&self) -> Option<&E>": "downcast_ref<E>(&self) -> Option<&E> where E: Error + 'static,",
    "Output = Result<Self::Stream>": "Output = Result<Self::Stream, Error>",
    "Output = Result<S>": "Output = Result<S, Error>",
    "Result<OAuthToken, BoxError>": "Result<OAuthToken, Box<dyn Error + Sync + Send>>",
    "BoxError = Box<dyn Error + Send + Sync + 'static>": "BoxError = Box<dyn Error + Sync + Send>",
    f"({PRIVATE});": f" {{ {PRIVATE} }}",
    # The error type of a processor defaults to `BoxError`.
    "struct Processor<H>": "struct Processor<H, E = BoxError>",
    "impl<H> Debug for Processor<H>": "impl<H, E> Debug for Processor<H, E>",
    **{f"impl<H> {it} for Processor<H>": f"impl<H, E> {it} for Processor<H, E>" for it in ["Send", "Sync", "Unpin"]},
    "test: impl Fn(&BoxError)": "test: impl Fn(&E)",
}

Listing = dict[str, set[str]]


def git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def plain(item: str, line: str) -> str:
    """A signature in one spelling, wherever its item is declared and however rustdoc has wrapped it."""
    line = line.strip().replace("( ", "(").replace(", )", ")")
    for old, new in SAME.items():
        line = line.replace(old, new)
    return re.sub(r"-> Self$", f"-> {item.split('::')[-1]}", line)


def parse(text: str) -> Listing:
    """Each item's path, with its signatures. No program depends on an impl of `Drop`."""
    blocks = [block.splitlines() for block in re.split(r"\n(?=\S)", text)]
    return {name: {plain(name, line) for line in lines if " impl Drop for " not in line} for name, *lines in blocks}


def members(declaration: str) -> tuple[str, list[str]]:
    """What stands before a declaration's braces, and its variants, fields or methods."""
    head, _, body = re.sub(r"// (Required|Provided) methods? ", "", declaration).partition("{")
    parts, depth = [""], 0
    for token in re.findall(r"->|.", body.rpartition("}")[0]):
        depth += (token in "([{<") - (token in ")]}>")
        parts[-1] += token
        if depth == 0 and token in (";}" if "pub trait" in head else ","):
            parts.append("")
    return head.strip(), [part.strip(" ,") for part in parts if part.strip(" ,")]


def keeps(old: str, new: str) -> bool:
    """Whether `new` is `old`, with at most such additions as no user's code can notice."""
    if old == new or "{" not in old:
        return old == new
    (old_head, old_members), (new_head, new_members) = members(old), members(new)
    added = [member for member in new_members if not any(keeps(it, member) for it in old_members)]
    is_open = old_head.startswith("#[non_exhaustive]") or PRIVATE in old_members
    return (
        old_head == new_head
        and all(any(keeps(member, it) for it in new_members) for member in old_members)
        and all(is_open or member.endswith("{ ... }") for member in added)
    )


def broken(old: Listing, new: Listing) -> list[str]:
    lines = ((item, line) for item in old for line in sorted(old[item]))
    return [f"{item}: {line}" for item, line in lines if not any(keeps(line, it) for it in new.get(item, ()))]


def check_rules() -> None:
    """Shows that the comparison can fail."""
    for old, new, allowed in [
        ("#[non_exhaustive]pub enum E { A, }", "#[non_exhaustive]pub enum E { A, B(u8, u8), }", True),
        ("#[non_exhaustive]pub enum E { A, B, }", "#[non_exhaustive]pub enum E { A, }", False),
        ("pub enum E { A, }", "pub enum E { A, B, }", False),
        ("pub enum E { #[non_exhaustive] A { x: u8, }, }", "pub enum E { #[non_exhaustive] A { x: u8, y: u8, }, }", True),
        ("pub enum E { A { x: u8, }, }", "pub enum E { A { x: u8, y: u8, }, }", False),
        (f"pub struct S {{ pub x: u8, {PRIVATE} }}", f"pub struct S {{ pub x: u16, {PRIVATE} }}", False),
        ("pub trait T { fn a() -> u8; }", "pub trait T { fn a() -> u8; fn b() { ... } }", True),
        ("pub trait T { fn a() -> u8; }", "pub trait T { fn a() -> u8; fn b(); }", False),
        ("pub fn f(x: impl Send)", "pub fn f(x: impl Send + Sync)", False),
    ]:
        assert keeps(old, new) == allowed, f"{old} -> {new}"


def check_listings() -> None:
    names = git("ls-tree", "--name-only", RELEASE, "api/").split()
    pairs = ((parse(git("show", f"{RELEASE}:{name}")), parse((ROOT / name).read_text())) for name in names)
    if changes := [change for old, new in pairs for change in broken(old, new)]:
        sys.exit("\n".join(changes) + f"\nThese were released in {RELEASE}, and have changed or gone.")


def check_examples() -> None:
    with tempfile.TemporaryDirectory() as copy:
        lay_out = 'git ls-files -z | tar -c --null -T - | tar -xC "$1" && git archive "$2" examples | tar -xmC "$1"'
        subprocess.run(["bash", "-o", "pipefail", "-c", lay_out, "-", copy, RELEASE], cwd=ROOT, check=True)
        target = os.environ.get("CARGO_TARGET_DIR", ROOT / "target")
        check = ["cargo", "check", "--target-dir", target, "-p", "ottla-examples", "--examples"]
        subprocess.run(check, cwd=copy, check=True)


if __name__ == "__main__":
    check_rules()
    check_listings()
    check_examples()
