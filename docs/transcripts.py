"""Runs the manual's `console` blocks on the public tables, and writes their real output in."""

import gzip
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

DOCS = Path(__file__).parent
PAGES = ("guide", "loans", "claims", "time", "shipping")
BAKERY = re.findall(r"people train bakery.*\n.*", (DOCS / "time.md").read_text("utf-8"))[0]
FILES = {
    "customers.tsv": "tables/telco/train.tsv",
    "new_customers.tsv": "tables/telco/test.tsv",
    "loans.tsv": "suite/lending/train.tsv.gz",
    "new_loans.tsv": "suite/lending/test.tsv.gz",
    "policies.tsv": "motor/motorcycles_sweden/train.tsv.gz",
    "juice.tsv": "forecasts/orange_juice/train.tsv.gz",
    "later_juice.tsv": "forecasts/orange_juice/test.tsv.gz",
}
PROGRESS = re.compile(
    r"^(?:(?:best )?epoch \d|[A-Z][\w :-]+ \d+%( [\d,]+ rows)?$"
    r"|Exporting \w+$|Writing the report$).*\n",
    re.M,
)
COLUMN_TABLE = re.compile(r"^(column +kind.*\n(?:.+\n){,4})(?:.+\n)*\n", re.M)


def transcript(block: str, folder: str, servers: list[subprocess.Popen[bytes]]) -> str:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"shell": True, "cwd": folder, "env": os.environ | {"PATH": path, "COLUMNS": "88"}}
    text = ""
    for command in re.findall(r"^\$ ((?:.*\\\n)*.*)", block, re.M):
        text += f"$ {command}\n"
        if command.endswith("&"):
            servers.append(subprocess.Popen(f"exec {command[:-1]}", **options))
            time.sleep(4)
            continue
        shown = subprocess.run(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=True,
            **options,
        ).stdout
        kept = r"\1...\n\n" if command.startswith("people inspect") else ""
        shown = COLUMN_TABLE.sub(kept, PROGRESS.sub("", shown))
        for line in shown.rstrip().splitlines():
            is_prose = " " in line and not re.search(r'\t|  |^[{"]', line)
            text += (textwrap.fill(line, 88, break_on_hyphens=False) if is_prose else line) + "\n"
    return text


def main(data: Path) -> None:
    servers: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(DOCS / "examples/bakery_data.py", folder)
        for name, source in FILES.items():
            content = (data / source).read_bytes()
            Path(folder, name).write_bytes(
                gzip.decompress(content) if source.endswith(".gz") else content
            )
        try:
            for page in (DOCS / f"{name}.md" for name in PAGES):
                if page.stem == "shipping":  # It serves the model that the forecasts' page trains.
                    transcript(f"$ {BAKERY}", folder, servers)
                text = re.sub(
                    r"(?s)(?<=```console\n).*?(?=```)",
                    lambda block: transcript(block[0], folder, servers),
                    page.read_text(encoding="utf-8"),
                )
                page.write_text(text, encoding="utf-8")
        finally:
            for server in servers:
                server.send_signal(signal.SIGTERM)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
