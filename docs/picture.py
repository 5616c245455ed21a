"""Draws a run of Quorate as an SVG. `make picture` starts it as the operator of a lab of four hosts."""

import html
import os
import re
import subprocess
import sys
from pathlib import Path

COLOURS = {"1": "#ffffff", "31": "#ff7b72", "32": "#7ee787", "33": "#e3b341", "36": "#79c0ff"}
PLAIN, BACKGROUND = "#c9d1d9", "#161b22"
LINE_HEIGHT, LETTER_WIDTH, MARGIN = 18, 7.9, 16
STYLE = re.compile(r"\x1b\[(\d+)m")


def run(program: str, *words: str) -> list[str]:
    """The command and what it printed, with addresses that are meant for examples."""
    variables = os.environ | {"CLICOLOR_FORCE": "1"}
    printed = subprocess.check_output([program, *words], env=variables, stderr=subprocess.STDOUT, text=True)
    printed = re.sub(r"\S+/etcd:v", "gcr.io/etcd-development/etcd:v", printed)
    # The example address is a letter shorter, which would shift a table's columns.
    printed = re.sub(r"(10\.213\.1\.\d+)  ", r"\1   ", printed).replace("10.213.1.", "192.0.2.")
    return [f"\x1b[36m$ quorate {' '.join(words)}\x1b[0m", *printed.splitlines(), ""]


def spans(line: str) -> str:
    parts = ["0", *STYLE.split(line)]
    pieces = [(COLOURS.get(code, PLAIN), html.escape(text)) for code, text in zip(parts[::2], parts[1::2]) if text]
    return "".join(f'<tspan fill="{colour}">{text}</tspan>' for colour, text in pieces)


def draw(lines: list[str]) -> str:
    width = round(max(len(STYLE.sub("", line)) for line in lines) * LETTER_WIDTH) + 2 * MARGIN
    height = len(lines) * LINE_HEIGHT + MARGIN
    rows = [
        f'<text x="{MARGIN}" y="{MARGIN + 10 + index * LINE_HEIGHT}" xml:space="preserve">{spans(line)}</text>\n'
        for index, line in enumerate(lines)
    ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        'font-family="monospace" font-size="13">\n'
        f'<rect width="{width}" height="{height}" rx="8" fill="{BACKGROUND}"/>\n{"".join(rows)}</svg>\n'
    )


def main(program: str, picture: str) -> None:
    facts = dict(line.split("=", 1) for line in Path("lab.env").read_text().splitlines())

    def list_hosts(*hosts: int) -> None:
        entries = (f"{{address: {facts[f'H{it}_ADDRESS']}, hostname_override: h{it}, user: lab}}" for it in hosts)
        nodes = ", ".join(entries)
        etcd = f"image: '{facts['REPOSITORY']}:v{facts['ETCD_VERSION']}', snapshot: false"
        Path("cluster.yml").write_text(f"cluster_name: prod\nnodes: [{nodes}]\nservices: {{etcd: {{{etcd}}}}}\n")

    list_hosts(1, 2, 3)
    run(program, "up")
    list_hosts(2, 3, 4)
    Path(picture).write_text(draw(run(program, "plan") + run(program, "up", "--yes") + run(program, "status")))


if __name__ == "__main__":
    main(*sys.argv[1:])
