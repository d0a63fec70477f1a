"""Caches laid out as Hugging Face's client leaves them, and a stand-in for that client.

As a program it takes the arguments of `hf download`, and copies from $HUB_FILES/OWNER/REPO.
"""

import argparse
import hashlib
import json
import os
import sys
from pathlib import Path

MAIN = "0123456789" * 4


def store(cache, repository, files, revision=None):
    """`files` maps names to files on disk. Without a revision, they are the main branch's."""
    folder = Path(cache) / f"models--{repository.replace('/', '--')}"
    snapshot = folder / "snapshots" / (revision or MAIN)
    for part in folder / "blobs", folder / "refs", snapshot:
        part.mkdir(parents=True, exist_ok=True)
    if revision is None:
        (folder / "refs/main").write_text(MAIN)
    for name, source in files.items():
        data = Path(source).read_bytes()
        blob = folder / "blobs" / hashlib.sha256(data).hexdigest()
        blob.write_bytes(data)
        link = snapshot / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))
    return snapshot


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["download"])
    parser.add_argument("repository")
    parser.add_argument("names", nargs="+")
    parser.add_argument("--revision")
    parser.add_argument("--cache-dir")
    parser.add_argument("--quiet", action="store_true")
    args = parser.parse_args()
    root = Path(os.environ["HUB_FILES"])
    with open(root / "calls", "a") as calls:
        print(json.dumps([args.repository, args.revision, sorted(args.names)]), file=calls)
    source = root / args.repository
    if not source.is_dir():
        sys.exit("Error: Repository not found")
    files = {name: source / name for name in args.names if (source / name).exists()}
    print(store(args.cache_dir, args.repository, files, args.revision))


if __name__ == "__main__":
    main()
