"""The README's example, and the links of every page."""

import re
import subprocess
import sys

from helpers import ROOT


def test_the_example_prints_what_it_says(deployment):
    deployment.start()
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    for name, ours in (("localhost:9092", deployment.broker.address), ("delay-in", deployment.input)):
        code = code.replace(name, ours)
    code = code.replace('"orders"', repr(deployment.target)).replace('"shop"', repr(deployment.target))

    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120, check=True)

    assert run.stdout == "b'close order 42'\n"


def test_every_link_leads_to_a_file_and_a_heading():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name} links to {path}#{anchor}"
