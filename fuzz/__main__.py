"""`python -m fuzz SECONDS [TARGET...]` fuzzes each target, or those named, for that long. Needs atheris."""

import argparse
import importlib
import logging
import multiprocessing
import os
import shutil
import sys
import tempfile
from pathlib import Path

import atheris

TARGETS = sorted(path.stem for path in Path(__file__).with_name("targets").glob("*.py"))
# libFuzzer counts an input that takes more seconds or memory than this as a finding.
BOUNDS = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=4096"]


def fuzz(name, seconds, folder):
    logging.getLogger("trio_mcp").addHandler(logging.NullHandler())
    with atheris.instrument_imports(include=["trio_mcp"]):
        target = importlib.import_module(f"fuzz.targets.{name}")

    def check(data):
        try:
            target.check(data)
        except Exception:
            print(f"The input was {data!r}", flush=True)
            (folder / "finding").write_bytes(data)
            raise

    corpus, words = folder / "corpus", folder / "words"
    corpus.mkdir()
    for number, seed in enumerate(target.SEEDS):
        (corpus / str(number)).write_bytes(seed)
    quoted = ("".join(f"\\x{byte:02x}" for byte in word) for word in target.WORDS)
    words.write_text("".join(f'"{word}"\n' for word in quoted) + '"0"\n')
    options = [f"-max_total_time={seconds}", f"-dict={words}", f"-artifact_prefix={folder}/", "-verbosity=0"]
    if os.environ.get("CI"):
        options.append("-seed=1")
    atheris.Setup([name, str(corpus), *options, *BOUNDS, "-print_final_stats=1"], check)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("seconds", type=int)
    parser.add_argument("targets", nargs="*", metavar="target", help=", ".join(TARGETS))
    arguments = parser.parse_args()
    if arguments.seconds < 1 or set(arguments.targets) - set(TARGETS):
        parser.error(f"give at least 1 second, and targets among {', '.join(TARGETS)}")
    failed = []
    for name in arguments.targets or TARGETS:
        print(f"Fuzzing {name} for {arguments.seconds} s", flush=True)
        folder = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
        # libFuzzer ends the process that it runs in.
        process = multiprocessing.get_context("fork").Process(
            target=fuzz, args=(name, arguments.seconds, folder)
        )
        process.start()
        process.join()
        if process.exitcode:
            failed.append(f"{name} failed; its input is in {folder}")
        else:
            shutil.rmtree(folder)
    sys.exit("\n".join(failed) or None)


main()
